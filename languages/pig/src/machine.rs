//! Runs one part: it makes rows of its input, takes them through its steps, and ends them as documents or pairs.

use std::collections::BTreeMap;

use bson::{RawBsonRef, RawDocument};
use hashbrown::HashTable;
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum, binary},
};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    Host,
    codec::{self, Reader, garbled},
    expression::{Expression, Scope, Step},
    functions::{Aggregate, Tally},
    load::{Loader, Misfit},
    store::Storer,
    value::Value,
};

/// The field in which a row goes to a later stage.
const ROW: &str = "row";
/// What a value takes in memory, beside its bytes.
const VALUE_BYTES: usize = 40;
const MAX_WARNINGS: usize = 20;

pub struct Part {
    pub start: Start,
    pub steps: Vec<Step>,
    pub end: End,
}

/// An aggregate of one column of one side's rows.
#[derive(Clone, PartialEq)]
pub struct Sum {
    pub aggregate: Aggregate,
    pub side: usize,
    pub column: usize,
}

#[derive(Clone)]
pub enum Start {
    Load(Loader),
    /// What [`End::Rows`] made.
    Rows,
    /// A join's results, with the number of each side's columns if that is known.
    Joined(Vec<Option<usize>>),
    /// A row of the key and then a bag for each side.
    Bags(usize),
    /// A row of the key and then these, in place of the bags.
    Sums(Vec<Sum>),
}

#[derive(Clone)]
pub enum End {
    /// With the fields that a sort goes by, named for their positions. A task need give no more than `limit`.
    Rows {
        keys: Vec<Expression>,
        limit: Option<u64>,
    },
    Store(Storer),
    /// A side of a join. A key with any null in it is null, and so matches nothing.
    Joining(Expression),
    Grouping(Expression),
    /// One side's share of the sums, added up here first.
    Summing(Expression, Vec<Sum>),
}

pub enum Made<'a> {
    Document(&'a RawDocument),
    Pair(Datum<'a>, Datum<'a>),
}

type Take<'a> = &'a mut dyn FnMut(Made) -> Result<()>;

pub struct Machine<'a> {
    /// How many have reached the end.
    pub rows: u64,
    part: &'a Part,
    host: &'a dyn Host,
    memory_bytes: usize,
    /// What the sums or the bags take.
    held_bytes: usize,
    /// Each key as [`codec::write`] has it, and where its tallies begin.
    groups: HashTable<(SmallVec<[u8; 24]>, usize)>,
    tallies: Vec<Tally>,
    /// In a reducer: the key, and each side's rows.
    key: Value,
    bags: Vec<Vec<Value>>,
    buffers: (Vec<u8>, Vec<u8>),
    /// How often the loader made a null of something else, by column.
    misfits: BTreeMap<(usize, Misfit), i64>,
}

