//! The flags that say whom a process trusts, and how it proves who it is.

use std::path::{Path, PathBuf};

use tonic::transport::{Certificate, Identity};

use super::{Token, Trust};
use crate::{Failure, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct ClientArgs {
    /// The PEM certificate of the authority to trust. It makes https the default [default: the public authorities]
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// This process's own PEM certificate, followed by any intermediate ones
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM private key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The name to expect in every server's certificate [default: the name or address connected to]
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
        let identity = match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            Some((certificate, key)) => {
                Some(Identity::from_pem(read("cert", certificate)?, read("key", key)?))
            }
            None => None,
        };
        Ok(Trust {
            identity,
            authority: self
                .tls_ca
                .as_ref()
                .map(|path| read("ca", path).map(Certificate::from_pem))
                .transpose()?,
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
}

fn read(part: &str, path: &Path) -> Result<String> {
    let problem = match std::fs::read_to_string(path) {
        Ok(text) if text.contains("-----BEGIN ") => {
            return Ok(text.trim_start_matches('\u{feff}').into());
        }
        Err(error) if error.kind() != std::io::ErrorKind::InvalidData => error.to_string(),
        _ => "it is not a PEM file".into(),
    };
    Err(Failure::settings(format!("--tls-{part} {}: {problem}", path.display())))
}
