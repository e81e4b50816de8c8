//! A table's columns.

use serde::{Deserialize, Serialize};
use shardmill_common::{Failure, Result, text};

use crate::{cluster::ClusterSession, cql::TableName};

#[derive(Clone, Serialize, Deserialize)]
pub struct TableSchema {
    pub table: TableName,
    /// In the order of `SELECT *`: by role, the key's by position, and the others by name.
    pub columns: Vec<TableColumn>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TableColumn {
    pub name: String,
    pub role: ColumnRole,
    /// As `CREATE TABLE` has it.
    pub type_name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ColumnRole {
    Partition,
    Clustering,
    Static,
    Regular,
}

impl ColumnRole {
    pub fn is_key(self) -> bool {
        self <= Self::Clustering
    }

    /// It is stored.
    pub fn word(self) -> &'static str {
        match self {
            Self::Partition => "partition",
            Self::Clustering => "clustering",
            Self::Static => "static",
            Self::Regular => "regular",
        }
    }
}

impl TableSchema {
    pub async fn load(cluster: &ClusterSession, table: &TableName) -> Result<Self> {
        let cql = "SELECT kind, position, column_name, type FROM system_schema.columns \
                   WHERE keyspace_name = ? AND table_name = ?";
        let rows: Vec<(String, i32, String, String)> =
            cluster.rows(cql, (&table.keyspace, &table.name)).await?;
        let mut columns = Vec::new();
        for (kind, position, name, type_name) in rows {
            let role = match kind.as_str() {
                "partition_key" => ColumnRole::Partition,
                "clustering" => ColumnRole::Clustering,
                "static" => ColumnRole::Static,
                _ => ColumnRole::Regular,
            };
            // A table with compact storage has one such column, which CQL does not show.
            if type_name != "empty" {
                columns.push((position, TableColumn { name, role, type_name }));
            }
        }
        if columns.is_empty() {
            return Err(why_missing(cluster, table).await?);
        }
        columns.sort_by_key(|(position, column)| (column.role, *position));
        let columns = columns.into_iter().map(|(_, column)| column).collect();
        Ok(Self { table: table.clone(), columns })
    }

    /// CQL stores a name that was not quoted in lower case, so that is tried too.
    pub fn position(&self, name: &str) -> Option<usize> {
        let find = |name: &str| self.columns.iter().position(|column| column.name == name);
        find(name).or_else(|| find(&name.to_lowercase()))
    }

    pub fn require(&self, name: &str) -> Result<usize, String> {
        self.position(name).ok_or_else(|| {
            let names = self.columns.iter().map(|column| column.name.as_str());
            let name = text::shortened(name, 100);
            format!("{} has no column {name:?}{}", self.table, suggestion(&name, names))
        })
    }

    pub fn names(&self, is_wanted: impl Fn(ColumnRole) -> bool) -> impl Iterator<Item = &str> {
        self.columns.iter().filter(move |it| is_wanted(it.role)).map(|it| it.name.as_str())
    }
}

async fn why_missing(cluster: &ClusterSession, table: &TableName) -> Result<Failure> {
    let keyspaces: Vec<(String,)> =
        cluster.rows("SELECT keyspace_name FROM system_schema.keyspaces", ()).await?;
    let (what, wanted, known) = if keyspaces.iter().any(|(name,)| *name == table.keyspace) {
        let cql = "SELECT table_name FROM system_schema.tables WHERE keyspace_name = ?";
        (format!("table {table}"), &table.name, cluster.rows(cql, (&table.keyspace,)).await?)
    } else {
        (format!("keyspace {}", table.keyspace), &table.keyspace, keyspaces)
    };
    let suggestion = suggestion(wanted, known.iter().map(|(name,)| name.as_str()));
    Ok(Failure::settings(format!("the {what} does not exist on {}{suggestion}", cluster.name)))
}

fn suggestion<'a>(wanted: &str, known: impl Iterator<Item = &'a str>) -> String {
    match text::nearest(wanted, known) {
        Some((..=2, nearest)) => format!("; did you mean {nearest}?"),
        _ => String::new(),
    }
}
