//! The servers that tests share, and a database of its own for each test.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use bson::{Bson, Document, doc};
use mongodb::sync::{Client, Database};
use shardmill_sandbox::{Launcher, Member, Servers, Sharded, host};

use super::{block_on, eventually, number};

/// Never dropped: its servers end with the test process.
static SHARED: LazyLock<Launcher> = LazyLock::new(|| Launcher::new().unwrap());

pub fn servers(launcher: &Launcher) -> Servers<'_> {
    let mut servers = Servers::new(launcher);
    servers.arguments = ["--setParameter", "enableTestCommands=1"].map(Into::into).into();
    servers
}

/// Two shards, each with a mongos on its host.
pub static CLUSTER: LazyLock<Sharded> = LazyLock::new(|| {
    block_on(servers(&SHARED).sharded(&[vec![Member::on(0)], vec![Member::on(1)]]))
});
static STANDALONE: LazyLock<String> =
    LazyLock::new(|| block_on(servers(&SHARED).standalone("standalone", &host(0))));
static REPLICA_SET: LazyLock<String> = LazyLock::new(|| {
    block_on(servers(&SHARED).replica_set("set", &[Member::on(0)])).members.remove(0)
});

pub fn connect_directly(address: &str) -> Client {
    Client::with_uri_str(format!("mongodb://{address}/?directConnection=true")).unwrap()
}

/// A set whose members may each become its primary.
pub fn electable(hosts: [usize; 2]) -> Vec<Member> {
    hosts.map(|host| Member { options: doc! {"priority": 1}, ..Member::on(host) }).into()
}

/// Makes a secondary of `members` the primary, and returns the old primary.
pub fn change_primary(members: &[String]) -> Client {
    let ask = |member: &Client, command| member.database("admin").run_command(command).run().ok();
    let is_primary = |member: &Client| {
        ask(member, doc! {"hello": 1}).is_some_and(|it| it.get_bool("isWritablePrimary").unwrap())
    };
    let members: Vec<_> = members.iter().map(|member| connect_directly(member)).collect();
    let old = eventually("a primary", || members.iter().position(is_primary));
    let new = &members[(old + 1) % members.len()];
    eventually("an election", || ask(new, doc! {"replSetStepUp": 1}));
    eventually("the new primary", || (is_primary(new) && !is_primary(&members[old])).then_some(()));
    members[old].clone()
}

/// For what a cluster can do only one of at a time: a migration, or a fail point.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Db {
    pub handle: Database,
    pub client: Client,
    /// `mongodb://hosts`.
    pub server: String,
    /// `?options`, or nothing.
    pub options: String,
}

impl Db {
    pub fn at(server: &str, options: &str) -> Self {
        let server = format!("mongodb://{server}");
        let options = if options.is_empty() { String::new() } else { format!("?{options}") };
        let client = Client::with_uri_str(format!("{server}/{options}")).unwrap();
        let db = Self {
            handle: client.database(&format!("test_{:08x}", fastrand::u32(..))),
            client,
            server,
            options,
        };
        if db.admin(doc! {"hello": 1}).contains_key("msg") {
            db.admin(doc! {"enableSharding": db.handle.name(), "primaryShard": "shard0"});
        }
        db
    }

    pub fn sharded() -> Self {
        Self::at(&CLUSTER.routers[0], "")
    }

    pub fn standalone() -> Self {
        Self::at(&STANDALONE, "")
    }

    pub fn replica_set() -> Self {
        Self::at(&REPLICA_SET, "replicaSet=set")
    }

    pub fn on_every_deployment() -> [Self; 3] {
        [Self::standalone(), Self::replica_set(), Self::sharded()]
    }

    pub fn uri(&self) -> String {
        format!("{}/{}{}", self.server, self.handle.name(), self.options)
    }

    /// The major and the minor number.
    pub fn release(&self) -> [i32; 2] {
        let build = self.admin(doc! {"buildInfo": 1});
        [0, 1].map(|at| build.get_array("versionArray").unwrap()[at].as_i32().unwrap())
    }

    pub fn is_at_least(&self, major: i32) -> bool {
        self.release()[0] >= major
    }

    /// Where the server's releases differ, our JavaScript follows 8.0.
    pub fn is_oracle_for(&self, code: &str) -> bool {
        let parses_otherwise = code.contains("Date.parse(spelt") && self.release() != [8, 0];
        let prints_otherwise = code.contains("tojson") && self.release() > [8, 0];
        !parses_otherwise && !prints_otherwise
    }

