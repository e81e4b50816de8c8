//! A table that is to be written, and the statements that write it.

use bson::RawDocumentBuf;
use scylla::{
    cluster::metadata::ColumnType,
    deserialize::{FrameSlice, value::DeserializeValue},
    statement::prepared::PreparedStatement,
    value::CqlValue,
};
use shardmill_common::{Failure, FailureKind, Result, json};

use super::mutation::{Mutation, MutationScope, StagedCell};
use crate::{
    cluster::ClusterSession,
    cql::{quoted, quoted_list},
    error,
    schema::{ColumnRole, TableColumn, TableSchema},
    values::{field_name, to_bson},
};

/// The limits of a storage-attached index, as servers come, and of the older kind.
const MAX_ATTACHED_INDEX_BYTES: usize = 8 * 1024;
const MAX_INDEX_BYTES: usize = u16::MAX as usize - 1;

pub struct TargetTable {
    pub schema: TableSchema,
    /// The type of each of the schema's columns.
    pub kinds: Vec<ColumnType<'static>>,
    /// For each column, the most that its indexes let a value have.
    pub max_bytes: Vec<usize>,
    row_insert: PreparedStatement,
    static_insert: PreparedStatement,
}

impl TargetTable {
    pub async fn open(cluster: &ClusterSession, schema: TableSchema) -> Result<Self> {
        if let Some(counter) = schema.columns.iter().find(|column| column.type_name == "counter") {
            return Err(Failure::settings(format!(
                "{} cannot be written: {} is a counter, so a write that is sent again would add twice",
                schema.table, counter.name
            ))
            .advise("write totals to a bigint"));
        }
        let insert = |scope: MutationScope| {
            let names: Vec<_> = schema.names(|role| scope.has(role)).collect();
            let markers = vec!["?"; names.len()].join(", ");
            format!(
                "INSERT INTO {} ({}) VALUES ({markers})",
                schema.table.cql(),
                quoted_list(names)
            )
        };
        let row_insert = cluster.prepare(&insert(MutationScope::Row)).await?;
        let static_insert = match schema.names(|role| role == ColumnRole::Static).next() {
            Some(_) => cluster.prepare(&insert(MutationScope::StaticCell)).await?,
            None => row_insert.clone(),
        };

        let mut kinds = Vec::new();
        for column in &schema.columns {
            let insert =
                if column.role == ColumnRole::Static { &static_insert } else { &row_insert };
            let found = insert.get_variable_col_specs().get_by_name(&column.name);
            let (_, spec) = found.ok_or_else(|| error::of_reply("a column has no type"))?;
            kinds.push(spec.typ().clone());
        }
        let max_bytes = index_limits(cluster, &schema).await?;
        Ok(Self { schema, kinds, max_bytes, row_insert, static_insert })
    }

    pub fn insert(&self, scope: MutationScope) -> &PreparedStatement {
        match scope {
            MutationScope::Row => &self.row_insert,
            MutationScope::StaticCell => &self.static_insert,
        }
    }

    /// The server checks a login's rights before it checks values, and no key may be null. So this
    /// writes nothing.
    pub async fn check_rights(&self, cluster: &ClusterSession) -> Result<()> {
        let nulls = vec![None::<CqlValue>; self.row_insert.get_variable_col_specs().len()];
        match cluster.session.execute_unpaged(&self.row_insert, nulls).await {
            Err(it) if error::of_request(&it).kind == FailureKind::Refused => {
                Err(error::of_request(&it))
            }
            _ => Ok(()),
        }
    }

    /// The server gives each element of such a list a new id, so one that is written twice with the
    /// same timestamp has its elements twice.
    pub fn has_unfrozen_list(&self) -> bool {
        self.schema.columns.iter().any(|column| column.type_name.starts_with("list<"))
    }

    /// The key that a mutation writes to and, for a static cell, its column and value.
    pub fn describe(&self, mutation: Mutation) -> Result<String> {
        let columns = self.schema.columns.iter().zip(&self.kinds);
        let columns = columns.filter(|(column, _)| mutation.scope.has(column.role));
        let mut shown = RawDocumentBuf::new();
        for ((column, kind), cell) in columns.zip(mutation.each_cell()) {
            let bytes = match cell {
                _ if column.role == ColumnRole::Regular => continue,
                StagedCell::Unset => continue,
                StagedCell::Null => None,
                StagedCell::Bytes(bytes) => Some(FrameSlice::new_borrowed(bytes)),
            };
            let value = Option::deserialize(kind, bytes).map_err(error::of_reply)?;
            shown.append(field_name(&column.name)?, to_bson(value, kind)?);
        }
        Ok(json::brief(shown.as_ref().into()))
    }
}

/// An index of a collection's elements limits only those, and is not counted.
async fn index_limits(cluster: &ClusterSession, schema: &TableSchema) -> Result<Vec<usize>> {
    let cql = "SELECT kind, options['target'] FROM system_schema.indexes \
               WHERE keyspace_name = ? AND table_name = ?";
    let indexes: Vec<(String, Option<String>)> =
        cluster.rows(cql, (&schema.table.keyspace, &schema.table.name)).await?;
    let limit = |column: &TableColumn| {
        let names = [column.name.clone(), quoted(&column.name)];
        let is_on_it = |target: &String| {
            names.iter().any(|it| target == it || *target == format!("full({it})"))
        };
        let own = indexes.iter().filter(|(_, target)| target.as_ref().is_some_and(is_on_it));
        let limits = own.map(|(kind, _)| match kind.as_str() {
            "CUSTOM" if !column.type_name.starts_with("vector<") => MAX_ATTACHED_INDEX_BYTES,
            _ => MAX_INDEX_BYTES,
        });
        limits.min().unwrap_or(usize::MAX)
    };
    Ok(schema.columns.iter().map(limit).collect())
}

/// How a job's entry lists a column.
pub fn signature(column: &TableColumn) -> String {
    format!("{} {} {}", column.name, column.type_name, column.role.word())
}
