//! The languages that a process knows.

use std::sync::Arc;

use shardmill_common::{
    Failure, Result,
    capability::{self, Capabilities},
    ids::JobId,
    job::{CodeParser, CodeRole, Operator, ParsedCode},
    plan::CodeContext,
    settings::{Key, Settings},
};

use crate::{
    environment::TaskEnvironment,
    language::{CodeAnalysis, Language},
    pass_through::PassThrough,
    runtime::Runtime,
};

/// Finds the language of some settings or of some code. It is cheap to clone.
#[derive(Clone, Default)]
pub struct Languages(Vec<Arc<dyn Language>>);

impl Languages {
    /// Adds a language, in place of any of the same name.
    #[must_use]
    pub fn with(mut self, language: impl Language) -> Self {
        self.add(Arc::new(language));
        self
    }

    /// The same, for each of `others`.
    #[must_use]
    pub fn with_all(mut self, others: &Self) -> Self {
        for language in &others.0 {
            self.add(language.clone());
        }
        self
    }

    fn add(&mut self, language: Arc<dyn Language>) {
        match self.0.iter_mut().find(|known| known.name() == language.name()) {
            Some(known) => *known = language,
            None => self.0.push(language),
        }
    }

    fn find(&self, name: &str) -> Option<&Arc<dyn Language>> {
        self.0.iter().find(|language| language.name() == name)
    }

    /// Adds their names, and whatever else they offer on this worker.
    pub fn add_capabilities(&self, capabilities: &mut Capabilities) {
        for language in &self.0 {
            capabilities.add(capability::LANGUAGE, [language.name().to_owned()]);
            language.add_capabilities(capabilities);
        }
    }

    /// Says nothing of an operator that allows no shortcuts.
    pub fn analyze(&self, operator: &Operator, context: &CodeContext) -> CodeAnalysis {
        if operator.shortcuts
            && let Some(code) = &operator.code
            && let Some(language) = self.find(&code.language)
        {
            return language.analyze(code, context);
        }
        CodeAnalysis::default()
    }

    /// See [`Language::runs_in_worker`].
    pub fn runs_in_worker(&self, operator: &Operator) -> bool {
        let language = operator.code.as_ref().and_then(|code| self.find(&code.language));
        language.is_none_or(|language| language.runs_in_worker())
    }

    /// An operator with no code gets a runtime that passes documents through.
    pub fn load(
        &self,
        operator: &Operator,
        environment: TaskEnvironment,
    ) -> Result<Box<dyn Runtime>> {
        let Some(code) = &operator.code else {
            return Ok(Box::new(PassThrough));
        };
        let Some(language) = self.find(&code.language) else {
            let name = &code.language;
            return Err(Failure::internal(format!("this worker lacks the language {name:?}")));
        };
        language.load(code, operator, environment)
    }

    /// Call this when a job has ended.
    pub fn release(&self, job: JobId) {
        for language in &self.0 {
            language.release(job);
        }
    }

    /// Call this now and then, and when a task takes a slot: after its [`load`](Self::load), which
    /// may have a use for what would be dropped.
    pub fn trim(&self, free_slots: usize) {
        for language in &self.0 {
            language.trim(free_slots);
        }
    }
}

impl CodeParser for Languages {
    fn code_keys(&self) -> Vec<&'static Key> {
        let mut keys: Vec<&Key> = Vec::new();
        for key in self.0.iter().flat_map(|language| language.keys()) {
            if keys.iter().all(|known| known.name != key.name) {
                keys.push(key);
            }
        }
        keys
    }

    /// Languages may share a setting, such as the name of a script's file. It belongs to the last
    /// one registered that finds code.
    fn parse_code(&self, settings: &Settings, role: CodeRole) -> Result<Option<ParsedCode>> {
        let mut languages = self.0.iter().rev();
        while let Some(language) = languages.next() {
            let Some(mut parsed) = language.parse(settings, role)? else { continue };
            let unclaimed = settings.without(language.keys());
            for other in languages {
                if other.parse(&unclaimed, role)?.is_some() {
                    let both = language.describe_conflict(other.name());
                    return Err(Failure::settings(format!("the job has both {both}; keep one")));
                }
            }
            parsed.code.language = language.name().into();
            return Ok(Some(parsed));
        }
        Ok(None)
    }
}
