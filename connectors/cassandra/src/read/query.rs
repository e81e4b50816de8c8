//! The `SELECT` for a range, and the documents that its rows become.

use bson::{RawArrayBuf, RawDocument, raw::CString, spec::ElementType};
use scylla::{
    cluster::metadata::ColumnType, deserialize::row::ColumnIterator,
    response::query_result::QueryRowsResult,
};
use shardmill_common::{Failure, MAX_DOCUMENT_BYTES, Result, datum, json};

use super::ring::TokenRange;
use crate::{
    cql::{Selection, Selector, quoted_list},
    error,
    schema::{ColumnRole, TableSchema},
    values::{ReadCell, field_name},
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
        // MongoDB takes no array as an `_id`, so only a plain value stands alone.
        let is_plain = |field: &SelectedField| {
            let column = page.column_specs().get_by_index(field.cell);
            column.is_some_and(|column| matches!(column.typ(), ColumnType::Native(_)))
        };
        let has_plain_key = matches!(&self.key[..], [only] if is_plain(only));

        let mut documents = RawArrayBuf::new();
        let mut cells = Vec::new();
        let mut bytes = Vec::new();
        for row in page.rows::<ColumnIterator>().map_err(error::of_reply)? {
            cells.clear();
            for column in row.map_err(error::of_reply)? {
                let column = column.map_err(error::of_reply)?;
                cells.push(ReadCell::new(column.slice, column.spec.typ())?);
            }
            bytes.clear();
            self.write_document(&cells, has_plain_key, &mut bytes);
            let document = RawDocument::from_bytes(&bytes)?;
            if bytes.len() > MAX_DOCUMENT_BYTES {
                let row = json::identify(document);
                return Err(Failure::data(format!("{row} is over BSON's limit of 16 MiB"))
                    .advise("read fewer columns"));
            }
            documents.push(document);
        }
        Ok(documents)
    }

    fn write_document(&self, cells: &[ReadCell], has_plain_key: bool, out: &mut Vec<u8>) {
        let write_all = |fields: &[SelectedField], out: &mut Vec<u8>| {
            for field in fields {
                datum::write_field(field.name.as_str(), cells[field.cell].value(), out);
            }
        };
        datum::write_document(out, |out| {
            if has_plain_key {
                datum::write_field("_id", cells[self.key[0].cell].value(), out);
            } else if !self.key.is_empty() {
                datum::write_header(ElementType::EmbeddedDocument as u8, "_id", out);
                datum::write_document(out, |out| write_all(&self.key, out));
            }
            write_all(&self.fields, out);
        });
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
