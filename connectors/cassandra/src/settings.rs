//! The connector's settings, most of them under the names that Cassandra's Hadoop support had.

use scylla::statement::Consistency;
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result, declare_keys,
    settings::{Key, Settings, keys, values},
    text,
};

declare_keys! {
    COLUMNS: "cassandra.input.columnfamily.columns", "names", None,
        "The columns to read, separated by commas. The list may include `ttl(column)` and \
         `writetime(column)`, each followed by `AS name`.";
    FILTER: "cassandra.input.where.clause", "CQL", None,
        "The conditions of a `WHERE` clause. Only the rows that meet them are mapped.";
    SELECT: "cassandra.input.cql", "CQL", None,
        "A whole `SELECT` statement, as an alternative to setting the columns and the `WHERE` \
         clause. It needs no conditions on `token(…)`. Its `LIMIT` applies to the whole input.";
    READ_LEVEL: "cassandra.consistencylevel.read", "level", Some("LOCAL_QUORUM"),
        "The consistency level for reading the input.";
    WRITE_LEVEL: "cassandra.consistencylevel.write", "level", Some("LOCAL_QUORUM"),
        "The consistency level for writing results to the target.";
    PAGE_ROWS: "cassandra.input.page.row.size", "count", Some("5000"),
        "The maximum number of rows to fetch in one page.";
    SPLIT_PARTITIONS: "cassandra.input.split.size", "count", None,
        "The number of partitions to aim for in each split, as an alternative to a size in \
         megabytes.";
    SPLIT_MEGABYTES: "cassandra.input.split.size_mb", "megabytes", None,
        "The size to aim for in each split. It overrides `mongo.input.split_size`.";
    UPDATE: "cassandra.output.cql", "CQL", None,
        "A statement such as `UPDATE table SET a = ?, b = ?`. Each result's value is then an array \
         with one element for each `?`.";
    SKIP_NULLS: "cassandra.output.skip_nulls", "boolean", Some("false"),
        "Leaves a column unchanged when a result gives it null, so that no tombstone is written.";
    USER: "cassandra.username", "text", None,
        "The user to connect as, if the URI has no credentials.";
    PASSWORD: "cassandra.password", "text", None,
        "The password for `cassandra.username`.";
    INPUT_USER: "cassandra.input.keyspace.username", "text", None,
        "The user for the input only. It overrides `cassandra.username`.";
    INPUT_PASSWORD: "cassandra.input.keyspace.passwd", "text", None,
        "The password for the input's user.";
    OUTPUT_USER: "cassandra.output.keyspace.username", "text", None,
        "The user for the output only. It overrides `cassandra.username`.";
    OUTPUT_PASSWORD: "cassandra.output.keyspace.passwd", "text", None,
        "The password for the output's user.";
    INPUT_HOSTS: "cassandra.input.thrift.address", "hosts", None,
        "The nodes to read from, for a job that names its input keyspace and table in settings \
         instead of a URI.";
    INPUT_PORT: "cassandra.input.native.port", "port", None,
        "The port of the input's nodes, if the hosts are given without a port. The default is \
         9042.";
    INPUT_KEYSPACE: "cassandra.input.keyspace", "name", None,
        "The keyspace to read, if no URI names it.";
    INPUT_TABLE: "cassandra.input.columnfamily", "name", None,
        "The table to read, if no URI names it.";
    OUTPUT_HOSTS: "cassandra.output.thrift.address", "hosts", None,
        "The nodes to write to, for a job that names its output keyspace and table in settings \
         instead of a URI.";
    OUTPUT_PORT: "cassandra.output.native.port", "port", None,
        "The port of the output's nodes, if the hosts are given without a port. The default is \
         9042.";
    OUTPUT_KEYSPACE: "cassandra.output.keyspace", "name", None,
        "The keyspace to write to, if no URI names it.";
    OUTPUT_TABLE: "mapreduce.output.basename", "name", None,
        "The table to write to, if no URI names it.";
    INPUT_PARTITIONER: "cassandra.input.partitioner.class", "class", None,
        "The input's partitioner. Only `Murmur3Partitioner` is accepted.";
    OUTPUT_PARTITIONER: "cassandra.output.partitioner.class", "class", None,
        "The output's partitioner. Only `Murmur3Partitioner` is accepted.";
}

pub const ACCESS: &[Key] = &[
    USER,
    PASSWORD,
    INPUT_USER,
    INPUT_PASSWORD,
    INPUT_PORT,
    OUTPUT_USER,
    OUTPUT_PASSWORD,
    OUTPUT_PORT,
];

/// Keys whose names start so tuned Thrift or the Java driver, and change no result.
const IGNORED: [&str; 7] = [
    "cassandra.input.widerows",
    "cassandra.input.thrift.",
    "cassandra.input.native.",
    "cassandra.output.thrift.",
    "cassandra.output.compression.",
    "cassandra.range.batch.size",
    "cassandra.thrift.",
];

