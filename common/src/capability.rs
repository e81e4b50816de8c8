//! What a job asks of a worker, and what a worker offers.
//!
//! Connectors and languages choose the names. The scheduler only matches them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The capability whose values are the names of a worker's connectors.
pub const CONNECTOR: &str = "connector";
/// The capability whose values are the names of a worker's languages.
pub const LANGUAGE: &str = "language";

/// Each capability's name, and the values that the worker has of it, if it takes any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capabilities(BTreeMap<String, BTreeSet<String>>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Requirement {
    pub capability: String,
    /// `None` asks for the capability with any values.
    pub value: Option<String>,
    /// Completes "a worker that has …".
    pub description: String,
    /// Comes before the values that a worker has, if it has the wrong ones.
    pub known_prefix: String,
    /// An operator grants it when starting workers, so a job that no connected worker grants it to
    /// fails soon, rather than waiting for another worker.
    pub is_granted_by_operator: bool,
}

impl Capabilities {
    pub fn add(&mut self, capability: &str, values: impl IntoIterator<Item = String>) {
        self.0.entry(capability.into()).or_default().extend(values);
    }

    pub fn has(&self, capability: &str) -> bool {
        self.0.contains_key(capability)
    }

    pub fn values(&self, capability: &str) -> impl Iterator<Item = &str> {
        self.0.get(capability).into_iter().flatten().map(String::as_str)
    }

    /// `None` if the requirement is met, and otherwise words that complete "a worker that has …".
    pub fn lack(&self, requirement: &Requirement) -> Option<String> {
        let Some(known) = self.0.get(&requirement.capability) else {
            return Some(requirement.description.clone());
        };
        if requirement.value.as_ref().is_none_or(|value| known.contains(value)) {
            return None;
        }
        let known: Vec<_> = known.iter().map(String::as_str).collect();
        let Requirement { description, known_prefix, .. } = requirement;
        Some(format!("{description} ({known_prefix} {})", known.join(", ")))
    }
}

impl Requirement {
    pub fn new(capability: &str, description: impl Into<String>) -> Self {
        Self {
            capability: capability.into(),
            value: None,
            description: description.into(),
            known_prefix: "known:".into(),
            is_granted_by_operator: false,
        }
    }

    #[must_use]
    pub fn with_value(self, value: &str) -> Self {
        Self { value: Some(value.into()), ..self }
    }

    #[must_use]
    pub fn granted_by_operator(self) -> Self {
        Self { is_granted_by_operator: true, ..self }
    }
}
