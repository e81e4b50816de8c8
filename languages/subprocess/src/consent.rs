//! A worker's `--allow-exec`.

use shardmill_common::{
    Failure, Result,
    capability::{Capabilities, Requirement},
};

const CAPABILITY: &str = "exec";

/// Whether a worker may start processes for job code. By default it may not.
#[derive(Clone, Copy, Default)]
pub struct ExecConsent {
    pub is_given: bool,
}

impl ExecConsent {
    /// For a job whose code needs it.
    pub fn requirement() -> Requirement {
        Requirement::new(CAPABILITY, "--allow-exec").granted_by_operator()
    }

    pub fn add_capability(self, capabilities: &mut Capabilities) {
        if self.is_given {
            capabilities.add(CAPABILITY, []);
        }
    }

    /// The coordinator knows which workers consent, but it is not the one that must be sure.
    pub fn check(self) -> Result<()> {
        if self.is_given {
            Ok(())
        } else {
            Err(Failure::refused("this worker was not started with --allow-exec"))
        }
    }
}
