//! A cluster that several teams share: named connections, and clients with rights of their own.

mod config;
mod file;
mod grants;
mod places;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
};

pub(crate) use config::Caller;
use config::TeamsConfig;
pub(crate) use places::GuardedPlaces;
use shardmill_common::Result;
use shardmill_rpc::Token;

/// The configuration in force. Clones share it. The default has no connection and no client.
#[derive(Clone, Default)]
pub struct Teams {
    path: Option<PathBuf>,
    administrator: Token,
    current: Arc<RwLock<Arc<TeamsConfig>>>,
}

impl Teams {
    /// Reads the file at `path`, if there is one. `administrator` is the cluster's own token.
    pub fn open(path: Option<&Path>, administrator: &Token) -> Result<Self> {
        let teams = Self {
            path: path.map(Into::into),
            administrator: administrator.clone(),
            ..Self::default()
        };
        teams.reload()?;
        Ok(teams)
    }

    /// Reads the file again. After an error, nothing has changed.
    pub fn reload(&self) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let config = file::read(path, &self.administrator)?;
        *self.current.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(config);
        Ok(())
    }

    /// Whose token an `authorization` header has, if anyone's.
    pub(crate) fn identify(&self, header: &[u8]) -> Option<Caller> {
        if self.administrator.admits(header) {
            return Some(Caller::Administrator);
        }
        self.current()
            .clients
            .iter()
            .find(|client| client.token.admits(header))
            .cloned()
            .map(Caller::Client)
    }

    pub(crate) fn has_client(&self, name: &str) -> bool {
        self.current().clients.iter().any(|client| client.name == name)
    }

    pub(crate) fn current(&self) -> Arc<TeamsConfig> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
