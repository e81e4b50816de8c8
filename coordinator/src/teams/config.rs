//! The connections and the clients, as they were last read.

use std::{collections::BTreeMap, sync::Arc};

use shardmill_common::uri::DatabaseUri;
use shardmill_rpc::Token;

use super::grants::Grants;

#[derive(Default)]
pub struct TeamsConfig {
    pub(super) connections: BTreeMap<String, DatabaseUri>,
    pub(super) clients: Vec<Arc<NamedClient>>,
}

pub struct NamedClient {
    pub(super) name: String,
    pub(super) token: Token,
    pub(super) read: Grants,
    pub(super) write: Grants,
    pub(super) may_exec: bool,
}

/// Who has made a request.
#[derive(Clone)]
pub enum Caller {
    Administrator,
    Client(Arc<NamedClient>),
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
