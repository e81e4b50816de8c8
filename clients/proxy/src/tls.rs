//! TLS towards clients, from the proxy's flags, and towards the server, from its URI.

use std::{error::Error, path::Path, sync::Arc};

use mongodb::options::TlsOptions;
use shardmill_common::{Failure, Result};
use shardmill_rpc::ServerPem;
use tokio_rustls::{
    TlsAcceptor, TlsConnector,
    rustls::{
        self, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme,
        client::{
            WebPkiServerVerifier,
            danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        },
        crypto::{CryptoProvider, aws_lc_rs},
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
        server::WebPkiClientVerifier,
    },
};

type TlsResult<T> = Result<T, Box<dyn Error>>;

pub fn acceptor(pem: &ServerPem) -> Result<TlsAcceptor> {
    let config = server_config(pem).map_err(|error| {
        Failure::settings(format!("TLS cannot be set up: {error}"))
            .advise("check --tls-cert, --tls-key and --tls-ca")
    })?;
    Ok(Arc::new(config).into())
}

pub fn connector(options: &TlsOptions) -> Result<TlsConnector> {
    let config = client_config(options).map_err(|error| {
        Failure::settings(format!("--upstream: TLS cannot be set up: {error}"))
            .advise("check tlsCAFile and tlsCertificateKeyFile, whose key must not be encrypted")
    })?;
    Ok(Arc::new(config).into())
}

fn server_config(pem: &ServerPem) -> TlsResult<ServerConfig> {
    let verifier = match &pem.client_authority {
        Some(authority) => {
            WebPkiClientVerifier::builder_with_provider(roots(authority.as_bytes())?, provider())
                .build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let key = PrivateKeyDer::from_pem_slice(pem.key.as_bytes())?;
    let builder = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier);
    Ok(builder.with_single_cert(certificates(pem.certificate.as_bytes())?, key)?)
}

fn client_config(options: &TlsOptions) -> TlsResult<ClientConfig> {
    let roots = match &options.ca_file_path {
        Some(path) => roots(&read(path)?)?,
        None => Arc::new(webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect()),
    };
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots.clone());
    let mut config = match &options.cert_key_file_path {
        Some(path) => {
            let pem = read(path)?;
            builder
                .with_client_auth_cert(certificates(&pem)?, PrivateKeyDer::from_pem_slice(&pem)?)?
        }
        None => builder.with_no_client_auth(),
    };
    if options.allow_invalid_certificates == Some(true) {
        let verifier =
            AnyCertificate(WebPkiServerVerifier::builder_with_provider(roots, provider()).build()?);
        config.dangerous().set_certificate_verifier(Arc::new(verifier));
    }
    Ok(config)
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn read(path: &Path) -> TlsResult<Vec<u8>> {
    Ok(std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?)
}

fn certificates(pem: &[u8]) -> TlsResult<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?)
}

fn roots(pem: &[u8]) -> TlsResult<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(pem)?);
    Ok(Arc::new(roots))
}

/// For `tlsAllowInvalidCertificates`. The server must still hold its certificate's key.
#[derive(Debug)]
struct AnyCertificate(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