fn reader(value: RawBsonRef<'_>) -> Result<Reader<'_>> {
    value.as_binary().map(|binary| Reader(binary.bytes)).ok_or_else(garbled)
}

impl<'a> Machine<'a> {
    pub(crate) fn new(part: &'a Part, host: &'a dyn Host, memory_bytes: usize) -> Self {
        let (groups, tallies, key, buffers, misfits) = Default::default();
        let bags = vec![Vec::new(); if let Start::Bags(sides) = part.start { sides } else { 0 }];
        Self {
            rows: 0,
            part,
            host,
            memory_bytes,
            held_bytes: 0,
            groups,
            tallies,
            key,
            bags,
            buffers,
            misfits,
        }
    }

    pub fn map(&mut self, document: &RawDocument, take: Take) -> Result<()> {
        let row = match &self.part.start {
            Start::Load(loader) => {
                let row = loader.row(document)?;
                let nulls = row.iter().flatten().enumerate().filter(|(_, value)| value.is_null());
                for misfit in
                    nulls.filter_map(|(column, _)| Some((column, loader.misfit(document, column)?)))
                {
                    *self.misfits.entry(misfit).or_default() += 1;
                    if misfit.1 == Misfit::Absent {
                        break;
                    }
                }
                row
            }
            Start::Rows => Some(reader(document.get(ROW)?.ok_or_else(garbled)?)?.row()?),
            Start::Joined(widths) => {
                let mut row = Vec::new();
                // The key comes first.
                for (field, width) in document.iter().skip(1).zip(widths) {
                    let (side, start) = (field?.1, row.len());
                    row.extend(
                        (side != RawBsonRef::Null)
                            .then(|| reader(side)?.row())
                            .transpose()?
                            .unwrap_or_default(),
                    );
                    width.iter().for_each(|width| row.resize(start + width, Value::Null));
                }
                Some(row)
            }
            Start::Bags(_) | Start::Sums(_) => {
                return Err(Failure::internal("a Pig reducer was asked to map"));
            }
        };
        row.map_or(Ok(()), |row| self.run(&self.part.steps, &row, take))
    }

    /// Each with the number of rows that it is about.
    pub fn warnings(&self) -> Vec<(String, i64)> {
        let Start::Load(loader) = &self.part.start else { return Vec::new() };
        let worded = |(&(column, misfit), &rows)| Some((loader.warning(column, misfit)?, rows));
        self.misfits.iter().filter_map(worded).take(MAX_WARNINGS).collect()
    }

    /// Takes one of the values of the key that is to be reduced next.
    pub fn gather(&mut self, side: usize, value: Datum) -> Result<()> {
        let mut reader = reader(value.value()?)?;
        // As BSON, the key has lost what tells some of Pig's types apart.
        self.key = reader.value()?;
        let row = reader.row()?;
        if let Start::Sums(sums) = &self.part.start {
            self.tallies.resize_with(sums.len(), Tally::default);
            let own = sums.iter().zip(&mut self.tallies).filter(|(sum, _)| sum.side == side);
            own.zip(row.as_chunks().0)
                .for_each(|((sum, tally), partial)| sum.aggregate.merge(tally, partial));
            return Ok(());
        }
        self.held_bytes += value.as_bytes().len() + (row.len() + 1) * VALUE_BYTES;
        if self.held_bytes > self.memory_bytes {
            return Err(Failure::job_code(
                "its rows do not fit in memory; raise the worker's --memory, or use the bag only in COUNT, SUM, AVG, MIN and MAX",
            ));
        }
        self.bags.get_mut(side).ok_or_else(garbled)?.push(Value::Tuple(row.into()));
        Ok(())
    }

    pub fn reduce(&mut self, take: Take) -> Result<()> {
        let mut row = vec![std::mem::take(&mut self.key)];
        if let Start::Sums(sums) = &self.part.start {
            row.extend(
                sums.iter()
                    .zip(self.tallies.drain(..))
                    .map(|(sum, tally)| sum.aggregate.result(tally)),
            );
        }
        row.extend(self.bags.iter_mut().map(|bag| Value::Bag(bag.drain(..).collect())));
        self.held_bytes = 0;
        self.run(&self.part.steps, &row, take)
    }

    /// Hands over the sums that a mapper holds.
    pub fn flush(&mut self, take: Take) -> Result<()> {
        let End::Summing(_, sums) = &self.part.end else { return Ok(()) };
        let tallies = std::mem::take(&mut self.tallies);
        self.held_bytes = 0;
        for (key, start) in std::mem::take(&mut self.groups) {
            let partials: Vec<_> =
                tallies[start..start + sums.len()].iter().flat_map(Tally::partial).collect();
            self.pair(&Reader(&key).value()?, true, &partials, take)?;
        }
        Ok(())
    }

    fn run(&mut self, steps: &[Step], row: &[Value], take: Take) -> Result<()> {
        let scope = Scope { row, locals: &[], outer: None, host: self.host };
        match steps.split_first() {
            Some((step, rest)) => step.run(&scope, &mut |row| self.run(rest, row, take)),
            None => self.end(&scope, take),
        }
    }

    fn end(&mut self, scope: &Scope, take: Take) -> Result<()> {
        self.rows += 1;
        match &self.part.end {
            End::Store(storer) => take(Made::Document(&storer.document(scope.row)?)),
            End::Rows { limit: Some(limit), .. } if self.rows > *limit => Ok(()),
            End::Rows { keys, .. } => {
                let (row, document) = &mut self.buffers;
                row.clear();
                document.clear();
                codec::write_row(scope.row, row);
                datum::write_document(document, |out| {
                    datum::write_field(ROW, binary(row), out);
                    let mut keys = keys.iter().enumerate();
                    keys.try_for_each(|(at, key)| {
                        key.evaluate(scope).map(|it| codec::write_key(&at.to_string(), &it, out))
                    })
                })?;
                take(Made::Document(RawDocument::from_bytes(document)?))
            }
            End::Joining(key) => {
                let key = key.evaluate(scope)?;
                self.pair(
                    if key.items().iter().any(Value::is_null) { &Value::Null } else { &key },
                    false,
                    scope.row,
                    take,
                )
            }
            End::Grouping(key) => self.pair(&key.evaluate(scope)?, true, scope.row, take),
            End::Summing(key, sums) => {
                let (bytes, tallies, held_bytes) =
                    (&mut self.buffers.0, &mut self.tallies, &mut self.held_bytes);
                bytes.clear();
                codec::write(&key.evaluate(scope)?, bytes);
                let group = self.groups.entry(
                    xxh3_64(bytes),
                    |(own, _)| own[..] == bytes[..],
                    |(own, _)| xxh3_64(own),
                );
                let group = group.or_insert_with(|| {
                    *held_bytes += bytes.len() + (2 + 2 * sums.len()) * VALUE_BYTES;
                    tallies.resize_with(tallies.len() + sums.len(), Tally::default);
                    (SmallVec::from_slice(bytes), tallies.len() - sums.len())
                });
                for (sum, tally) in sums.iter().zip(&mut tallies[group.get().1..]) {
                    let before = tally.value.text().len();
                    sum.aggregate.add(tally, scope.row.get(sum.column).unwrap_or(&Value::Null));
                    *held_bytes += tally.value.text().len().saturating_sub(before);
                }
                if self.held_bytes > self.memory_bytes { self.flush(take) } else { Ok(()) }
            }
        }
    }

    fn pair(&mut self, key: &Value, repeats_key: bool, row: &[Value], take: Take) -> Result<()> {
        let (value, data) = &mut self.buffers;
        value.clear();
        data.clear();
        if repeats_key {
            codec::write(key, value);
        }
        codec::write_row(row, value);
        datum::write_document(data, |out| codec::write_key("", key, out));
        let length = data.len();
        datum::write(binary(value), data);
        take(Made::Pair(Datum::first(data)?, Datum::first(&data[length..])?))
    }
}