/// To ignore a key whose name starts so would read other rows, or send a login in the clear.
const REFUSED: [(&str, &str); 4] = [
    (
        "cassandra.input.predicate",
        "it is Thrift; list the columns in cassandra.input.columnfamily.columns",
    ),
    (
        "cassandra.input.keyRange",
        "it is Thrift; put the conditions in cassandra.input.where.clause",
    ),
    (
        "cassandra.input.native.ssl.",
        "Java's key stores are not read; put tls=true&tlsCAFile=… in the URI",
    ),
    ("cassandra.input.native.auth.", "only a user name and a password can be the login"),
];

/// The keys that say where the input is, or those for the output.
pub struct TableKeys {
    pub uri: Key,
    /// Each is another way to name the place.
    pub others: &'static [Key],
    pub hosts: Key,
    pub port: Key,
    pub keyspace: Key,
    pub table: Key,
    pub user: Key,
    pub password: Key,
    pub partitioner: Key,
}

pub const INPUT_KEYS: TableKeys = TableKeys {
    uri: keys::INPUT,
    others: &[keys::MULTI_INPUT, keys::INPUT_DIR],
    hosts: INPUT_HOSTS,
    port: INPUT_PORT,
    keyspace: INPUT_KEYSPACE,
    table: INPUT_TABLE,
    user: INPUT_USER,
    password: INPUT_PASSWORD,
    partitioner: INPUT_PARTITIONER,
};

pub const OUTPUT_KEYS: TableKeys = TableKeys {
    uri: keys::OUTPUT,
    others: &[keys::OUTPUT_DIR],
    hosts: OUTPUT_HOSTS,
    port: OUTPUT_PORT,
    keyspace: OUTPUT_KEYSPACE,
    table: OUTPUT_TABLE,
    user: OUTPUT_USER,
    password: OUTPUT_PASSWORD,
    partitioner: OUTPUT_PARTITIONER,
};

/// A misspelt filter would read everything, so a name that looks like one of ours must be one.
pub fn refuse_unknown(settings: &Settings) -> Result<()> {
    for (name, value) in settings.iter() {
        let is_ours = name.to_lowercase().starts_with("cassandra.");
        if !is_ours || value.trim().is_empty() || ALL.iter().any(|key| key.name == name) {
            continue;
        }
        let name = text::without_login(name);
        if let Some((_, advice)) = REFUSED.iter().find(|(start, _)| name.starts_with(start)) {
            return Err(Failure::settings(format!("{name} cannot be used: {advice}")));
        }
        if !IGNORED.iter().any(|start| name.starts_with(start)) {
            let (_, nearest) =
                text::nearest(&name, ALL.iter().map(|it| it.name)).unwrap_or_default();
            return Err(Failure::settings(format!(
                "unknown setting {name}; did you mean {nearest}?"
            )));
        }
    }
    Ok(())
}

/// A consistency level.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ReplicaLevel {
    One,
    Two,
    Three,
    Quorum,
    All,
    LocalOne,
    LocalQuorum,
    EachQuorum,
}

impl ReplicaLevel {
    const WORDS: [(&str, Self); 8] = [
        ("ONE", Self::One),
        ("TWO", Self::Two),
        ("THREE", Self::Three),
        ("QUORUM", Self::Quorum),
        ("ALL", Self::All),
        ("LOCAL_ONE", Self::LocalOne),
        ("LOCAL_QUORUM", Self::LocalQuorum),
        ("EACH_QUORUM", Self::EachQuorum),
    ];

    pub fn parse(text: &str) -> Result<Self, String> {
        values::one_of(text, &Self::WORDS)
    }

    pub fn word(self) -> &'static str {
        Self::WORDS.iter().find(|(_, level)| *level == self).map_or("", |(word, _)| word)
    }

    pub fn is_local(self) -> bool {
        matches!(self, Self::LocalOne | Self::LocalQuorum)
    }

    /// How many must answer at the least, of `local` in the data centre and `all` in the cluster.
    pub fn replicas(self, local: usize, all: usize) -> usize {
        match self {
            Self::One | Self::LocalOne => 1,
            Self::Two => 2,
            Self::Three => 3,
            Self::LocalQuorum => local / 2 + 1,
            Self::Quorum | Self::EachQuorum => all / 2 + 1,
            Self::All => all,
        }
    }
}

impl From<ReplicaLevel> for Consistency {
    fn from(level: ReplicaLevel) -> Self {
        match level {
            ReplicaLevel::One => Self::One,
            ReplicaLevel::Two => Self::Two,
            ReplicaLevel::Three => Self::Three,
            ReplicaLevel::Quorum => Self::Quorum,
            ReplicaLevel::All => Self::All,
            ReplicaLevel::LocalOne => Self::LocalOne,
            ReplicaLevel::LocalQuorum => Self::LocalQuorum,
            ReplicaLevel::EachQuorum => Self::EachQuorum,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_holds_this_table() {
        let table = shardmill_common::settings::keys::markdown_rows(super::ALL);
        assert!(
            include_str!("../../../docs/cassandra.md").contains(&table),
            "put this in docs/cassandra.md:\n{table}"
        );
    }
}