    #[track_caller]
    pub fn run(&self, command: Document) -> Document {
        self.handle.run_command(command).run().unwrap()
    }

    #[track_caller]
    pub fn admin(&self, command: Document) -> Document {
        self.client.database("admin").run_command(command).run().unwrap()
    }

    pub fn collection(&self, name: &str) -> Collection<'_> {
        Collection { db: self, handle: self.handle.collection(name) }
    }

    pub fn create(&self, name: &str, options: Document) -> Collection<'_> {
        self.run(doc! {"create": name}.into_iter().chain(options).collect());
        self.collection(name)
    }

    /// Every collection but the journal, which may stay if it is empty.
    pub fn names(&self) -> Vec<String> {
        let mut names = self.handle.list_collection_names().run().unwrap();
        names
            .retain(|name| name != "shardmill.journal" || self.collection(name).count(doc! {}) > 0);
        names.sort();
        names
    }

    pub fn has_staging(&self) -> bool {
        self.names().iter().any(|name| name.starts_with("shardmill.staging"))
    }

    /// Runs `work` while the next `times` matching commands on each of `servers` meet the fault in
    /// `data`.
    pub fn failing<T>(
        &self,
        servers: &[String],
        times: i32,
        data: Document,
        work: impl FnOnce() -> T,
    ) -> T {
        let _turn = take_turn();
        let configure = |mode: Bson| {
            let command = doc! {"configureFailPoint": "failCommand", "mode": mode, "data": &data};
            let reply = |server: &String| {
                connect_directly(server)
                    .database("admin")
                    .run_command(command.clone())
                    .run()
                    .unwrap()
            };
            servers.iter().map(|server| number(&reply(server)["count"])).sum::<f64>()
        };
        let before = configure(doc! {"times": times}.into());
        let result = work();
        assert!(configure("off".into()) > before, "the fault was never reached");
        result
    }

    /// Runs `work`, and returns for each of `members` how many documents of this database it
    /// examined meanwhile.
    pub fn examined<T>(&self, members: &[String], work: impl FnOnce() -> T) -> (T, Vec<u64>) {
        let databases: Vec<_> = members
            .iter()
            .map(|member| connect_directly(member).database(self.handle.name()))
            .collect();
        let since = bson::DateTime::now();
        let profile = |level: i32| {
            for db in databases.iter() {
                db.run_command(doc! {"profile": level}).run().unwrap();
            }
        };
        profile(2);
        let result = work();
        profile(0);
        let examined = |db: &Database| {
            let filter = doc! {"ts": {"$gte": since}, "ns": {"$not": {"$regex": "shardmill|system"}}, "docsExamined": {"$gt": 0}};
            let entries = db.collection::<Document>("system.profile").find(filter).run().unwrap();
            entries.map(|entry| number(&entry.unwrap()["docsExamined"]) as u64).sum()
        };
        (result, databases.iter().map(examined).collect())
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        self.handle.drop().run().ok();
    }
}

pub struct Collection<'a> {
    pub db: &'a Db,
    pub handle: mongodb::sync::Collection<Document>,
}

