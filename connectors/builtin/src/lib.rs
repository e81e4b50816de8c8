//! The connectors that come with Shardmill.

use std::path::Path;

use shardmill_cassandra::CassandraConnector;
use shardmill_common::Result;
use shardmill_connectors::{CertificateRoot, Connectors};
pub use shardmill_files::FileAccess;
use shardmill_files::{FilesConnector, ListedConnector};
use shardmill_mongo::MongoConnector;

/// A place is offered to these from the last to the first. MongoDB's takes any URI that is left, so
/// that it can say what is wrong with a mistyped one.
pub fn connectors(files: FileAccess) -> Connectors {
    Connectors::default()
        .with(MongoConnector::default())
        .with(CassandraConnector::default())
        .with(FilesConnector::new(files))
        .with(ListedConnector)
}

/// What to override those with, for `--certificate-root`. With no root it is empty.
pub fn with_certificates_under(root: Option<&Path>) -> Result<Connectors> {
    let Some(root) = root else { return Ok(Connectors::default()) };
    let root = CertificateRoot::new(root)?;
    Ok(Connectors::default()
        .with(MongoConnector::with_certificates_under(root.clone()))
        .with(CassandraConnector::with_certificates_under(root)))
}
