//! Standalones, replica sets and sharded clusters, from the `mongod` and `mongos` on `PATH`.

use bson::{Document, doc};
use futures_util::future::{try_join, try_join_all};
use shardmill_common::{Failure, Result, host::split_address};
use shardmill_mongo::Clients;

use crate::{
    address::{free_address, host},
    launcher::{Launcher, Process},
};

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

    /// Only the first member may become primary, unless a member's options say otherwise.
    fn configuration(&self, members: &[Member], purpose: SetPurpose) -> Document {
        let mut entries = Vec::new();
        for (number, (member, address)) in members.iter().zip(&self.members).enumerate() {
            let priority = i32::from(number == 0);
            let mut entry = doc! {"_id": number as i32, "host": address, "priority": priority};
            entry.extend(member.options.clone());
            entries.push(entry);
        }
        // The election of a new set waits for this timeout.
        let election_timeout_ms = if members.len() > 1 { 4000 } else { 10_000 };
        doc! {
            "_id": &self.name,
            "configsvr": purpose == SetPurpose::Config,
            "members": entries,
            "settings": {"electionTimeoutMillis": election_timeout_ms},
        }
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

/// A mongod or a mongos that is listening.
struct RunningServer {
    address: String,
    process: Process,
}

/// What a replica set is for.
#[derive(Clone, Copy, PartialEq)]
enum SetPurpose {
    Alone,
    Config,
    Shard,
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
        let uri =
            format!("mongodb://{address}/{database}?directConnection=true&{}", self.uri_options);
        self.clients.command(uri.trim_end_matches('&'), command).await
    }

    /// Repeats a `moveChunk` until it succeeds, since a busy shard may abandon a migration.
    pub(crate) async fn migrate(&self, cluster: &Sharded, command: Document) -> Result<()> {
        let mongos = self.launcher.find(&format!("mongos-{}", cluster.hosts()[0]))?;
        mongos.until(|| self.command(&cluster.routers[0], "admin", command.clone())).await?;
        Ok(())
    }

    /// Returns its address.
    pub async fn standalone(&self, name: &str, host: &str) -> Result<String> {
        Ok(self.start_mongod(name, host, &[]).await?.address)
    }

    pub async fn replica_set(&self, name: &str, members: &[Member]) -> Result<ReplicaSet> {
        self.start_set(name, members, SetPurpose::Alone).await
    }

    /// A config server, these shards, and a mongos on each of their hosts. The balancer is off.
    pub async fn sharded(&self, shards: &[Vec<Member>]) -> Result<Sharded> {
        let config_members = [Member { host: "127.0.0.1".into(), options: doc! {} }];
        let config = self.start_set("config", &config_members, SetPurpose::Config);
        let start_shard = async |(number, members): (usize, &Vec<Member>)| {
            self.start_set(&format!("shard{number}"), members, SetPurpose::Shard).await
        };
        let sets = try_join_all(shards.iter().enumerate().map(start_shard));
        let (config, sets) = try_join(config, sets).await?;

        let routers = self.start_routers(&config, shards).await?;
        let router = routers.first().ok_or_else(|| Failure::settings("a cluster needs a shard"))?;
        if shards.iter().flatten().any(|member| member.options.contains_key("arbiterOnly")) {
            // MongoDB adds such a shard only once a default has been chosen.
            let choose = doc! {"setDefaultRWConcern": 1, "defaultWriteConcern": {"w": "majority"}};
            router.process.until(|| self.command(&router.address, "admin", choose.clone())).await?;
        }
        for set in &sets {
            let add = || self.command(&router.address, "admin", doc! {"addShard": set.seed_list()});
            router.process.until(add).await?;
        }
        // With auth on, this needs a user, and there is none yet.
        self.command(&router.address, "admin", doc! {"balancerStop": 1}).await.ok();
        let routers = routers.into_iter().map(|router| router.address).collect();
        Ok(Sharded { config, shards: sets, routers })
    }

    async fn start_routers(
        &self,
        config: &ReplicaSet,
        shards: &[Vec<Member>],
    ) -> Result<Vec<RunningServer>> {
        let mut hosts = Vec::new();
        for member in shards.iter().flatten() {
            if !hosts.contains(&&member.host) {
                hosts.push(&member.host);
            }
        }
        let config = config.seed_list();
        let start = async |host: &String| {
            self.start("mongos", &format!("mongos-{host}"), host, &["--configdb", &config]).await
        };
        try_join_all(hosts.into_iter().map(start)).await
    }

    /// Returns once every member has taken its role.
    async fn start_set(
        &self,
        name: &str,
        members: &[Member],
        purpose: SetPurpose,
    ) -> Result<ReplicaSet> {
        let mut arguments = vec!["--replSet", name, "--oplogSize", "256"];
        match purpose {
            SetPurpose::Alone => {}
            SetPurpose::Config => arguments.push("--configsvr"),
            SetPurpose::Shard => arguments.push("--shardsvr"),
        }
        let start = async |(number, member): (usize, &Member)| {
            self.start_mongod(&format!("{name}-{number}"), &member.host, &arguments).await
        };
        let servers = try_join_all(members.iter().enumerate().map(start)).await?;
        let Some((primary, secondaries)) = servers.split_first() else {
            return Err(Failure::settings("a replica set needs a member"));
        };

        let addresses = servers.iter().map(|server| server.address.clone()).collect();
        let set = ReplicaSet { name: name.into(), members: addresses };
        let initiate = doc! {"replSetInitiate": set.configuration(members, purpose)};
        self.command(&primary.address, "admin", initiate).await?;
        self.until_hello_says("isWritablePrimary", primary).await?;
        for (secondary, member) in secondaries.iter().zip(&members[1..]) {
            let is_arbiter = member.options.contains_key("arbiterOnly");
            let role = if is_arbiter { "arbiterOnly" } else { "secondary" };
            self.until_hello_says(role, secondary).await?;
        }
        Ok(set)
    }

    async fn until_hello_says(&self, role: &str, server: &RunningServer) -> Result<()> {
        let address = &server.address;
        let has_role = async || {
            let hello = self.command(address, "admin", doc! {"hello": 1}).await?;
            match hello.get_bool(role) {
                Ok(true) => Ok(()),
                _ => Err(Failure::unavailable(format!("{address} has not taken its role"))),
            }
        };
        server.process.until(has_role).await
    }

    async fn start_mongod(&self, name: &str, host: &str, flags: &[&str]) -> Result<RunningServer> {
        let data = self.launcher.folder().join(name);
        std::fs::create_dir_all(&data)?;
        let cache = self.cache_gigabytes.to_string();
        let storage = ["--dbpath", &data.to_string_lossy(), "--wiredTigerCacheSizeGB", &cache];
        self.start("mongod", name, host, &[&storage, flags].concat()).await
    }

    async fn start(
        &self,
        program: &str,
        name: &str,
        host: &str,
        flags: &[&str],
    ) -> Result<RunningServer> {
        let address = free_address(host)?;
        let port = split_address(&address).1.unwrap_or_default();
        let mut arguments = vec!["--bind_ip", host, "--port", port, "--nounixsocket"];
        // Diagnostics would take half of an idle server's CPU.
        arguments.extend(["--setParameter", "diagnosticDataCollectionEnabled=false"]);
        arguments.extend(flags);
        arguments.extend(self.arguments.iter().map(String::as_str));
        let process = self.launcher.spawn(name, program, &arguments).map_err(|failure| {
            failure.advise("put MongoDB on PATH, or let make fetch it: see the README")
        })?;
        process.until_listening(&address).await?;
        Ok(RunningServer { address, process })
    }
}
