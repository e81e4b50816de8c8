//! The flags that say whom a process trusts, and how it proves who it is.

use std::path::{Path, PathBuf};

use shardmill_common::{Failure, Result};
use tonic::transport::{Certificate, Identity};

use crate::{token::Token, trust::Trust};

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct ClientArgs {
    /// The PEM certificate of the authority to trust. It makes https the default
    /// [default: the public authorities]
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// This process's own PEM certificate, followed by any intermediate ones
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM private key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The name to expect in every server's certificate
    /// [default: the name or address connected to]
    #[arg(long, value_name = "NAME")]
    tls_name: Option<String>,
}

#[derive(clap::Args)]
pub struct ServerArgs {
    #[command(flatten)]
    client: ClientArgs,
    /// Refuse clients that have no certificate from --tls-ca
    #[arg(long, requires_all = ["tls_ca", "tls_cert"], help_heading = "TLS")]
    tls_require_client_cert: bool,
    /// Allow listening beyond loopback without a token or without TLS
    #[arg(long, help_heading = "TLS")]
    insecure: bool,
}

impl ClientArgs {
    pub fn trust(&self) -> Result<Trust> {
        let identity = match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => {
                let certificate = read_pem("--tls-cert", certificate)?;
                Some(Identity::from_pem(certificate, read_pem("--tls-key", key)?))
            }
            _ => None,
        };
        let authority = match &self.tls_ca {
            Some(path) => Some(Certificate::from_pem(read_pem("--tls-ca", path)?)),
            None => None,
        };
        Ok(Trust {
            identity,
            authority,
            server_name: self.tls_name.clone(),
            ..Trust::by_token(Token::from_environment()?)
        })
    }
}

impl ServerArgs {
    pub fn trust(&self) -> Result<Trust> {
        Ok(Trust {
            checks_clients: self.tls_require_client_cert,
            is_insecure: self.insecure,
            ..self.client.trust()?
        })
    }

    pub fn is_insecure(&self) -> bool {
        self.insecure
    }

    /// `None` if the server is to have no TLS.
    pub fn pem(&self) -> Result<Option<ServerPem>> {
        let ClientArgs { tls_cert: Some(certificate), tls_key: Some(key), tls_ca, .. } =
            &self.client
        else {
            return Ok(None);
        };
        let client_authority = tls_ca.as_ref().filter(|_| self.tls_require_client_cert);
        Ok(Some(ServerPem {
            certificate: read_pem("--tls-cert", certificate)?,
            key: read_pem("--tls-key", key)?,
            client_authority: client_authority
                .map(|path| read_pem("--tls-ca", path))
                .transpose()?,
        }))
    }
}

/// What a server needs to offer TLS in another protocol than gRPC.
pub struct ServerPem {
    pub certificate: String,
    pub key: String,
    /// If clients must have a certificate, who signs those.
    pub client_authority: Option<String>,
}

fn read_pem(flag: &str, path: &Path) -> Result<String> {
    let problem = match std::fs::read_to_string(path) {
        Ok(text) if text.contains("-----BEGIN ") => {
            return Ok(text.trim_start_matches('\u{feff}').into());
        }
        Err(error) if error.kind() != std::io::ErrorKind::InvalidData => error.to_string(),
        _ => "it is not a PEM file".into(),
    };
    Err(Failure::settings(format!("{flag} {}: {problem}", path.display())))
}
