//! Tables as inputs and outputs, on one cluster of three nodes that these tests share.

mod access;
mod faults;
mod languages;
mod reading;
mod types;
mod writing;

use std::sync::{
    LazyLock, PoisonError, RwLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures_util::TryStreamExt;
use scylla::{client::session::Session, serialize::row::SerializeRow, value::Row};
use shardmill_common::Failure;
use shardmill_sandbox::{CassandraCluster, CassandraNode, CassandraOptions, sample_tables};

use crate::support::*;

const TOMBSTONE_LIMIT: i32 = 500;

struct SharedNodes {
    launcher: Launcher,
    cluster: CassandraCluster,
    session: Session,
}

/// Without hints, a replica that was down stays behind. The timeouts make faults quicker to try.
static NODES: LazyLock<SharedNodes> = LazyLock::new(|| {
    let launcher = Launcher::new().unwrap();
    let yaml = format!(
        "hinted_handoff_enabled: false\ntombstone_failure_threshold: {TOMBSTONE_LIMIT}\n\
         tombstone_warn_threshold: {TOMBSTONE_LIMIT}\nrange_request_timeout: 5s\n"
    );
    let options = CassandraOptions { yaml, ..CassandraOptions::default() };
    let nodes = [0, 1, 2].map(CassandraNode::on);
    let cluster = block_on(CassandraCluster::start(&launcher, &nodes, &options));
    let session = block_on(cluster.until_whole(&launcher));
    SharedNodes { launcher, cluster, session }
});

/// A test that stops a node has the cluster to itself.
static TURN: RwLock<()> = RwLock::new(());

struct Keyspace {
    name: String,
    _turn: Box<dyn std::any::Any>,
}

impl Keyspace {
    fn new(replicas: usize) -> Self {
        Self::create(replicas, Box::new(TURN.read().unwrap_or_else(PoisonError::into_inner)))
    }

    fn alone(replicas: usize) -> Self {
        Self::create(replicas, Box::new(TURN.write().unwrap_or_else(PoisonError::into_inner)))
    }

    fn create(replicas: usize, turn: Box<dyn std::any::Any>) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let keyspace = Self { name: format!("test{}", NEXT.fetch_add(1, Relaxed)), _turn: turn };
        keyspace.run(&format!(
            "CREATE KEYSPACE $k WITH replication = {{'class': 'NetworkTopologyStrategy', 'dc1': {replicas}}}"
        ));
        keyspace
    }

    /// `$k` stands for the keyspace.
    fn cql(&self, text: &str) -> String {
        text.replace("$k", &self.name)
    }

    /// Statements, with `;` and a line break between them.
    fn run(&self, statements: &str) {
        for statement in self.cql(statements).split(";\n") {
            block_on(sample_tables::run(&NODES.session, statement));
        }
    }

    fn insert(&self, statement: &str, rows: impl IntoIterator<Item = impl SerializeRow>) {
        block_on(sample_tables::insert(&NODES.session, &self.cql(statement), rows));
    }

    /// The table `source`, with `n` from 0. The odd ones are all in one partition.
    fn numbered(&self, rows: i32) -> String {
        self.run("CREATE TABLE $k.source (a text, b int, n int, v int, PRIMARY KEY ((a, b), n))");
        let row = |n| {
            if n % 2 == 1 { ("wide".into(), 0, n, n % 7) } else { (format!("k{n}"), n, n, n % 7) }
        };
        self.insert("INSERT INTO $k.source (a, b, n, v) VALUES (?, ?, ?, ?)", (0..rows).map(row));
        self.uri("source")
    }

    fn uri(&self, table: &str) -> String {
        format!("{}/{}.{table}", NODES.cluster.uri(), self.name)
    }

    fn select(&self, statement: &str) -> Vec<Row> {
        block_on(async {
            let pager = NODES.session.query_iter(self.cql(statement), ()).await;
            let rows = pager.map_err(Failure::data)?.rows_stream().map_err(Failure::data)?;
            rows.try_collect().await.map_err(Failure::data)
        })
    }

    /// Each row as its values with spaces between, sorted.
    fn lines(&self, statement: &str) -> Vec<String> {
        let line = |row: &Row| {
            let cell = |it: &Option<_>| it.as_ref().map_or("null".into(), ToString::to_string);
            row.columns.iter().map(cell).collect::<Vec<_>>().join(" ")
        };
        let mut lines: Vec<_> = self.select(statement).iter().map(line).collect();
        lines.sort();
        lines
    }

    fn count(&self, table: &str) -> usize {
        self.select(&format!("SELECT * FROM $k.{table}")).len()
    }
}

impl Job {
    fn reading(self, place: &str) -> Self {
        self.flag("--input", place)
    }

    fn writing(self, place: &str) -> Self {
        self.flag("--output", place)
    }

    fn filter(self, conditions: &str) -> Self {
        self.set(&format!("cassandra.input.where.clause={conditions}"))
    }
}

fn beside_the_nodes() -> Deployed {
    Deployed::on(&NODES.cluster.hosts.iter().map(String::as_str).collect::<Vec<_>>(), &[])
}

#[test]
fn the_example_counts_the_words_of_the_sandboxs_table() {
    let keyspace = Keyspace::new(1);
    block_on(sample_tables::load(&NODES.session));
    let example = Job::file(repository("examples/cassandra/wordcount.toml"));
    example.set(&format!("cassandra={}", NODES.cluster.uri())).run();

    let mut expected = std::collections::BTreeMap::new();
    for line in keyspace.lines("SELECT x FROM demo.lines") {
        for word in line.trim_matches('\'').split(' ') {
            *expected.entry(word.to_owned()).or_insert(0) += 1;
        }
    }
    let expected: Vec<_> =
        expected.iter().map(|(word, total)| format!("'{word}' {total}")).collect();
    assert_eq!(keyspace.lines("SELECT word, total FROM demo.counts"), expected);
}
