//! The gRPC package `shardmill.v1`. [`jobs_client::JobsClient`] is the way in for other programs.

use receipt::{Published, State};
use serde::{Serializer, ser::Error};

tonic::include_proto!("shardmill.v1");

/// The compiled `.proto` files, for server reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

impl State {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }

    /// The word that receipts use.
    pub fn word(self) -> String {
        self.as_str_name().to_lowercase()
    }
}

fn state_name<S: Serializer>(number: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&State::try_from(*number).map_err(S::Error::custom)?.word())
}

fn published_name<S: Serializer>(number: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    let published = Published::try_from(*number).map_err(S::Error::custom)?;
    serializer.serialize_str(&published.as_str_name().to_lowercase())
}
