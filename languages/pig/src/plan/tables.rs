//! `LOAD` and `STORE` of Cassandra's tables, through `CqlStorage` and `CassandraStorage`.

use std::collections::{BTreeMap, HashMap};

use shardmill_common::{
    json,
    settings::keys,
    uri::{DatabaseUri, is_named},
};

use super::{
    logical::{Load, LoadKind, LogicalPlan, Node, Store},
    settings::SettingList,
};
use crate::{
    fault::{Checked, at, fault},
    load::Loader,
    store::{Spreads, Storer},
    surroundings::Needed,
    syntax::{self, Name},
    types::{Field, Schema, Type},
};

const COLUMNS: &str = "cassandra.input.columnfamily.columns";
const FILTER: &str = "cassandra.input.where.clause";
const SELECT: &str = "cassandra.input.cql";
const UPDATE: &str = "cassandra.output.cql";

/// The parameters of a URL that stand for settings.
const INPUT_PARAMETERS: [(&str, &str); 5] = [
    ("columns", COLUMNS),
    ("where_clause", FILTER),
    ("input_cql", SELECT),
    ("page_size", "cassandra.input.page.row.size"),
    ("split_size", "cassandra.input.split.size"),
];
/// Those that are read here, and those that tuned Thrift or the Java driver.
const OTHER_PARAMETERS: [&str; 15] = [
    "init_address",
    "native_port",
    "output_query",
    "slice_start",
    "slice_end",
    "reversed",
    "limit",
    "widerows",
    "partitioner",
    "rpc_port",
    "use_secondary",
    "core_conns",
    "max_conns",
    "native_timeout",
    "native_read_timeout",
];
/// How many cells of a row `CassandraStorage` gave, unless it was told otherwise.
const USUAL_CELLS: u64 = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum TableStorage {
    /// A tuple is a row.
    Cql,
    /// A tuple is a partition: its key, and its cells as pairs of a name and a value.
    Cells,
}

impl TableStorage {
    /// `name` is in lower case.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "cqlstorage" | "cqlnativestorage" => Some(Self::Cql),
            "cassandrastorage" => Some(Self::Cells),
            _ => None,
        }
    }
}

/// What the place of a `LOAD` or a `STORE` says.
struct TableUrl {
    /// As jobs name it.
    place: String,
    parameters: BTreeMap<String, String>,
}

impl TableUrl {
    fn is_on(&self, parameter: &str) -> bool {
        self.parameters.get(parameter).is_some_and(|it| it.eq_ignore_ascii_case("true"))
    }
}

struct DescribedColumn {
    field: Field,
    is_partition_key: bool,
    is_clustering: bool,
}

/// How `CassandraStorage` sees a table.
enum CellLayout {
    /// A key, and a cell for each other column.
    Narrow,
    /// A key, a clustering column that names each cell, and its value.
    Wide,
}

