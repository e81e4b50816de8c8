//! What a job's settings ask of a table.

use bson::{Bson, Document, doc};
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result,
    job::{refuse_narrowing, sample_size, split_bytes},
    json,
    settings::{Settings, keys, values},
};

use crate::{
    cql::{self, Selection, Selector},
    endpoint::TablePlace,
    settings::{self, INPUT_KEYS, ReplicaLevel},
};

/// CQL's `LIMIT` has 32 bits.
const MAX_LIMIT: u64 = i32::MAX as u64;
const MAX_PAGE_ROWS: u64 = 1_000_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct TableInput {
    pub place: TablePlace,
    pub selection: Selection,
    pub level: ReplicaLevel,
    pub page_rows: usize,
    /// `None` asks for one split.
    pub split_size: Option<SplitSize>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum SplitSize {
    Bytes(u64),
    Partitions(u64),
}

impl TableInput {
    pub fn parse(place: &str, settings: &Settings) -> Result<Self> {
        let place = TablePlace::parse(place, &INPUT_KEYS, settings)?;
        refuse_narrowing(settings, [&keys::QUERY], "a table")
            .map_err(|it| it.advise(format!("give CQL in {}", settings::FILTER.name)))?;
        let others = [keys::SORT, keys::SKIP, keys::SPLIT_MIN, keys::SPLIT_MAX, keys::CONSISTENCY];
        refuse_narrowing(settings, &others, "a table")?;

        let selection = parse_selection(&place, settings)?;
        let is_cut = selection.limit.is_none() && sample_size(settings)?.is_none();
        let page_rows = |text: &str| values::count_in(text, 1, MAX_PAGE_ROWS);
        Ok(Self {
            place,
            selection,
            level: settings.get(&settings::READ_LEVEL, ReplicaLevel::parse)?,
            page_rows: settings.get(&settings::PAGE_ROWS, page_rows)? as usize,
            split_size: parse_split_size(settings)?.filter(|_| is_cut),
        })
    }

    pub fn identity(&self) -> Document {
        let Selection { columns, filter, limit } = &self.selection;
        let described = |selector: &Selector| format!("{} {}", selector.cql(), selector.field());
        doc! {
            "cassandra": self.place.table.to_string(),
            "columns": columns.as_ref().map(|all| all.iter().map(described).collect::<Vec<_>>()),
            "filter": filter,
            "limit": limit.map(|limit| limit as i64),
        }
    }
}

fn parse_selection(place: &TablePlace, settings: &Settings) -> Result<Selection> {
    let parse_statement = |text: &str| Selection::parse_statement(text, &place.table);
    let statement = settings.optional(&settings::SELECT, parse_statement)?.unwrap_or_default();
    let listed = settings.optional(&settings::COLUMNS, Selector::parse_list)?.flatten();
    let projected = settings.get(&keys::FIELDS, parse_projection)?;
    let filter = settings.optional(&settings::FILTER, cql::parse_filter)?.flatten();
    let limit = settings.get(&keys::LIMIT, |text| values::count_in(text, 0, MAX_LIMIT))?;
    Ok(Selection {
        columns: at_most_one([statement.columns, listed, projected], "the columns to read")?,
        filter: at_most_one([statement.filter, filter], "a filter")?,
        limit: at_most_one([statement.limit, Some(limit).filter(|&it| it > 0)], "a limit")?,
    })
}

fn at_most_one<T>(choices: impl IntoIterator<Item = Option<T>>, what: &str) -> Result<Option<T>> {
    let mut given = choices.into_iter().flatten();
    match (given.next(), given.next()) {
        (only, None) => Ok(only),
        _ => Err(Failure::settings(format!("two settings give {what}; keep one"))),
    }
}

fn parse_projection(text: &str) -> Result<Option<Vec<Selector>>, String> {
    let projection = json::parse_relaxed(text)?;
    let mut columns = Vec::new();
    for (name, value) in &projection {
        let is_included = matches!(value, Bson::Boolean(true) | Bson::Int32(1) | Bson::Double(1.0));
        if !is_included {
            return Err(format!("for a table, list only columns to read, as in {{{name}: 1}}"));
        }
        if name != "_id" {
            columns.push(Selector::of(name));
        }
    }
    Ok((!projection.is_empty()).then_some(columns))
}

fn parse_split_size(settings: &Settings) -> Result<Option<SplitSize>> {
    let Some(usual) = split_bytes(settings)? else { return Ok(None) };
    let positive = |text: &str| values::count_in(text, 1, i64::MAX as u64);
    let bytes = settings.optional(&settings::SPLIT_MEGABYTES, values::megabytes)?;
    Ok(Some(match (bytes, settings.optional(&settings::SPLIT_PARTITIONS, positive)?) {
        (None, Some(partitions)) => SplitSize::Partitions(partitions),
        (bytes, _) => SplitSize::Bytes(bytes.unwrap_or(usual)),
    }))
}
