//! What a job's receipt warns of.

/// Beyond this, the failures of a long job add nothing that a reader could use.
const MAX_WARNINGS: usize = 1000;

/// In the order in which they arose.
#[derive(Default)]
pub struct Warnings(Vec<String>);

impl Warnings {
    /// Adds one, unless it has been given already.
    pub fn add(&mut self, warning: String) {
        if self.0.len() < MAX_WARNINGS && !self.0.contains(&warning) {
            self.0.push(warning);
        }
    }

    /// Adds one with its cause, unless it has been given already with any cause.
    pub fn add_with_first_cause(&mut self, warning: &str, cause: &str) {
        if !self.0.iter().any(|earlier| earlier.starts_with(warning)) {
            self.add(format!("{warning}: {cause}"));
        }
    }

    /// Adds all those of a step.
    pub fn extend(&mut self, warnings: &[String]) {
        warnings.iter().for_each(|warning| self.add(warning.clone()));
    }

    pub fn all(&self) -> &[String] {
        &self.0
    }
}
