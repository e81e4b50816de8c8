//! What a connector or a language has to say to itself in another process.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

/// A BSON document that only the connector or language that made it reads. The coordinator and the
/// worker carry it, compare it and store it, and never look inside.
///
/// It may hold a login, so it prints as nothing but its size.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spec(Arc<[u8]>);

#[derive(Debug, thiserror::Error)]
#[error("a spec does not fit its type: {0}")]
pub struct SpecError(bson::error::Error);

impl Spec {
    /// `value` must serialize as a document, as a struct with named fields does.
    pub fn new(value: &impl Serialize) -> Result<Self, SpecError> {
        let bytes = bson::serialize_to_vec(value).map_err(SpecError)?;
        Ok(Self(bytes.into()))
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, SpecError> {
        bson::deserialize_from_slice(&self.0).map_err(SpecError)
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// The empty document.
impl Default for Spec {
    fn default() -> Self {
        Self::from_bytes(bson::RawDocumentBuf::new().as_bytes())
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Spec({} bytes)", self.0.len())
    }
}

impl Serialize for Spec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Spec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(bson::Binary::deserialize(deserializer)?.bytes.into()))
    }
}
