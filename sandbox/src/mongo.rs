//! Standalones, replica sets and sharded clusters, from the `mongod` and `mongos` on `PATH`.

use bson::{Document, doc};
use futures_util::future::{try_join, try_join_all};
use shardmill_common::{Failure, Result, host::split_address};
use shardmill_connectors::mongo::Clients;

use crate::{Launcher, Process, free_address, host};

/// Starts servers that share some options.
pub struct Servers<'a> {
    pub launcher: &'a Launcher,
    /// Given to every mongod and mongos.
    pub arguments: Vec<String>,
    /// What a client needs in its URI to match `arguments`, such as `tls=true`.
    pub uri_options: String,
    pub cache_gigabytes: f64,
    clients: Clients,
}

/// One member of a replica set. The first of a set is its primary.
#[derive(Clone)]
pub struct Member {
    pub host: String,
    /// Added to its entry in the set's configuration.
    pub options: Document,
}

impl Member {
    pub fn on(host_number: usize) -> Self {
        Self { host: host(host_number), options: doc! {} }
    }
}

pub struct ReplicaSet {
    pub name: String,
    pub members: Vec<String>,
}

impl ReplicaSet {
    fn seed_list(&self) -> String {
        format!("{}/{}", self.name, self.members.join(","))
    }
}

pub struct Sharded {
    pub config: ReplicaSet,
    pub shards: Vec<ReplicaSet>,
    /// One on each host that has a shard member, in the order that hosts first appear.
    pub routers: Vec<String>,
}

impl Sharded {
    pub fn hosts(&self) -> Vec<&str> {
        self.routers.iter().map(|router| split_address(router).0).collect()
    }
}

impl<'a> Servers<'a> {
    pub fn new(launcher: &'a Launcher) -> Self {
        Self {
            launcher,
            arguments: Vec::new(),
            uri_options: String::new(),
            cache_gigabytes: 0.5,
            clients: Clients::default(),
        }
    }

    /// Runs a command on one server.
    pub async fn command(
        &self,
        address: &str,
        database: &str,
        command: Document,
    ) -> Result<Document> {
        let options = format!("directConnection=true&{}", self.uri_options);
        self.clients
            .command(
                &format!("mongodb://{address}/{database}?{}", options.trim_end_matches('&')),
                command,
            )
            .await
    }

    pub async fn standalone(&self, name: &str, host: &str) -> Result<String> {
        Ok(self.mongod(name, host, &[]).await?.0)
    }

    pub async fn replica_set(&self, name: &str, members: &[Member]) -> Result<ReplicaSet> {
        self.replica_set_as(name, members, None).await
    }

    /// A config server, these shards, and a mongos on each of their hosts. The balancer is off.
    pub async fn sharded(&self, shards: &[Vec<Member>]) -> Result<Sharded> {
        let on_this_machine = [Member { host: "127.0.0.1".into(), options: doc! {} }];
        let config = self.replica_set_as("config", &on_this_machine, Some("--configsvr"));
        let shard = async |(number, members): (usize, &Vec<Member>)| {
            self.replica_set_as(&format!("shard{number}"), members, Some("--shardsvr")).await
        };
        let (config, sets) =
            try_join(config, try_join_all(shards.iter().enumerate().map(shard))).await?;

        let mut seen = std::collections::HashSet::new();
        let hosts =
            shards.iter().flatten().map(|member| &member.host).filter(|host| seen.insert(*host));
        let arguments = ["--configdb".to_owned(), config.seed_list()];
        let router = async |host: &String| {
            self.start("mongos", &format!("mongos-{host}"), host, &arguments).await
        };
        let routers = try_join_all(hosts.map(router)).await?;
        let (first, process) =
            routers.first().ok_or_else(|| Failure::settings("a cluster needs a shard"))?;
        for set in &sets {
            process
                .until(|| self.command(first, "admin", doc! {"addShard": set.seed_list()}))
                .await?;
        }
        // With auth on, this needs a user, and there is none yet.
        self.command(first, "admin", doc! {"balancerStop": 1}).await.ok();
        Ok(Sharded {
            config,
            shards: sets,
            routers: routers.into_iter().map(|(address, _)| address).collect(),
        })
    }

    async fn replica_set_as(
        &self,
        name: &str,
        members: &[Member],
        role: Option<&str>,
    ) -> Result<ReplicaSet> {
        let arguments: Vec<_> =
            ["--replSet", name, "--oplogSize", "256"].into_iter().chain(role).collect();
        let start = async |(number, member): (usize, &Member)| {
            self.mongod(&format!("{name}-{number}"), &member.host, &arguments).await
        };
        let started = try_join_all(members.iter().enumerate().map(start)).await?;
        let entry = |(number, (member, (address, _))): (usize, (&Member, &(String, Process)))| {
            let mut entry =
                doc! {"_id": number as i32, "host": address, "priority": i32::from(number == 0)};
            entry.extend(member.options.clone());
            entry
        };
        let entries: Vec<_> = members.iter().zip(&started).enumerate().map(entry).collect();
        let (primary, _) =
            started.first().ok_or_else(|| Failure::settings("a replica set needs a member"))?;
        // The election of a new set waits for this timeout.
        let settings =
            doc! {"electionTimeoutMillis": if members.len() > 1 { 4000 } else { 10_000 }};
        let config = doc! {"_id": name, "configsvr": role == Some("--configsvr"), "members": entries, "settings": settings};
        self.command(primary, "admin", doc! {"replSetInitiate": config}).await?;
        for (address, process) in &started {
            let role = if address == primary { "isWritablePrimary" } else { "secondary" };
            let has_role = async || match self
                .command(address, "admin", doc! {"hello": 1})
                .await?
                .get_bool(role)
            {
                Ok(true) => Ok(()),
                _ => Err(Failure::unavailable(format!("{address} has not taken its role"))),
            };
            process.until(has_role).await?;
        }
        Ok(ReplicaSet {
            name: name.into(),
            members: started.into_iter().map(|(address, _)| address).collect(),
        })
    }

    async fn mongod(
        &self,
        name: &str,
        host: &str,
        arguments: &[&str],
    ) -> Result<(String, Process)> {
        let data = self.launcher.folder().join(name);
        std::fs::create_dir_all(&data)?;
        let (data, cache) = (data.to_string_lossy(), self.cache_gigabytes.to_string());
        let own = ["--dbpath", &data, "--wiredTigerCacheSizeGB", &cache];
        self.start(
            "mongod",
            name,
            host,
            &own.iter().chain(arguments).map(ToString::to_string).collect::<Vec<_>>(),
        )
        .await
    }

    async fn start(
        &self,
        program: &str,
        name: &str,
        host: &str,
        arguments: &[String],
    ) -> Result<(String, Process)> {
        let address = free_address(host)?;
        let port = split_address(&address).1.unwrap_or_default();
        // Diagnostics would take half of an idle server's CPU.
        let common = [
            "--bind_ip",
            host,
            "--port",
            port,
            "--nounixsocket",
            "--setParameter",
            "diagnosticDataCollectionEnabled=false",
        ];
        let arguments: Vec<_> = common
            .into_iter()
            .chain(arguments.iter().chain(&self.arguments).map(String::as_str))
            .collect();
        let process = self.launcher.spawn(name, program, &arguments);
        let process = process.map_err(|failure| {
            failure.advise("put MongoDB on PATH, or let make fetch it: see the README")
        })?;
        process.until_listening(&address).await?;
        Ok((address, process))
    }
}
