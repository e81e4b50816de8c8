//! Where a table is, and how to log in there.

use std::{collections::BTreeSet, fmt, net::IpAddr, path::PathBuf};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result,
    host::split_address,
    settings::{Key, Settings, values},
    text,
    uri::DatabaseUri,
};

use crate::{
    cql::TableName,
    settings::{self, TableKeys},
};

const DEFAULT_PORT: u16 = 9042;
const OPTIONS: [&str; 4] = ["datacenter", "tls", "tlsCAFile", "tlsCertificateKeyFile"];
pub const MURMUR3: &str = "Murmur3Partitioner";

#[derive(Clone, Serialize, Deserialize)]
pub struct TablePlace {
    pub endpoint: Endpoint,
    pub table: TableName,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    /// Names and addresses, those of IPv6 in brackets.
    pub hosts: Vec<String>,
    /// The driver takes all nodes to have the same.
    pub port: u16,
    /// A user name and its password.
    pub login: Option<(String, String)>,
    pub tls: Option<TlsFiles>,
    /// By default, that of the first host.
    pub datacenter: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TlsFiles {
    pub authority: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<PathBuf>,
}

/// What the coordinator has found of a cluster. With it, workers use the same data centre, and do
/// not depend on the hosts of the URI.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contacts {
    pub datacenter: String,
    pub nodes: Vec<IpAddr>,
}

pub fn is_cassandra(place: &str) -> bool {
    place.trim_start().to_lowercase().starts_with("cassandra:")
}

/// Gives a job a URI, if it names its table only as Hadoop did.
pub fn add_implied_place(keys: &TableKeys, settings: &mut Settings) -> Result<()> {
    let is_given = |key: &Key| settings.given(key).is_some();
    if !is_given(&keys.keyspace) || is_given(&keys.uri) || keys.others.iter().any(is_given) {
        return Ok(());
    }
    let hosts = settings.get(&keys.hosts, values::text)?.replace(char::is_whitespace, "");
    settings.set(keys.uri.name, format!("cassandra://{hosts}"))
}

impl TablePlace {
    /// What `place` leaves out is taken from `keys`.
    pub fn parse(place: &str, keys: &TableKeys, settings: &Settings) -> Result<Self> {
        let wrong = |problem| Failure::settings(problem).during(keys.uri.name);
        settings::refuse_unknown(settings)?;
        settings.optional(&keys.partitioner, check_partitioner)?;
        let uri = DatabaseUri::parse(place.trim()).map_err(wrong)?;
        check_options(&uri).map_err(wrong)?;

        let usual_port = settings.optional(&keys.port, parse_port)?.unwrap_or(DEFAULT_PORT);
        let (hosts, port) = hosts_and_port(uri.hosts()).map_err(wrong)?;
        let endpoint = Endpoint {
            hosts,
            port: port.unwrap_or(usual_port),
            login: login(&uri, keys, settings),
            tls: tls_files(&uri).map_err(wrong)?,
            datacenter: uri.option("datacenter").map(decoded),
        };

        let or_setting = |own: &str, key| match own {
            "" => settings.given(key).map(|text| text.trim().to_owned()),
            own => Some(own.to_owned()),
        };
        let keyspace = or_setting(&uri.database, &keys.keyspace);
        let Some((keyspace, name)) = keyspace.zip(or_setting(&uri.collection, &keys.table)) else {
            return Err(wrong(format!(
                "name a table, as in cassandra://{}/keyspace.table",
                uri.hosts()
            )));
        };
        let table = TableName { keyspace, name };
        table.check().map_err(wrong)?;
        Ok(Self { endpoint, table })
    }
}

/// `class` may have its package.
pub fn check_partitioner(class: &str) -> Result<(), String> {
    if class.rsplit('.').next() == Some(MURMUR3) {
        return Ok(());
    }
    Err(format!("the partitioner is {class}, and only {MURMUR3} is supported"))
}

fn check_options(uri: &DatabaseUri) -> Result<(), String> {
    for (name, value) in uri.options() {
        if value.is_none() || !OPTIONS.iter().any(|known| known.eq_ignore_ascii_case(name)) {
            let name = text::shortened(name, 60);
            let (_, nearest) = text::nearest(&name, OPTIONS.into_iter()).unwrap_or_default();
            return Err(format!("the option {name} is not supported; did you mean {nearest}=…?"));
        }
    }
    Ok(())
}

