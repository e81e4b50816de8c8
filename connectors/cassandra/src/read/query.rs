//! The `SELECT` for a range, and the documents that its rows become.

use bson::{RawArrayBuf, RawBson, RawDocumentBuf, cstr, raw::CString};
use scylla::{cluster::metadata::ColumnType, response::query_result::QueryRowsResult, value::Row};
use shardmill_common::{Failure, MAX_DOCUMENT_BYTES, Result, json};

use super::ring::TokenRange;
use crate::{
    cql::{Selection, Selector, quoted_list},
    error,
    schema::{ColumnRole, TableSchema},
    values::{field_name, to_bson},
};

pub struct RangeQuery {
    /// The statement, as far as its conditions on the token.
    start: String,
    token: String,
    end: String,
    /// The parts of `_id`, if it is wanted.
    key: Vec<SelectedField>,
    fields: Vec<SelectedField>,
}

struct SelectedField {
    name: CString,
    /// Its place in a row.
    cell: usize,
}

impl RangeQuery {
    /// Documents will have only the `wanted` fields, if some are named.
    pub fn new(
        schema: &TableSchema,
        selection: &Selection,
        wanted: Option<&[String]>,
    ) -> Result<Self> {
        let is_wanted = |field: &str| wanted.is_none_or(|all| all.iter().any(|it| it == field));
        let mut cells = Vec::new();
        let mut select = |selector: &Selector| {
            let cql = selector.cql();
            let cell = cells.iter().position(|known| *known == cql).unwrap_or(cells.len());
            if cell == cells.len() {
                cells.push(cql);
            }
            Ok::<_, Failure>(SelectedField { name: field_name(&selector.field())?.into(), cell })
        };

        let selectors = resolve(schema, selection)?;
        let mut key = Vec::new();
        if is_wanted("_id") && selectors.iter().all(|selector| selector.field() != "_id") {
            for name in schema.names(ColumnRole::is_key) {
                key.push(select(&Selector::of(name))?);
            }
        }
        let mut fields = Vec::new();
        for selector in selectors.iter().filter(|selector| is_wanted(&selector.field())) {
            fields.push(select(selector)?);
        }
        // Some releases find a partition with only static values only if those are selected.
        for name in schema.names(|role| role == ColumnRole::Static) {
            select(&Selector::of(name))?;
        }
        if cells.is_empty() {
            cells.push(quoted_list(schema.names(ColumnRole::is_key).take(1)));
        }

        // The filter comes first, so that a clause such as LIMIT in it is an error rather than
        // applied to each range. The line break ends any comment in it.
        let filter = selection.filter.as_ref().map(|filter| format!("{filter}\nAND "));
        let limit = selection.limit.map(|limit| format!(" LIMIT {limit}"));
        Ok(Self {
            start: format!(
                "SELECT {} FROM {} WHERE {}",
                cells.join(", "),
                schema.table.cql(),
                filter.unwrap_or_default()
            ),
            token: format!(
                "token({})",
                quoted_list(schema.names(|it| it == ColumnRole::Partition))
            ),
            end: limit.unwrap_or_default() + " ALLOW FILTERING",
            key,
            fields,
        })
    }

    pub fn cql(&self, TokenRange { after, up_to }: TokenRange) -> String {
        let Self { start, token, end, .. } = self;
        format!("{start}{token} > {after} AND {token} <= {up_to}{end}")
    }

    pub fn documents(&self, page: &QueryRowsResult) -> Result<RawArrayBuf> {
        let columns = page.column_specs();
        let kinds: Vec<_> = columns.iter().map(|column| column.typ()).collect();
        let mut documents = RawArrayBuf::new();
        let mut cells = Vec::new();
        for row in page.rows::<Row>().map_err(error::of_reply)? {
            cells.clear();
            for (value, kind) in row.map_err(error::of_reply)?.columns.into_iter().zip(&kinds) {
                cells.push(to_bson(value, kind)?);
            }
            documents.push(self.document(&cells, &kinds)?);
        }
        Ok(documents)
    }

    fn document(&self, cells: &[RawBson], kinds: &[&ColumnType]) -> Result<RawDocumentBuf> {
        let append = |fields: &[SelectedField], document: &mut RawDocumentBuf| {
            for field in fields {
                document.append(&field.name, cells[field.cell].as_raw_bson_ref());
            }
        };
        let mut document = RawDocumentBuf::new();
        match &self.key[..] {
            [] => {}
            // MongoDB takes no array as an `_id`, so only a plain value stands alone.
            [only] if matches!(kinds[only.cell], ColumnType::Native(_)) => {
                document.append(cstr!("_id"), cells[only.cell].as_raw_bson_ref());
            }
            parts => {
                let mut id = RawDocumentBuf::new();
                append(parts, &mut id);
                document.append(cstr!("_id"), id);
            }
        }
        append(&self.fields, &mut document);
        if document.as_bytes().len() > MAX_DOCUMENT_BYTES {
            let row = json::identify(&document);
            return Err(Failure::data(format!("{row} is over BSON's limit of 16 MiB"))
                .advise("read fewer columns"));
        }
        Ok(document)
    }
}

/// The selection's columns, as the table spells them.
pub fn resolve(schema: &TableSchema, selection: &Selection) -> Result<Vec<Selector>> {
    let Some(listed) = &selection.columns else {
        return Ok(schema.names(|_| true).map(Selector::of).collect());
    };
    let mut selectors: Vec<Selector> = Vec::new();
    for selector in listed {
        let column =
            &schema.columns[schema.require(&selector.column).map_err(Failure::settings)?];
        let selector = Selector { column: column.name.clone(), ..selector.clone() };
        if selectors.iter().any(|earlier| earlier.field() == selector.field()) {
            return Err(Failure::settings(format!(
                "the columns to read have {} twice",
                selector.field()
            )));
        }
        selectors.push(selector);
    }
    Ok(selectors)
}
