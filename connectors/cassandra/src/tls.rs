//! TLS towards the nodes, from the files that a URI names.

use std::{error::Error, path::PathBuf, sync::Arc};

use shardmill_common::{Failure, Result};
use shardmill_connectors::CertificateRoot;
use tokio_rustls::rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::endpoint::TlsFiles;

pub fn client_config(files: &TlsFiles, root: &CertificateRoot) -> Result<Arc<ClientConfig>> {
    let resolve = |path: &Option<PathBuf>, option| {
        let real = path.as_deref().map(|path| root.resolve(path)).transpose();
        real.map_err(|failure| failure.during(option))
    };
    let authority = resolve(&files.authority, "tlsCAFile")?;
    let identity = resolve(&files.identity, "tlsCertificateKeyFile")?;
    build(authority, identity).map(Arc::new).map_err(|error| {
        Failure::settings(format!("TLS cannot be set up: {error}"))
            .advise("tlsCAFile and tlsCertificateKeyFile must be PEM, and the key not encrypted")
    })
}

fn build(
    authority: Option<PathBuf>,
    identity: Option<PathBuf>,
) -> Result<ClientConfig, Box<dyn Error>> {
    let mut roots = RootCertStore::empty();
    match authority {
        Some(path) => {
            for certificate in CertificateDer::pem_file_iter(path)? {
                roots.add(certificate?)?;
            }
        }
        None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
    }
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let Some(path) = identity else { return Ok(builder.with_no_client_auth()) };
    let chain = CertificateDer::pem_file_iter(&path)?.collect::<Result<_, _>>()?;
    Ok(builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(&path)?)?)
}
