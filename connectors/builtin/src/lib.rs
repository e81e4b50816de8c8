//! The connectors that come with Shardmill.

use shardmill_connectors::Connectors;
pub use shardmill_files::FileAccess;
use shardmill_files::FilesConnector;
use shardmill_mongo::MongoConnector;

/// A place is offered to these from the last to the first. MongoDB's takes any URI that is left, so
/// that it can say what is wrong with a mistyped one.
pub fn connectors(files: FileAccess) -> Connectors {
    Connectors::default().with(MongoConnector::default()).with(FilesConnector::new(files))
}
