//! Which column each part of a result is for.
//!
//! A result file holds `{_id: key, value}` for a pair, and `{document}` for a whole document.

use bson::{RawBsonRef, RawDocument};
use shardmill_common::{Failure, Result, datum, json, key, record::Record};
use shardmill_connectors::plain;

use crate::schema::{ColumnRole, TableSchema};

const DOCUMENT: &str = "document";

/// A value for each column that a result names.
pub type Assignments<'a> = Vec<Option<RawBsonRef<'a>>>;

pub fn wrap(record: Record, out: &mut Vec<u8>) {
    match record {
        Record::Pair(key, value) => plain::write_pair(key, value, out),
        Record::Document(document) => {
            datum::write_document(out, |out| datum::write_field(DOCUMENT, document.into(), out));
        }
    }
}

/// A result as its user would know it.
pub fn unwrapped(result: &RawDocument) -> &RawDocument {
    result.get_document(DOCUMENT).unwrap_or(result)
}

pub struct ColumnAssigner<'s> {
    schema: &'s TableSchema,
    key: Vec<usize>,
    /// The columns of `cassandra.output.cql`.
    listed: Option<Vec<usize>>,
}

impl<'s> ColumnAssigner<'s> {
    pub fn new(schema: &'s TableSchema, listed: Option<&[String]>) -> Result<Self> {
        let find = |name: &String| schema.require(name).map_err(Failure::settings);
        Ok(Self {
            schema,
            key: (0..schema.names(ColumnRole::is_key).count()).collect(),
            listed: listed.map(|names| names.iter().map(find).collect()).transpose()?,
        })
    }

    pub fn assign<'a>(&self, result: &'a RawDocument) -> Result<Assignments<'a>> {
        let mut row = vec![None; self.schema.columns.len()];
        let fields = unwrapped(result);
        let is_pair = std::ptr::eq(fields, result) || self.is_stored_pair(fields);
        if is_pair {
            let value = fields.get("value")?.unwrap_or(RawBsonRef::Null);
            self.assign_value(value, &mut row)?;
            match plain_id(fields)? {
                Some(key) => self.assign_key(key, &mut row)?,
                None => self.complete_key(value.as_document(), &mut row)?,
            }
        } else {
            self.assign_fields(fields, &mut row)?;
            self.complete_key(Some(fields), &mut row)?;
        }
        Ok(row)
    }

    /// Whether a whole document is `{_id, value}`, and so stands for a key and its value.
    fn is_stored_pair(&self, document: &RawDocument) -> bool {
        let names = datum::fields(document).map(|field| field.map_or("", |(name, _)| name));
        names.eq(["_id", "value"])
            && (self.listed.is_some() || self.schema.position("value").is_none())
    }

    fn assign_value<'a>(&self, value: RawBsonRef<'a>, row: &mut Assignments<'a>) -> Result<()> {
        match (value, self.listed.as_deref()) {
            (RawBsonRef::Array(_), Some(listed)) => self.assign_in_order(value, listed, row),
            (RawBsonRef::Document(fields), _) => self.assign_fields(fields, row),
            (_, Some(&[only])) => self.set(only, value, row),
            (RawBsonRef::Null, _) if self.value_column().is_err() => Ok(()),
            _ => self.set(self.value_column()?, value, row),
        }
    }

    /// The column for a value that has no fields.
    fn value_column(&self) -> Result<usize> {
        let is_only_one = self.schema.columns.len() == self.key.len() + 1;
        self.schema.position("value").or(is_only_one.then_some(self.key.len())).ok_or_else(|| {
            Failure::data("its value is not a document, so it names no column")
                .advise("make it one, as in {total: value}")
        })
    }

    fn assign_fields<'a>(&self, fields: &'a RawDocument, row: &mut Assignments<'a>) -> Result<()> {
        for field in datum::fields(fields) {
            let (name, value) = field?;
            if name != "_id" || self.schema.position(name).is_some() {
                self.set(self.schema.require(name).map_err(Failure::data)?, value, row)?;
            }
        }
        Ok(())
    }

    /// Takes the key from a document's `_id`, unless its fields have given all of that.
    fn complete_key<'a>(
        &self,
        document: Option<&'a RawDocument>,
        row: &mut Assignments<'a>,
    ) -> Result<()> {
        let is_complete = self.key.iter().all(|&column| row[column].is_some());
        match document.filter(|_| !is_complete).map(plain_id).transpose()?.flatten() {
            Some(id) => self.assign_key(id, row),
            None => Ok(()),
        }
    }

    fn assign_key<'a>(&self, key: RawBsonRef<'a>, row: &mut Assignments<'a>) -> Result<()> {
        match (key, &self.key[..]) {
            (RawBsonRef::Document(parts), &[only]) if !self.names_only(parts, only) => {
                self.set(only, key, row)
            }
            (RawBsonRef::Document(parts), _) => self.assign_fields(parts, row),
            (RawBsonRef::Array(_), [_, _, ..]) => self.assign_in_order(key, &self.key, row),
            _ => {
                let missing = self.key.iter().copied().find(|&column| row[column].is_none());
                self.set(missing.unwrap_or_default(), key, row)
            }
        }
    }

    fn names_only(&self, fields: &RawDocument, column: usize) -> bool {
        let named = datum::fields(fields).map(|field| self.schema.position(field.ok()?.0));
        named.eq([Some(column)])
    }

    fn assign_in_order<'a>(
        &self,
        array: RawBsonRef<'a>,
        columns: &[usize],
        row: &mut Assignments<'a>,
    ) -> Result<()> {
        let items: Vec<_> = array.as_array().into_iter().flatten().collect::<Result<_, _>>()?;
        if items.len() != columns.len() {
            let names: Vec<_> =
                columns.iter().map(|&it| self.schema.columns[it].name.as_str()).collect();
            return Err(Failure::data(format!(
                "{} does not have one value for each of {}",
                json::brief(array),
                names.join(", ")
            )));
        }
        columns.iter().zip(items).try_for_each(|(&column, item)| self.set(column, item, row))
    }

    fn set<'a>(
        &self,
        column: usize,
        value: RawBsonRef<'a>,
        row: &mut Assignments<'a>,
    ) -> Result<()> {
        match row[column].replace(value) {
            Some(other) if key::encoded(other)? != key::encoded(value)? => {
                Err(Failure::data(format!(
                    "it gives the column {} both {} and {}",
                    self.schema.columns[column].name,
                    json::brief(other),
                    json::brief(value)
                )))
            }
            _ => Ok(()),
        }
    }
}

/// As elsewhere, a null key is no key.
fn plain_id(document: &RawDocument) -> Result<Option<RawBsonRef<'_>>> {
    Ok(document.get("_id")?.filter(|id| *id != RawBsonRef::Null))
}
