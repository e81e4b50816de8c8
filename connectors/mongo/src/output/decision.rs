//! A result that has been checked, and is to be published.

use bson::{Binary, Document};
use shardmill_common::job::Mode;
use shardmill_connectors::Published;

use super::{
    definition::TargetDefinition,
    staging::{self, StagingCollection},
    target::Target,
};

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
    /// The fields of the target's shard key by which a result may belong on another shard than the
    /// document that it replaces. `_id` is one only if it is compared under a collation.
    pub routing_fields: Vec<String>,
    pub is_collated: bool,
    pub batch_documents: usize,
    pub is_ordered: bool,
    pub bypasses_validation: bool,
    /// Those that the target gets before its results, unless staging takes its place.
    pub new_indexes: Vec<Document>,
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
        let is_collated = collection.is_some_and(|collection| collection.collation().is_some());
        let mut routing_fields = Vec::new();
        if let Some(key) = definition.and_then(TargetDefinition::shard_key) {
            routing_fields.extend(key.keys().filter(|it| *it != "_id" || is_collated).cloned());
        }
        let mut decision = Self {
            run: target.run.label(),
            mode: output.mode,
            staging,
            documents,
            target: target.collection().into(),
            target_uuid: collection.and_then(|collection| collection.uuid.clone()),
            routing_fields,
            is_collated,
            batch_documents: output.batch_documents,
            is_ordered: output.is_ordered,
            bypasses_validation: output.bypasses_validation,
            new_indexes: Vec::new(),
            record: None,
        };
        if !decision.is_rename() {
            let wanted = &output.indexes;
            decision.new_indexes = definition.map_or(wanted.clone(), |it| it.lacking(wanted));
        }
        decision
    }

    /// Whether it needs no right beyond those that `target`'s own output does. Anyone who may insert
    /// into the journal can have written it.
    pub fn is_within_rights_of(&self, target: &Target) -> bool {
        let output = &target.output;
        let is_mode_covered = match self.mode {
            Mode::Merge | Mode::Reduce => {
                matches!(output.mode, Mode::Merge | Mode::Reduce | Mode::Replace)
            }
            mode => mode == output.mode,
        };
        is_mode_covered
            && self.target == target.collection()
            && staging::is_staging(&self.staging.name)
            && (output.bypasses_validation || !self.bypasses_validation)
            && self.new_indexes.iter().all(|index| output.indexes.contains(index))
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
