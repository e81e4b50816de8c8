//! A result that has been checked, and is to be published.

use bson::Document;
use shardmill_common::job::Mode;
use shardmill_connectors::Published;

use super::{
    definition::TargetDefinition,
    rules::WriteRules,
    staging::{self, StagingCollection},
    target::Target,
};

/// All that any process needs to publish a result from staging.
#[derive(Clone, Debug)]
pub struct PublishDecision {
    /// The label of the job that decided it.
    pub run: String,
    pub rules: WriteRules,
    pub staging: StagingCollection,
    pub documents: u64,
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
        let mut decision = Self {
            run: target.run.label(),
            rules: WriteRules::new(output, definition),
            staging,
            documents,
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
        let is_mode_covered = match self.rules.mode {
            Mode::Merge | Mode::Reduce => {
                matches!(output.mode, Mode::Merge | Mode::Reduce | Mode::Replace)
            }
            mode => mode == output.mode,
        };
        is_mode_covered
            && self.rules.target == target.collection()
            && staging::is_staging(&self.staging.name)
            && (output.bypasses_validation || !self.rules.bypasses_validation)
            && self.new_indexes.iter().all(|index| output.indexes.contains(index))
    }

    /// Whether staging can simply take the target's place.
    pub fn is_rename(&self) -> bool {
        match self.rules.mode {
            Mode::Replace => true,
            Mode::Update => false,
            _ => self.rules.target_uuid.is_none(),
        }
    }
}
