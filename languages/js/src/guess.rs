//! A guess at the fields that job code reads, and whether it has proved wrong.

use std::cell::Cell;

use bson::Document;

/// No index has this field, so no index covers the projection. One that did would give null for a missing field.
const IN_NO_INDEX: &str = "shardmill_unindexed";

pub struct Guess {
    names: Vec<String>,
    has_missed: Cell<bool>,
}

impl Guess {
    pub fn new(names: Vec<String>) -> Self {
        Self { names, has_missed: Cell::new(false) }
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn projection(&self) -> Document {
        let may_be_missing = self.names.iter().any(|name| name != "_id");
        let names =
            self.names.iter().map(String::as_str).chain(may_be_missing.then_some(IN_NO_INDEX));
        names.map(|name| (name.to_owned(), 1.into())).collect()
    }

    /// Notes that job code asked for what was not read. Nothing that it does from then on counts.
    pub fn miss(&self) {
        self.has_missed.set(true);
    }

    pub fn has_missed(&self) -> bool {
        self.has_missed.get()
    }
}
