//! The options of a URI that some application uses, as Shardmill's driver should get them.

use mongodb::options::{ClientOptions, Tls};
use shardmill_common::{
    Failure, Result, text,
    uri::{DatabaseUri, LOGIN_DATABASE},
};
use shardmill_connectors::CertificateRoot;

/// Those that the driver takes as they are.
const PASSED_ON: &[&str] = &[
    "appName",
    "authMechanism",
    "authMechanismProperties",
    "authSource",
    "compressors",
    "connectTimeoutMS",
    "directConnection",
    "enableOverloadRetargeting",
    "heartbeatFrequencyMS",
    "journal",
    "loadBalanced",
    "localThresholdMS",
    "maxAdaptiveRetries",
    "maxConnecting",
    "maxIdleTimeMS",
    "maxPoolSize",
    "maxStalenessSeconds",
    "minPoolSize",
    "readConcernLevel",
    "readPreference",
    "readPreferenceTags",
    "replicaSet",
    "retryReads",
    "retryWrites",
    "serverMonitoringMode",
    "serverSelectionTimeoutMS",
    "srvMaxHosts",
    "srvServiceName",
    "ssl",
    "tls",
    "tlsAllowInvalidCertificates",
    "tlsCAFile",
    "tlsCertificateKeyFile",
    "tlsCertificateKeyFilePassword",
    "tlsInsecure",
    "w",
    "waitQueueTimeoutMS",
    "wTimeoutMS",
    "zlibCompressionLevel",
];

/// The names that older drivers had for some of those.
const OLD_NAMES: &[(&str, &str)] = &[
    ("fsync", "journal"),
    ("j", "journal"),
    ("ssl_ca_certs", "tlsCAFile"),
    ("ssl_certfile", "tlsCertificateKeyFile"),
    ("wtimeout", "wTimeoutMS"),
];

/// Those that tune another driver, or limit an application's short requests. A job has limits of
/// its own, reads UUIDs as they are stored, and always has its writes confirmed.
const LEFT_OUT: &[&str] = &[
    "autoConnectRetry",
    "autoReconnect",
    "gssapiServiceName",
    "keepAlive",
    "maxLifeTimeMS",
    "poolSize",
    "safe",
    "serverSelectionTryOnce",
    "socketKeepAlive",
    "socketTimeoutMS",
    "streamType",
    "timeoutMS",
    "tlsDisableCertificateRevocationCheck",
    "tlsDisableOCSPEndpointCheck",
    "useNewUrlParser",
    "useUnifiedTopology",
    "uuidRepresentation",
    "waitQueueMultiple",
    LOGIN_DATABASE,
];

/// The whole URI for the driver, secrets included.
pub fn for_driver(uri: &DatabaseUri) -> Result<String> {
    if uri.is_named() {
        return Err(Failure::settings(format!(
            "only a coordinator knows the connection {:?}",
            uri.hosts()
        ))
        .advise("give a mongodb:// URI here"));
    }
    if uri.is_cassandra() {
        return Err(Failure::settings(format!(
            "{} is Cassandra's; give a mongodb:// URI here",
            uri.without_secrets()
        )));
    }
    let mut options = Vec::new();
    let mut may_be_secret = false;
    for (name, value) in uri.options() {
        let is_named = |known: &str| known.eq_ignore_ascii_case(name);
        let renamed = OLD_NAMES.iter().find(|(old, _)| is_named(old)).map(|(_, new)| new);
        let passed = PASSED_ON.iter().find(|known| is_named(known)).or(renamed);
        match (passed, value) {
            (Some(name), Some(value)) => options.push(format!("{name}={value}")),
            (None, Some(value)) if is_named("slaveOk") => {
                if value.eq_ignore_ascii_case("true") && uri.option("readPreference").is_none() {
                    options.push("readPreference=secondaryPreferred".into());
                }
            }
            (None, Some(_)) if LEFT_OUT.iter().any(|known| is_named(known)) => {}
            _ => return Err(not_an_option(name, may_be_secret).during(uri)),
        }
        may_be_secret =
            is_named("tlsCertificateKeyFilePassword") || is_named("authMechanismProperties");
    }
    Ok(uri.for_driver(&options))
}

/// What follows an `&` in a secret looks like another option, and must not be shown.
fn not_an_option(name: &str, may_be_secret: bool) -> Failure {
    if may_be_secret {
        return Failure::settings("an option is unknown; write & in a password as %26");
    }
    let name = text::shortened(name, 60);
    let (_, nearest) = text::nearest(&name, PASSED_ON.iter().copied()).unwrap_or_default();
    Failure::settings(format!("the option {name} is not supported; did you mean {nearest}=…?"))
}

/// Refuses a certificate or a key that the driver should not be left to read.
pub fn check_files(options: &mut ClientOptions, root: &CertificateRoot) -> Result<()> {
    let Some(Tls::Enabled(tls)) = &mut options.tls else { return Ok(()) };
    for (option, path) in [
        ("tlsCAFile", &mut tls.ca_file_path),
        ("tlsCertificateKeyFile", &mut tls.cert_key_file_path),
    ] {
        if let Some(path) = path {
            *path = root.resolve(path).map_err(|failure| failure.during(option))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use mongodb::options::ConnectionString;

    use super::*;

    fn translated(options: &str) -> Result<String> {
        for_driver(&DatabaseUri::parse(&format!("mongodb://host/db.c?{options}")).unwrap())
    }

    #[test]
    fn the_options_of_other_drivers_are_translated_or_left_out() {
        let text = translated(
            "socketTimeoutMS=1&timeoutMS=1&uuidRepresentation=standard&slaveOk=true&safe=true&\
             WTIMEOUT=5&j=true&tlsCertificateKeyFilePassword=p&",
        );
        let expected = "mongodb://host/db?readPreference=secondaryPreferred&wTimeoutMS=5&\
                        journal=true&tlsCertificateKeyFilePassword=p";
        assert_eq!(text.unwrap(), expected);
        ConnectionString::parse(expected).unwrap();
    }

    #[test]
    fn the_driver_knows_every_option_that_it_is_given() {
        for name in PASSED_ON {
            let parsed = ConnectionString::parse(format!("mongodb://host/?{name}=1"));
            assert!(!format!("{parsed:?}").contains("Unsupported option"), "{name}");
        }
    }

    #[test]
    fn an_unknown_option_is_named_unless_it_may_be_part_of_a_password() {
        let message = translated("w=1&replicaSte=a").unwrap_err().message;
        assert!(message.contains("replicaSte is not supported; did you mean replicaSet"));
        let message = translated("tlsCertificateKeyFilePassword=a&sesame").unwrap_err().message;
        assert!(!message.contains("sesame"), "{message}");
    }
}
