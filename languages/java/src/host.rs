//! What a worker has for Java.

use std::{env, sync::Arc};

use shardmill_common::{
    Result,
    capability::{Capabilities, Requirement},
    ids::JobId,
    shipped::ShippedFile,
};
use shardmill_languages::TaskEnvironment;
use shardmill_subprocess::{ExecConsent, ProcessPool};

use crate::{class_path::JavaModule, jvm::Jvm};

pub const JAVA_CAPABILITY: &str = "java";

/// Clones share the idle JVMs. The default runs none.
#[derive(Clone, Default)]
pub struct JavaHost {
    consent: ExecConsent,
    idle: Arc<ProcessPool<JavaModule, Jvm>>,
}

impl JavaHost {
    pub fn for_worker(allow_exec: bool) -> Self {
        Self { consent: ExecConsent { is_given: allow_exec }, ..Self::default() }
    }

    /// For a job whose code needs a JVM.
    pub fn requirements() -> Vec<Requirement> {
        let java = Requirement::new(JAVA_CAPABILITY, "java on its PATH").granted_by_operator();
        vec![ExecConsent::requirement(), java]
    }

    pub fn add_capabilities(&self, capabilities: &mut Capabilities) {
        self.consent.add_capability(capabilities);
        let path = env::var_os("PATH").unwrap_or_default();
        if self.consent.is_given && env::split_paths(&path).any(|it| it.join("java").is_file()) {
            capabilities.add(JAVA_CAPABILITY, []);
        }
    }

    pub fn release(&self, job: JobId) {
        self.idle.release(job);
    }

    pub fn trim(&self, free_slots: usize) {
        self.idle.trim(free_slots);
    }

    /// One of the job's idle JVMs, or else a new one with `files` in its folder.
    pub(crate) fn jvm(
        &self,
        module: JavaModule,
        files: &[ShippedFile],
        environment: &TaskEnvironment,
    ) -> Result<Jvm> {
        self.consent.check()?;
        match self.idle.take(environment.attempt.job, &module) {
            Some(warm) => Ok(warm),
            None => Jvm::start(module, files, environment),
        }
    }

    pub(crate) fn keep(&self, job: JobId, module: JavaModule, jvm: Jvm) {
        self.idle.keep(job, module, jvm);
    }
}
