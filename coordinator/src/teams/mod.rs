//! A cluster that several teams share: named connections, and clients with rights of their own.

mod file;
mod grants;
mod places;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
};

use grants::Grants;
pub(crate) use places::GuardedPlaces;
use shardmill_common::{Result, uri::MongoUri};
use shardmill_rpc::Token;

/// The configuration in force. Clones share it. The default has no connection and no client.
#[derive(Clone, Default)]
pub struct Teams {
    path: Option<PathBuf>,
    administrator: Token,
    current: Arc<RwLock<Arc<TeamsConfig>>>,
}

#[derive(Default)]
pub(crate) struct TeamsConfig {
    connections: BTreeMap<String, MongoUri>,
    clients: Vec<Arc<NamedClient>>,
}

pub(crate) struct NamedClient {
    name: String,
    token: Token,
    read: Grants,
    write: Grants,
    may_exec: bool,
}

/// Who has made a request.
#[derive(Clone)]
pub(crate) enum Caller {
    Administrator,
    Client(Arc<NamedClient>),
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

    pub(crate) fn current(&self) -> Arc<TeamsConfig> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Caller {
    /// What its jobs have as their owner.
    pub fn owner(&self) -> Option<&str> {
        match self {
            Self::Administrator => None,
            Self::Client(client) => Some(&client.name),
        }
    }

    /// For the log.
    pub fn name(&self) -> &str {
        self.owner().unwrap_or("(administrator)")
    }

    pub fn may_see(&self, owner: Option<&str>) -> bool {
        self.owner().is_none_or(|own| Some(own) == owner)
    }

    pub fn may_exec(&self) -> bool {
        match self {
            Self::Administrator => true,
            Self::Client(client) => client.may_exec,
        }
    }
}