impl LogicalPlan<'_> {
    pub(super) fn load_table(
        &mut self,
        label: &str,
        place: &Name,
        storage: TableStorage,
        given: &Schema,
    ) -> Checked<usize> {
        let url = self.table_url(&place.text, "PIG_INPUT_INITIAL_ADDRESS").map_err(at(place.at))?;
        let mut settings = SettingList::new();
        for (parameter, key) in INPUT_PARAMETERS {
            settings.extend(url.parameters.get(parameter).map(|value| (key, value.clone())));
        }
        // Only a coordinator can reach a named connection, so the script must name the columns.
        if let Some(fields) = given.as_ref().filter(|_| is_named(&url.place)) {
            return self.add_table(label, place.at, url.place, settings, fields.to_vec());
        }
        let columns = self.columns(&url.place, &settings).map_err(at(place.at))?;
        let fields: Vec<_> = columns.iter().map(|column| column.field.clone()).collect();
        let layout = (storage == TableStorage::Cells).then(|| cell_layout(&columns));
        let layout = layout.transpose().map_err(at(place.at))?;
        let useless: &[&str] = match layout {
            None => &["slice_start", "slice_end", "limit", "reversed"],
            Some(CellLayout::Narrow) => {
                &["columns", "input_cql", "slice_start", "slice_end", "limit"]
            }
            Some(CellLayout::Wide) => &["columns", "input_cql"],
        };
        if let Some(name) = useless.iter().find(|name| url.parameters.contains_key(**name)) {
            return fault(
                place.at,
                format!("the parameter {name} does not apply to this table and loader"),
            );
        }
        let Some(layout) = layout else {
            return self.add_table(label, place.at, url.place, settings, fields);
        };

        let statements = match layout {
            CellLayout::Narrow => narrow_cells(&fields),
            CellLayout::Wide => {
                settings.extend(slice(&url, &fields[1]).map_err(at(place.at))?);
                wide_cells(&url).map_err(at(place.at))?
            }
        };
        let rows = self.add_table(label, place.at, url.place, settings, fields)?;
        self.derive(rows, &statements, place.at)
    }

    pub(super) fn store_table(
        &mut self,
        mut relation: usize,
        place: &Name,
        storage: TableStorage,
    ) -> Checked<()> {
        let url =
            self.table_url(&place.text, "PIG_OUTPUT_INITIAL_ADDRESS").map_err(at(place.at))?;
        let mut settings = vec![(keys::OUTPUT_MODE.name, "merge".into())];
        let storer = match (storage, url.parameters.get("output_query")) {
            (TableStorage::Cql, Some(update)) => {
                settings.push((UPDATE, update.clone()));
                Storer::BoundValues(Type::Tuple(self.schema(relation)))
            }
            (TableStorage::Cql, None) => Storer::Documents {
                schema: self.schema(relation),
                spreads: Spreads::Nothing,
                id: None,
            },
            (TableStorage::Cells, _) => {
                let columns = self.columns(&url.place, &[]).map_err(at(place.at))?;
                match cell_layout(&columns).map_err(at(place.at))? {
                    CellLayout::Narrow => Storer::Cells(Type::Tuple(self.schema(relation))),
                    CellLayout::Wide => {
                        let statements = row_for_each_cell(&self.schema(relation));
                        relation = self.derive(relation, &statements, place.at)?;
                        let schema = Some(columns.into_iter().map(|column| column.field).collect());
                        Storer::Documents { schema, spreads: Spreads::Nothing, id: None }
                    }
                }
            }
        };
        self.wait_for_stored(&url.place);
        let place = Some(Name { text: url.place, at: place.at });
        self.outputs.push(Store { relation, place, storer, settings });
        Ok(())
    }

    fn add_table(
        &mut self,
        label: &str,
        position: usize,
        place: String,
        settings: SettingList,
        fields: Vec<Field>,
    ) -> Checked<usize> {
        self.wait_for_stored(&place);
        let load =
            Load { place, kind: LoadKind::Table(settings), loader: Loader::Fields(fields.clone()) };
        self.add(label, position, Node::Load(load), Some(fields.into()))
    }

    /// Checks `statements`, which make `result` of `rows`, apart from the script's own names.
    fn derive(&mut self, rows: usize, statements: &str, position: usize) -> Checked<usize> {
        let own_aliases =
            std::mem::replace(&mut self.aliases, HashMap::from([("rows".into(), rows)]));
        let first = self.relations.len();
        let checked = syntax::parse(statements).and_then(|all| self.statements(all));
        let aliases = std::mem::replace(&mut self.aliases, own_aliases);
        self.relations[first..].iter_mut().for_each(|relation| relation.at = position);
        match checked {
            Ok(()) => Ok(aliases["result"]),
            Err(wrong) => {
                fault(position, format!("this does not fit CassandraStorage: {}", wrong.message))
            }
        }
    }

    /// The old URLs have a keyspace where a host would be.
    fn table_url(&mut self, text: &str, host_variable: &str) -> Result<TableUrl, String> {
        let (start, query) = text.split_once('?').unwrap_or((text, ""));
        let (login, path) = match start.split_once("://").unwrap_or_default() {
            ("cql" | "cassandra", rest) => rest.rsplit_once('@').unwrap_or(("", rest)),
            _ => ("", ""),
        };
        let names = path.split_once('/').filter(|(_, table)| !table.contains('.'));
        let Some((keyspace, table)) = names else {
            DatabaseUri::parse_collection(text)
                .map_err(|_| "expected cql://keyspace/table".to_owned())?;
            return Ok(TableUrl { place: text.into(), parameters: BTreeMap::new() });
        };

        let parameters: BTreeMap<_, _> =
            form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let is_known = |name: &str| {
            OTHER_PARAMETERS.contains(&name) || INPUT_PARAMETERS.iter().any(|(it, _)| *it == name)
        };
        if let Some(name) = parameters.keys().find(|name| !is_known(name)) {
            return Err(format!("the parameter {name} is not supported"));
        }
        let variable = |name| self.surroundings.find(&Needed::Variable(name)).ok().flatten();
        let host = parameters.get("init_address").cloned();
        let host =
            host.or_else(|| variable(host_variable)).or_else(|| variable("PIG_INITIAL_ADDRESS"));
        let host =
            host.ok_or("no node is named; add ?init_address=HOST, or set PIG_INITIAL_ADDRESS")?;
        let port = parameters.get("native_port").map(|port| format!(":{port}")).unwrap_or_default();
        let login = if login.is_empty() { String::new() } else { format!("{login}@") };
        Ok(TableUrl {
            place: format!("cassandra://{login}{host}{port}/{keyspace}.{table}"),
            parameters,
        })
    }

    fn columns(
        &mut self,
        place: &str,
        settings: &[(&'static str, String)],
    ) -> Result<Vec<DescribedColumn>, String> {
        let described =
            json::parse_value(&self.surroundings.require(&Needed::Columns { place, settings })?)?;
        let mut columns = Vec::new();
        for column in described.as_array().into_iter().flatten().filter_map(|it| it.as_document()) {
            let part = |name| column.get_str(name).unwrap_or_default();
            columns.push(DescribedColumn {
                field: Field::named(part("name"), pig_type(part("type"))),
                is_partition_key: part("role") == "partition",
                is_clustering: part("role") == "clustering",
            });
        }
        Ok(columns)
    }
}

/// A table's settings, with only the columns that `loader` still names, unless the script chose some.
pub fn narrowed(mut settings: SettingList, loader: &Loader) -> SettingList {
    let is_chosen = settings.iter().any(|(key, _)| [COLUMNS, SELECT].contains(key));
    if let (Loader::Fields(fields), false) = (loader, is_chosen) {
        let names: Vec<_> = fields
            .iter()
            .filter_map(|field| field.name.as_deref())
            .map(|name| format!("{0} AS {0}", quoted(name)))
            .collect();
        settings.push((COLUMNS, names.join(", ")));
    }
    settings
}

fn quoted(column: &str) -> String {
    format!("\"{}\"", column.replace('"', "\"\""))
}

fn pig_type(cql: &str) -> Type {
    let cql = cql.trim_start_matches("frozen<");
    match cql.split_once('<').unwrap_or((cql, "")) {
        ("ascii" | "text" | "inet" | "uuid" | "timeuuid", _) => Type::Text,
        ("tinyint" | "smallint" | "int", _) => Type::Int,
        ("bigint" | "counter" | "time", _) => Type::Long,
        ("float", _) => Type::Float,
        ("double", _) => Type::Double,
        ("boolean", _) => Type::Boolean,
        ("list" | "set" | "tuple" | "vector", _) => Type::Tuple(None),
        // These load as what they are: a date as a long, and a user type or a map as a map.
        _ => Type::Bytes,
    }
}

fn cell_layout(columns: &[DescribedColumn]) -> Result<CellLayout, String> {
    let keys = columns.iter().filter(|column| column.is_partition_key).count();
    let clustering = columns.iter().filter(|column| column.is_clustering).count();
    match (keys, clustering, columns.len()) {
        (1, 0, _) => Ok(CellLayout::Narrow),
        (1, 1, 3) => Ok(CellLayout::Wide),
        _ => Err("CassandraStorage takes a table with a key of one column, or one of a key, a \
                  clustering column and a value; use CqlStorage"
            .into()),
    }
}

fn narrow_cells(fields: &[Field]) -> String {
    let mut items = vec!["$0 AS key".to_owned()];
    for (number, field) in fields.iter().enumerate().skip(1) {
        let name = field.name.as_deref().unwrap_or_default();
        let literal = name.replace('\\', r"\\").replace('\'', r"\'");
        let alias = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let kind = if field.kind == Type::Tuple(None) { ":()" } else { "" };
        items.push(format!("TOTUPLE('{literal}', ${number}) AS {alias}:(name, value{kind})"));
    }
    format!("result = FOREACH rows GENERATE {}, {{}} AS columns;", items.join(", "))
}

fn wide_cells(url: &TableUrl) -> Result<String, String> {
    let limit = match url.parameters.get("limit") {
        _ if url.is_on("widerows") => i64::MAX as u64,
        Some(limit) => limit.parse().map_err(|_| "the limit must be a whole number")?,
        None => USUAL_CELLS,
    };
    let direction = if url.is_on("reversed") { "DESC" } else { "ASC" };
    Ok(format!(
        "cells = FOREACH rows GENERATE $0 AS key, $1 AS name, $2 AS value;
         partitions = GROUP cells BY key;
         result = FOREACH partitions {{
             ordered = ORDER cells BY name {direction};
             kept = LIMIT ordered {limit}L;
             GENERATE group AS key, kept.(name, value) AS columns;
         }};"
    ))
}

/// The filter that stands for `slice_start` and `slice_end`.
fn slice(url: &TableUrl, name: &Field) -> Result<Option<(&'static str, String)>, String> {
    let operators = if url.is_on("reversed") { ["<=", ">="] } else { [">=", "<="] };
    let column = quoted(name.name.as_deref().unwrap_or_default());
    let mut conditions = Vec::from_iter(url.parameters.get("where_clause").cloned());
    for (parameter, operator) in ["slice_start", "slice_end"].into_iter().zip(operators) {
        let bound = match url.parameters.get(parameter).filter(|bound| !bound.is_empty()) {
            None => continue,
            Some(bound) if name.kind == Type::Text => format!("'{}'", bound.replace('\'', "''")),
            Some(bound) if bound.parse::<f64>().is_ok() => bound.clone(),
            Some(_) => return Err(format!("{parameter} must be a number, or use where_clause")),
        };
        conditions.push(format!("{column} {operator} {bound}"));
    }
    Ok((!conditions.is_empty()).then(|| (FILTER, conditions.join(" AND "))))
}

/// After its key, a tuple has either a bag of cells or the cells themselves.
fn row_for_each_cell(schema: &Schema) -> String {
    let cells = match schema.as_deref() {
        Some([_, Field { kind: Type::Bag(_), .. }]) | None => "$1".into(),
        Some(fields) => {
            let each: Vec<_> = (1..fields.len()).map(|number| format!("${number}")).collect();
            format!("TOBAG({})", each.join(", "))
        }
    };
    format!("result = FOREACH rows GENERATE $0, FLATTEN({cells});")
}
