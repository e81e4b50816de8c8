//! Opens driver clients, and keeps them for a while so that a task need not connect again.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bson::Document;
use mongodb::{
    Client,
    options::{ClientOptions, ConnectionString, ServerAddress},
};
use shardmill_common::{Failure, Result, job::MongoInput, plan::Route, uri::MongoUri};

use super::{
    connection::{Connection, write_errors},
    error::DbError,
};

/// The driver's own 30 seconds are too long to wait for news of a mistyped address.
const SELECTION_TIMEOUT: Duration = Duration::from_secs(5);
/// After this a client, and the password in it, lasts only while a task is using it.
const KEPT_FOR: Duration = Duration::from_secs(300);

#[derive(Clone, Default)]
pub struct Clients {
    kept: Arc<Mutex<HashMap<String, Connection>>>,
    comment: Option<String>,
}

/// Whose credentials a connection presents.
#[derive(Clone, Copy)]
pub enum Login<'a> {
    /// Those of the URI being connected to.
    Own,
    Of(&'a MongoUri),
    /// None, which is enough to ask a server its role.
    Anonymous,
}

impl<'a> Login<'a> {
    /// The login that reads `input`'s documents by `route`.
    pub fn for_reading(input: &'a MongoInput, route: &Route) -> Self {
        let other = match route {
            Route::Shard { .. } => input.direct_auth.as_ref().or(input.auth.as_ref()),
            _ => input.auth.as_ref().filter(|_| !input.uri.has_login()),
        };
        other.map_or(Self::Own, Self::Of)
    }
}

impl Clients {
    pub(crate) fn commenting(&self, comment: &str) -> Self {
        Self { kept: self.kept.clone(), comment: Some(comment.into()) }
    }

    /// Runs one command, for programs that set a cluster up.
    pub async fn command(&self, uri: &str, command: Document) -> Result<Document> {
        let uri = MongoUri::parse(uri).map_err(Failure::settings)?;
        let reply = self.database(&uri).await?.ask(command).await?;
        write_errors(&reply).next().map_or(Ok(()), |(_, error)| Err(error))?;
        Ok(reply)
    }

    /// A connection to the database of `uri`, with its hosts and its login.
    pub async fn database(&self, uri: &MongoUri) -> Result<Connection> {
        self.connect(uri, Login::Own, &Route::Uri).await
    }

    /// A connection to the hosts of `input`'s URI, with the login that reads it.
    pub(super) async fn for_reading(&self, input: &MongoInput) -> Result<Connection> {
        self.connect(&input.uri, Login::for_reading(input, &Route::Uri), &Route::Uri).await
    }

    pub(super) async fn connect(
        &self,
        uri: &MongoUri,
        login: Login<'_>,
        route: &Route,
    ) -> Result<Connection> {
        let (replica_set, addresses) = match route {
            Route::Uri | Route::Primary => (None, &[][..]),
            Route::Router { address, .. } | Route::Member { address } => {
                (None, std::slice::from_ref(address))
            }
            Route::Shard { replica_set, addresses } => (replica_set.as_deref(), &addresses[..]),
        };
        let credentials = match login {
            Login::Own => Some(uri.for_driver()),
            Login::Of(other) => Some(other.for_driver()),
            Login::Anonymous => None,
        };
        let key = format!("{:?}", (uri.for_driver(), &credentials, replica_set, addresses));
        if let Some(open) = self.kept().get(&key) {
            return Ok(Connection { comment: self.comment.clone(), ..open.clone() });
        }

        let server =
            if addresses.is_empty() { uri.hosts().to_owned() } else { addresses.join(",") };
        let client = open(uri, credentials, replica_set, addresses).await;
        let (client, options) = client.map_err(|error| DbError::from_driver(&error, &server))?;
        let connection = Connection::new(&client, &options, &uri.database, server);
        self.kept().insert(key.clone(), connection.clone());
        let clients = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(KEPT_FOR).await;
            clients.kept().remove(&key);
        });
        Ok(Connection { comment: self.comment.clone(), ..connection })
    }

    fn kept(&self) -> MutexGuard<'_, HashMap<String, Connection>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A client with the options of `uri`, and its hosts too unless `addresses` names others.
async fn open(
    uri: &MongoUri,
    credentials: Option<String>,
    replica_set: Option<&str>,
    addresses: &[String],
) -> mongodb::error::Result<(Client, ClientOptions)> {
    let mut options = ClientOptions::parse(uri.for_driver()).await?;
    options.credential = match credentials {
        Some(own) if own == uri.for_driver() => options.credential,
        Some(other) => {
            let other = ConnectionString::parse(other)?;
            other.credential.map(|mut credential| {
                credential.source = credential.source.or(other.default_database);
                credential
            })
        }
        None => None,
    };
    options.app_name.get_or_insert_with(|| "shardmill".into());
    options.server_selection_timeout.get_or_insert(SELECTION_TIMEOUT);
    options.connect_timeout.get_or_insert(SELECTION_TIMEOUT);
    // The pool is shared by all of a worker's slots, whose number already bounds it.
    options.max_pool_size.get_or_insert(256);
    if !addresses.is_empty() {
        options.hosts = addresses.iter().map(ServerAddress::parse).collect::<Result<_, _>>()?;
        options.direct_connection = Some(replica_set.is_none());
        options.repl_set_name = replica_set.map(Into::into);
        (options.load_balanced, options.srv_max_hosts) = (None, None);
    }
    Ok((Client::with_options(options.clone())?, options))
}
