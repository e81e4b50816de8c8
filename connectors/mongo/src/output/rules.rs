//! All that decides which statement a result becomes.

use bson::Binary;
use serde::{Deserialize, Serialize};
use shardmill_common::job::Mode;

use super::{definition::TargetDefinition, settings::MongoOutput};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteRules {
    pub mode: Mode,
    pub target: String,
    /// `None` if the target does not exist.
    pub target_uuid: Option<Binary>,
    /// The fields of the target's shard key by which a result may belong on another shard than the
    /// document that it replaces. `_id` is one only if it is compared under a collation.
    pub routing_fields: Vec<String>,
    pub is_collated: bool,
    pub batch_documents: usize,
    pub is_ordered: bool,
    pub bypasses_validation: bool,
    pub keeps_number_types: bool,
}

impl WriteRules {
    pub fn new(output: &MongoOutput, definition: Option<&TargetDefinition>) -> Self {
        let collection = definition.map(|definition| &definition.collection);
        let is_collated = collection.is_some_and(|collection| collection.collation().is_some());
        let mut routing_fields = Vec::new();
        if let Some(key) = definition.and_then(TargetDefinition::shard_key) {
            routing_fields.extend(key.keys().filter(|it| *it != "_id" || is_collated).cloned());
        }
        Self {
            mode: output.mode,
            target: output.uri.collection.clone(),
            target_uuid: collection.and_then(|collection| collection.uuid.clone()),
            routing_fields,
            is_collated,
            batch_documents: output.batch_documents,
            is_ordered: output.is_ordered,
            bypasses_validation: output.bypasses_validation,
            keeps_number_types: output.keeps_number_types,
        }
    }
}