impl Collection<'_> {
    pub fn namespace(&self) -> String {
        self.handle.namespace().to_string()
    }

    pub fn uri(&self) -> String {
        format!("{}/{}{}", self.db.server, self.namespace(), self.db.options)
    }

    /// Shards it, cuts it at `cuts`, and moves every second chunk to the second shard.
    pub fn shard(self, key: Document, cuts: &[Document]) -> Self {
        self.db.admin(doc! {"shardCollection": self.namespace(), "key": key, "collation": {"locale": "simple"}});
        for cut in cuts.iter() {
            self.db.admin(doc! {"split": self.namespace(), "middle": cut});
        }
        for cut in cuts.iter().step_by(2) {
            self.move_chunk(cut, "shard1", true);
        }
        self
    }

    /// Moves the chunk that starts at `min`. Unless it is cleaned up, the donor keeps its copy as
    /// orphans.
    pub fn move_chunk(&self, min: &Document, to: &str, clean_up: bool) {
        let chunk = self
            .chunks()
            .into_iter()
            .find(|chunk| chunk.get_document("min").ok() == Some(min))
            .expect("that chunk");
        let _turn = take_turn();
        let migrate = doc! {
            "moveChunk": self.namespace(),
            "bounds": [min, &chunk["max"]],
            "to": to,
            "_waitForDelete": clean_up,
        };
        // A job of another test may be migrating too, and a busy shard may abandon a migration.
        let admin = self.db.client.database("admin");
        eventually("a migration", || {
            admin.run_command(migrate.clone()).run().inspect_err(|error| eprintln!("{error}")).ok()
        });
    }

    /// Its entry in `config.collections`.
    pub fn sharding(&self) -> Document {
        let collections = self.db.client.database("config").collection("collections");
        collections
            .find_one(doc! {"_id": self.namespace()})
            .run()
            .unwrap()
            .expect("a sharded collection")
    }

    pub fn chunks(&self) -> Vec<Document> {
        let chunks = self.db.client.database("config").collection("chunks");
        chunks
            .find(doc! {"uuid": &self.sharding()["uuid"]})
            .sort(doc! {"min": 1})
            .run()
            .unwrap()
            .map(Result::unwrap)
            .collect()
    }

    pub fn index(self, mut specification: Document) -> Self {
        specification
            .entry("name")
            .or_insert_with(|| format!("index_{}", fastrand::u16(..)).into());
        self.db.run(doc! {"createIndexes": self.handle.name(), "indexes": [specification]});
        self
    }

    pub fn insert(self, documents: impl IntoIterator<Item = Document>) -> Self {
        self.handle.insert_many(documents).ordered(false).run().unwrap();
        self
    }

    /// Inserts the documents, numbered in `n`, and padded so that a few thousand make several
    /// splits.
    pub fn fill(self, documents: impl IntoIterator<Item = Document>) -> Self {
        let pad = ".".repeat(200);
        self.insert(
            documents.into_iter().zip(0..).map(|(document, n)| {
                document.into_iter().chain(doc! {"n": n, "pad": &pad}).collect()
            }),
        )
    }

    /// `count` documents whose `_id` is their `n`.
    pub fn numbered(self, count: i32) -> Self {
        self.fill((0..count).map(|n| doc! {"_id": n}))
    }

    /// The same, half on each shard.
    pub fn in_halves(self, count: i32) -> Self {
        self.shard(doc! {"_id": 1}, &[doc! {"_id": count / 2}]).numbered(count)
    }

    /// A target that holds 0 for each of `count` keys.
    pub fn zeros(self, count: i32) -> Self {
        self.insert((0..count).map(|n| doc! {"_id": n, "value": 0}))
    }

    /// Waits until a job has begun to publish over [`Self::zeros`].
    pub fn await_publishing(&self) {
        eventually("publishing to begin", || (self.count(doc! {"value": 1}) > 0).then_some(()));
    }

    pub fn sentences(self) -> Self {
        self.insert(["mill and stone", "stone and wheel", "stone"].map(|x| doc! {"x": x}))
    }

    pub fn rows(&self) -> Vec<Document> {
        self.find(doc! {})
    }

    pub fn find(&self, filter: Document) -> Vec<Document> {
        self.handle.find(filter).run().unwrap().map(Result::unwrap).collect()
    }

    pub fn count(&self, filter: Document) -> u64 {
        self.handle.count_documents(filter).run().unwrap()
    }

    /// The `n` of the documents that one plain cursor returns.
    pub fn numbers(&self, filter: Document) -> Vec<i32> {
        self.find(filter).iter().map(|row| number(&row["n"]) as i32).collect()
    }
}

pub const WORDS: &str = "for (const word of this.x.split(' ')) emit(word, 1);";
/// What [`WORDS`] makes of [`Collection::sentences`].
pub const WORD_COUNTS: [(&str, i32); 4] = [("mill", 1), ("and", 2), ("stone", 3), ("wheel", 1)];

/// One value of every kind that may be a key, none equal to another or to a whole number below
/// 2^53.
pub fn odd_keys() -> Vec<Bson> {
    let uuid = bson::Binary::from_uuid(bson::Uuid::from_bytes([7; 16]));
    let decimal: bson::Decimal128 = "0.1".parse().unwrap();
    let stamp = bson::Timestamp { time: 1, increment: 2 };
    let list = bson::bson!([-7, (1_i64 << 53) + 1, 2.5, f64::NAN, decimal, bson::DateTime::from_millis(1), uuid, true, {"a": 1}, null, stamp]);
    [list.as_array().unwrap(), &[Bson::MinKey, Bson::MaxKey][..]].concat()
}
