//! Opens driver clients, and keeps them for a while so that a task need not connect again.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bson::Document;
use mongodb::{
    Client,
    options::{ClientOptions, Credential, ServerAddress},
};
use shardmill_common::{Failure, Result, uri::DatabaseUri};
use shardmill_connectors::CertificateRoot;

use crate::{
    connection::{Connection, check_writes},
    error::DbError,
    input::MongoInput,
    route::MongoRoute,
    uri_options,
};

/// The driver's own 30 seconds are too long to wait for news of a mistyped address.
const SELECTION_TIMEOUT: Duration = Duration::from_secs(5);
/// After this a client, and the password in it, lives only while a task is using it.
const KEPT_FOR: Duration = Duration::from_secs(300);
/// The pool is shared by all of a worker's slots, whose number already bounds it.
const MAX_POOL_SIZE: u32 = 256;

/// Clones share their clients.
#[derive(Clone, Default)]
pub struct Clients {
    kept: Arc<Mutex<HashMap<ClientKey, Connection>>>,
    comment: Option<String>,
    time_limit: Option<Duration>,
    certificate_root: CertificateRoot,
    is_for_refreshes: bool,
}

/// Whose credentials a connection presents.
#[derive(Clone, Copy)]
pub enum Login<'a> {
    /// Those of the URI being connected to.
    Own,
    Of(&'a DatabaseUri),
    /// None, which is enough to ask a server its role.
    Anonymous,
}

/// All that sets one client apart from another.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct ClientKey {
    /// Gives the options, and the hosts too unless `addresses` names others.
    uri: String,
    /// The URI whose credentials to present, if any.
    login_uri: Option<String>,
    replica_set: Option<String>,
    addresses: Vec<String>,
    is_for_refreshes: bool,
}

impl<'a> Login<'a> {
    /// The login that reads `input`'s documents by `route`.
    pub fn for_reading(input: &'a MongoInput, route: &MongoRoute) -> Self {
        let other = if route.is_direct() {
            input.direct_auth.as_ref().or(input.auth.as_ref())
        } else {
            input.auth.as_ref().filter(|_| !input.uri.has_login())
        };
        other.map_or(Self::Own, Self::Of)
    }
}

impl Clients {
    /// The same, with `comment` on every operation, so that `currentOp` shows whose it is.
    pub fn commenting(&self, comment: &str) -> Self {
        Self { comment: Some(comment.into()), ..self.clone() }
    }

    /// The same, but giving up on a request that is not answered within `time_limit`.
    pub fn waiting_at_most(&self, time_limit: Option<Duration>) -> Self {
        Self { time_limit, ..self.clone() }
    }

    /// The same, but with sessions that only refreshes use. Their writes are known by those.
    pub(crate) fn for_refreshes(&self) -> Self {
        Self { is_for_refreshes: true, ..self.clone() }
    }

    /// Clients whose URIs may name only the certificates and keys under `root`.
    pub fn with_certificates_under(root: CertificateRoot) -> Self {
        Self { certificate_root: root, ..Self::default() }
    }

    /// Runs one command, for programs that set a cluster up.
    pub async fn command(&self, uri: &str, command: Document) -> Result<Document> {
        let uri = DatabaseUri::parse(uri).map_err(Failure::settings)?;
        let reply = self.database(&uri).await?.ask(command).await?;
        check_writes(&reply)?;
        Ok(reply)
    }

    /// A connection to the database of `uri`, with its hosts and its login.
    pub async fn database(&self, uri: &DatabaseUri) -> Result<Connection> {
        self.connect(uri, Login::Own, &MongoRoute::Uri).await
    }

    /// What the driver makes of `uri`, for a program that also opens sockets of its own.
    pub async fn anonymous_options(uri: &DatabaseUri) -> Result<ClientOptions> {
        let key = ClientKey::new(uri, Login::Anonymous, &MongoRoute::Uri)?;
        Ok(key.options().await.map_err(|error| DbError::from_driver(&error, uri.hosts()))?)
    }

    /// A connection to the hosts of `input`'s URI, with the login that reads it.
    pub(crate) async fn for_reading(&self, input: &MongoInput) -> Result<Connection> {
        self.for_reading_by(input, &MongoRoute::Uri).await
    }

