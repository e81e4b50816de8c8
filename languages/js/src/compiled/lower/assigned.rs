//! What is known of variables at one point of a function.

use std::collections::BTreeSet;

use crate::analysis::Variable;

/// The variables that are sure to have been set.
#[derive(Clone, Default)]
pub struct Assigned<'a> {
    pub variables: BTreeSet<Variable<'a>>,
    /// It follows a jump.
    pub is_unreachable: bool,
}

impl Assigned<'_> {
    /// What holds where two paths meet.
    pub fn meet(self, other: Self) -> Self {
        match (self.is_unreachable, other.is_unreachable) {
            (true, _) => other,
            (_, true) => self,
            _ => Self { variables: &self.variables & &other.variables, is_unreachable: false },
        }
    }
}