fn hosts_and_port(list: &str) -> Result<(Vec<String>, Option<u16>), String> {
    let mut hosts = Vec::new();
    let mut ports = BTreeSet::new();
    for address in list.split(',') {
        let (host, port) = split_address(address.trim());
        if host.is_empty() {
            return Err("the URI has an empty host".into());
        }
        hosts.push(host.to_owned());
        ports.extend(port.map(parse_port).transpose()?);
    }
    if ports.len() > 1 {
        return Err("all of a cluster's nodes must have the same port".into());
    }
    Ok((hosts, ports.pop_first()))
}

fn parse_port(text: &str) -> Result<u16, String> {
    // It may be the start of a password, so it is not shown.
    text.parse().map_err(|_| "a port is a number up to 65535".into())
}

fn login(uri: &DatabaseUri, keys: &TableKeys, settings: &Settings) -> Option<(String, String)> {
    if let Some(user) = uri.user() {
        return Some((decoded(user), decoded(uri.password().unwrap_or_default())));
    }
    let from = |user: &Key, password: &Key| {
        let password = settings.verbatim(password).unwrap_or_default();
        Some((settings.given(user)?.trim().to_owned(), password.to_owned()))
    };
    from(&keys.user, &keys.password).or_else(|| from(&settings::USER, &settings::PASSWORD))
}

fn tls_files(uri: &DatabaseUri) -> Result<Option<TlsFiles>, String> {
    let path = |option| uri.option(option).map(|text| PathBuf::from(decoded(text)));
    let files = TlsFiles { authority: path("tlsCAFile"), identity: path("tlsCertificateKeyFile") };
    let has_files = files.authority.is_some() || files.identity.is_some();
    match uri.option("tls").map(values::boolean).transpose()? {
        Some(false) if has_files => Err("tls=false cannot go with a certificate".into()),
        is_on => Ok(is_on.unwrap_or(has_files).then_some(files)),
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Endpoint {
    pub fn with_contacts(&self, contacts: &Contacts) -> Self {
        let mut endpoint = Self { datacenter: Some(contacts.datacenter.clone()), ..self.clone() };
        for node in &contacts.nodes {
            let host = if node.is_ipv6() { format!("[{node}]") } else { node.to_string() };
            if !endpoint.hosts.contains(&host) {
                endpoint.hosts.push(host);
            }
        }
        endpoint
    }

    pub fn addresses(&self) -> Vec<String> {
        self.hosts.iter().map(|host| format!("{host}:{}", self.port)).collect()
    }
}

/// Without the login and the options.
impl fmt::Display for TablePlace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "cassandra://{}/{}", self.endpoint.addresses().join(","), self.table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::INPUT_KEYS;

    fn parse(place: &str, pairs: &[(&str, &str)]) -> Result<TablePlace> {
        let pairs = pairs.iter().map(|&(name, value)| (name.into(), value.into()));
        TablePlace::parse(place, &INPUT_KEYS, &Settings::from_pairs(pairs)?)
    }

    #[test]
    fn the_uri_beats_the_settings_that_complete_it() {
        let pairs = [
            ("cassandra.input.keyspace", "shop"),
            ("cassandra.input.columnfamily", "orders"),
            ("cassandra.input.native.port", "7"),
            ("cassandra.username", "other"),
        ];
        let completed = parse("cassandra://a,[::1]", &pairs).unwrap();
        assert_eq!(completed.to_string(), "cassandra://a:7,[::1]:7/shop.orders");
        assert_eq!(completed.endpoint.login.unwrap().0, "other");

        let whole = parse("Cassandra://u:p%40@a,b:8/k.t", &pairs).unwrap();
        assert_eq!(whole.to_string(), "cassandra://a:8,b:8/k.t");
        assert_eq!(whole.endpoint.login, Some(("u".into(), "p@".into())));
    }

    #[test]
    fn what_is_wrong_is_named_and_a_password_is_not() {
        for (place, pair, expected) in [
            ("cassandra://u:sesame@a", ("x", ""), "name a table"),
            ("cassandra://a:1,b:2/k.t", ("x", ""), "the same port"),
            ("cassandra://u:sesame/k.t", ("x", ""), "a port is a number"),
            ("cassandra://a/k.t;drop", ("x", ""), "does not allow"),
            ("cassandra://a/k.t?ssl=true", ("x", ""), "did you mean tls="),
            ("cassandra://a/k.t", ("cassandra.input.where.clase", "a = 1"), "where.clause?"),
            ("cassandra://a/k.t", ("cassandra.input.predicate", "0f"), "Thrift"),
            ("cassandra://a/k.t", ("cassandra.input.native.ssl.trust.store.path", "t"), "tls="),
            ("cassandra://a/k.t", ("cassandra.input.partitioner.class", "Random"), "only Murmur3"),
        ] {
            let message = parse(place, &[pair]).err().unwrap().message;
            assert!(message.contains(expected) && !message.contains("sesame"), "{message}");
        }
    }
}