    /// A connection by `route`, with the login that reads `input` that way.
    pub(crate) async fn for_reading_by(
        &self,
        input: &MongoInput,
        route: &MongoRoute,
    ) -> Result<Connection> {
        self.connect(&input.uri, Login::for_reading(input, route), route).await
    }

    pub(crate) async fn connect(
        &self,
        uri: &DatabaseUri,
        login: Login<'_>,
        route: &MongoRoute,
    ) -> Result<Connection> {
        let is_for_refreshes = self.is_for_refreshes;
        let key = ClientKey { is_for_refreshes, ..ClientKey::new(uri, login, route)? };
        let kept = self.kept().get(&key).cloned();
        let connection = match kept {
            Some(connection) => connection,
            None => self.open_and_keep(uri, key).await?,
        };
        // One client serves every database that has the same hosts and login.
        let connection =
            connection.on(if uri.database.is_empty() { "admin" } else { &uri.database });
        Ok(Connection { comment: self.comment.clone(), time_limit: self.time_limit, ..connection })
    }

    async fn open_and_keep(&self, uri: &DatabaseUri, key: ClientKey) -> Result<Connection> {
        let server =
            if key.addresses.is_empty() { uri.hosts().to_owned() } else { key.addresses.join(",") };
        let explain = |error| DbError::from_driver(&error, &server);
        let mut options = key.options().await.map_err(explain)?;
        uri_options::check_files(&mut options, &self.certificate_root)?;
        // Each read names its own. Left to the client, they would also reach transactions.
        let mut for_client = options.clone();
        for_client.selection_criteria = None;
        for_client.read_concern = None;
        let client = Client::with_options(for_client).map_err(explain)?;
        let connection = Connection::new(&client, &options, server);

        self.kept().insert(key.clone(), connection.clone());
        let clients = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(KEPT_FOR).await;
            clients.kept().remove(&key);
        });
        Ok(connection)
    }

    fn kept(&self) -> MutexGuard<'_, HashMap<ClientKey, Connection>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientKey {
    fn new(uri: &DatabaseUri, login: Login, route: &MongoRoute) -> Result<Self> {
        let uri = uri_options::for_driver(uri)?;
        let login_uri = match login {
            Login::Own => Some(uri.clone()),
            Login::Of(other) => Some(uri_options::for_driver(other)?),
            Login::Anonymous => None,
        };
        let mut key = Self { uri, login_uri, ..Self::default() };
        match route {
            MongoRoute::Uri | MongoRoute::Primary => {}
            MongoRoute::Mongos { address, .. } | MongoRoute::Member { address } => {
                key.addresses.push(address.clone());
            }
            MongoRoute::Shard { replica_set, addresses } => {
                key.replica_set.clone_from(replica_set);
                key.addresses.clone_from(addresses);
            }
        }
        Ok(key)
    }

    async fn options(&self) -> mongodb::error::Result<ClientOptions> {
        let mut options = ClientOptions::parse(&self.uri).await?;
        match &self.login_uri {
            Some(own) if *own == self.uri => {}
            Some(other) => options.credential = credential_of(other).await?,
            None => options.credential = None,
        }
        options.app_name.get_or_insert_with(|| "shardmill".into());
        options.server_selection_timeout.get_or_insert(SELECTION_TIMEOUT);
        options.connect_timeout.get_or_insert(SELECTION_TIMEOUT);
        options.max_pool_size.get_or_insert(MAX_POOL_SIZE);
        if !self.addresses.is_empty() {
            let hosts = self.addresses.iter().map(ServerAddress::parse);
            options.hosts = hosts.collect::<Result<_, _>>()?;
            options.direct_connection = Some(self.replica_set.is_none());
            options.repl_set_name.clone_from(&self.replica_set);
            options.load_balanced = None;
            options.srv_max_hosts = None;
        }
        Ok(options)
    }
}

async fn credential_of(uri: &str) -> mongodb::error::Result<Option<Credential>> {
    let parsed = ClientOptions::parse(uri).await?;
    let Some(mut credential) = parsed.credential else { return Ok(None) };
    credential.source = credential.source.or(parsed.default_database);
    Ok(Some(credential))
}
