//! A result that has been checked, and is to be published.

use bson::Binary;
use shardmill_common::job::Mode;
use shardmill_connectors::Published;

use super::{definition::TargetDefinition, staging::StagingCollection, target::Target};

/// All that any process needs to publish a result from staging.
#[derive(Clone, Debug)]
pub struct PublishDecision {
    /// The label of the job that decided it.
    pub run: String,
    pub mode: Mode,
    pub staging: StagingCollection,
    pub documents: u64,
    pub target: String,
    /// `None` if the target does not exist.
    pub target_uuid: Option<Binary>,
    /// The fields of the target's shard key other than `_id`.
    pub routing_fields: Vec<String>,
    pub is_collated: bool,
    pub batch_documents: usize,
    pub is_ordered: bool,
    pub bypasses_validation: bool,
    /// What to leave in the job's claim, if it may run again.
    pub record: Option<Published>,
}

impl PublishDecision {
    pub fn new(
        target: &Target,
        definition: Option<&TargetDefinition>,
        staging: StagingCollection,
        documents: u64,
    ) -> Self {
        let output = &target.output;
        let collection = definition.map(|definition| &definition.collection);
        Self {
            run: target.run.label(),
            mode: output.mode,
            staging,
            documents,
            target: target.collection().into(),
            target_uuid: collection.and_then(|collection| collection.uuid.clone()),
            routing_fields: definition.map(TargetDefinition::routing_fields).unwrap_or_default(),
            is_collated: collection.is_some_and(|collection| collection.collation().is_some()),
            batch_documents: output.batch_documents,
            is_ordered: output.is_ordered,
            bypasses_validation: output.bypasses_validation,
            record: None,
        }
    }

    /// Whether staging can simply take the target's place.
    pub fn is_rename(&self) -> bool {
        match self.mode {
            Mode::Replace => true,
            Mode::Update => false,
            _ => self.target_uuid.is_none(),
        }
    }
}
