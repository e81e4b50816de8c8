//! The stores, the connections and the languages that this coordinator's jobs may use.

use shardmill_common::{Failure, Result, job::Job, settings::Settings};
use shardmill_connectors::Connectors;
use shardmill_languages::Languages;

use crate::teams::{Caller, GuardedPlaces, Teams};

#[derive(Clone)]
pub struct Registries {
    pub connectors: Connectors,
    /// Only for parsing and explaining, since the coordinator runs no job code.
    pub languages: Languages,
    pub teams: Teams,
}

impl Registries {
    /// It fails as `Refused` if the job needs a right that `caller` lacks.
    pub fn parse(&self, settings: &Settings, caller: &Caller) -> Result<Job> {
        let places = GuardedPlaces::new(&self.connectors, self.teams.current(), caller);
        let mut job = Job::parse(settings, &places, &self.languages)?;
        if !caller.may_exec() && job.requirements.iter().any(|it| it.is_granted_by_operator) {
            return Err(Failure::refused(format!(
                "the client {} may not run Python or programs; that takes exec = true",
                caller.name()
            )));
        }
        if let (None, Some(name)) = (&job.options.owner, &job.options.name)
            && let Some((client, _)) =
                name.split_once('/').filter(|(it, _)| self.teams.has_client(it))
        {
            return Err(Failure::settings(format!(
                "the id {name:?} stands for a job of the client {client}; choose another"
            )));
        }
        job.previewed_output.take_if(|_| !places.may_read_outputs());
        Ok(job)
    }
}
