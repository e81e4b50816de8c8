//! Runs one fragment: makes rows of its input, takes them through its steps, and ends them as
//! documents or pairs.

use std::rc::Rc;
use std::{collections::BTreeMap, mem};

use bson::{RawBsonRef, RawDocument};
use hashbrown::HashTable;
use shardmill_common::{
    Failure, Result,
    datum::{self, Datum, binary},
    record::Record,
};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    allowance::{Allowance, VALUE_BYTES},
    codec::{self, RowReader, garbled},
    expression::{Expression, RowStep, Scope, UdfHost},
    functions::Accumulator,
    load::{Loader, Mismatch},
    plan::fragment::{End, Fragment, Start, Sum},
    rank::RowCounter,
    value::Value,
};

/// The field in which a row goes to a later stage.
const ROW: &str = "row";
const MAX_WARNINGS: usize = 20;

type WriteRecord<'a> = &'a mut dyn FnMut(Record) -> Result<()>;

pub struct FragmentExecutor<'a> {
    /// How many have reached the end.
    pub rows: u64,
    pub counter: Rc<RowCounter>,
    fragment: &'a Fragment,
    host: &'a dyn UdfHost,
    heap_bytes: usize,
    /// For the sums or the bags.
    memory_bytes: usize,
    /// What the sums or the bags take.
    held_bytes: usize,
    /// In a mapper that adds up: the keys that it has seen since the last flush.
    groups: HashTable<SummedGroup>,
    /// One for each sum: of each of a mapper's groups, or of a reducer's key.
    accumulators: Vec<Accumulator>,
    /// In a reducer: the key, and each side's rows.
    key: Value,
    bags: Vec<Vec<Value>>,
    /// Reused for every record: a row as [`codec`] has it, and the BSON around that.
    row_buffer: Vec<u8>,
    record_buffer: Vec<u8>,
    /// How often the loader made a null of something else, by column.
    mismatches: BTreeMap<(usize, Mismatch), i64>,
}

struct SummedGroup {
    /// As [`codec::write`] has it.
    key: SmallVec<[u8; 24]>,
    first_accumulator: usize,
}

impl<'a> FragmentExecutor<'a> {
    pub fn new(fragment: &'a Fragment, host: &'a dyn UdfHost, heap_bytes: usize) -> Self {
        let sides = if let Start::Bags(sides) = fragment.start { sides } else { 0 };
        Self {
            rows: 0,
            counter: Rc::default(),
            fragment,
            host,
            heap_bytes,
            memory_bytes: heap_bytes,
            held_bytes: 0,
            groups: HashTable::new(),
            accumulators: Vec::new(),
            key: Value::Null,
            bags: vec![Vec::new(); sides],
            row_buffer: Vec::new(),
            record_buffer: Vec::new(),
            mismatches: BTreeMap::new(),
        }
    }

    /// For a mapper whose output is thrown away.
    pub fn holding_nothing(self) -> Self {
        Self { memory_bytes: 0, ..self }
    }

    pub fn map(&mut self, document: &RawDocument, write: WriteRecord) -> Result<()> {
        let row = match &self.fragment.start {
            Start::Load(loader) => {
                // As in JavaScript, text that is not UTF-8 gets replacement characters.
                let row = loader
                    .row(document)
                    .or_else(|_| loader.row(&datum::with_valid_text(document)?));
                let Some(row) = row? else { return Ok(()) };
                self.count_mismatches(loader, document, &row);
                row
            }
            Start::Rows => reader(document.get(ROW)?.ok_or_else(garbled)?)?.row()?,
            Start::Joined(widths) => joined_row(document, widths)?,
            Start::Bags(_) | Start::Sums(_) => {
                return Err(Failure::internal("a Pig reducer was asked to map"));
            }
        };
        self.run(&self.fragment.steps, &row, 0, write)
    }

    fn count_mismatches(&mut self, loader: &Loader, document: &RawDocument, row: &[Value]) {
        for (column, value) in row.iter().enumerate() {
            if value.is_null()
                && let Some(mismatch) = loader.mismatch(document, column)
            {
                *self.mismatches.entry((column, mismatch)).or_default() += 1;
                // A short line lacks every later column too.
                if mismatch == Mismatch::Absent {
                    return;
                }
            }
        }
    }

    /// Each with the number of rows that it is about.
    pub fn warnings(&self) -> Vec<(String, i64)> {
        let Start::Load(loader) = &self.fragment.start else { return Vec::new() };
        let mut warnings = Vec::new();
        for (&(column, mismatch), &rows) in &self.mismatches {
            if let Some(warning) = loader.warning(column, mismatch) {
                warnings.push((warning, rows));
            }
        }
        warnings.truncate(MAX_WARNINGS);
        warnings
    }

    /// Takes one of the values of the key that is to be reduced next.
    pub fn gather(&mut self, side: usize, value: Datum) -> Result<()> {
        let mut reader = reader(value.value()?)?;
        // As BSON, the key has lost what tells some of Pig's types apart.
        self.key = reader.value()?;
        let row = reader.row()?;
        if let Start::Sums(sums) = &self.fragment.start {
            self.accumulators.resize_with(sums.len(), Accumulator::default);
            let all = sums.iter().zip(&mut self.accumulators);
            let of_this_side = all.filter(|(sum, _)| sum.side == side);
            let (partials, _) = row.as_chunks();
            for ((sum, accumulator), partial) in of_this_side.zip(partials) {
                sum.aggregate.merge(accumulator, partial);
            }
            return Ok(());
        }
        self.held_bytes += value.as_bytes().len() + (row.len() + 1) * VALUE_BYTES;
        if self.held_bytes > self.memory_bytes {
            return Err(Failure::job_code(
                "its rows do not fit in memory; raise the worker's --memory, or use the bag only \
                 in COUNT, SUM, AVG, MIN and MAX",
            ));
        }
        self.bags.get_mut(side).ok_or_else(garbled)?.push(Value::Tuple(row.into()));
        Ok(())
    }

    /// Runs the fragment on what has been gathered.
    pub fn reduce(&mut self, write: WriteRecord) -> Result<()> {
        let mut row = vec![mem::take(&mut self.key)];
        if let Start::Sums(sums) = &self.fragment.start {
            for (sum, accumulator) in sums.iter().zip(self.accumulators.drain(..)) {
                row.push(sum.aggregate.result(accumulator));
            }
        }
        for bag in &mut self.bags {
            row.push(Value::Bag(bag.drain(..).collect()));
        }
        self.held_bytes = 0;
        self.run(&self.fragment.steps, &row, 0, write)
    }

    /// Hands over the sums that a mapper holds.
    pub fn flush(&mut self, write: WriteRecord) -> Result<()> {
        let End::Summing(_, sums) = &self.fragment.end else { return Ok(()) };
        let accumulators = mem::take(&mut self.accumulators);
        self.held_bytes = 0;
        for group in mem::take(&mut self.groups) {
            let own = &accumulators[group.first_accumulator..][..sums.len()];
            let partials: Vec<_> = own.iter().flat_map(Accumulator::partial).collect();
            self.write_grouped(&RowReader(&group.key).value()?, &partials, write)?;
        }
        Ok(())
    }

    /// `text_bytes` is what the earlier steps have made, and hold until this returns.
    fn run(
        &mut self,
        steps: &[RowStep],
        row: &[Value],
        text_bytes: usize,
        write: WriteRecord,
    ) -> Result<()> {
        let allowance = &Allowance::new(self.heap_bytes, text_bytes);
        let counter = &self.counter.clone();
        let scope = Scope { row, locals: &[], outer: None, host: self.host, allowance, counter };
        match steps.split_first() {
            Some((step, rest)) => {
                allowance.check_width(row)?;
                step.run(&scope, &mut |row| self.run(rest, row, allowance.text_bytes(), write))
            }
            None => {
                allowance.check(row)?;
                self.end(&scope, write)
            }
        }
    }

    fn end(&mut self, scope: &Scope, write: WriteRecord) -> Result<()> {
        self.rows += 1;
        match &self.fragment.end {
            End::Store(storer) => write(Record::Document(&storer.document(scope.row)?)),
            End::Rows { limit: Some(limit), .. } if self.rows > *limit => Ok(()),
            End::Rows { keys, .. } => self.write_row(keys, scope, write),
            End::Joining(key) => {
                let mut key = key.evaluate(scope)?;
                if key.items().iter().any(Value::is_null) {
                    key = Value::Null;
                }
                self.row_buffer.clear();
                self.write_pair(&key, scope.row, write)
            }
            End::Grouping(key) => self.write_grouped(&key.evaluate(scope)?, scope.row, write),
            End::Summing(key, sums) => {
                self.add_up(&key.evaluate(scope)?, sums, scope.row);
                if self.held_bytes > self.memory_bytes { self.flush(write) } else { Ok(()) }
            }
        }
    }

    fn add_up(&mut self, key: &Value, sums: &[Sum], row: &[Value]) {
        let encoded = &mut self.row_buffer;
        encoded.clear();
        codec::write(key, encoded);
        let is_same = |group: &SummedGroup| group.key[..] == encoded[..];
        let entry = self.groups.entry(xxh3_64(encoded), is_same, |group| xxh3_64(&group.key));
        let group = entry.or_insert_with(|| {
            let first_accumulator = self.accumulators.len();
            self.accumulators.resize_with(first_accumulator + sums.len(), Accumulator::default);
            self.held_bytes += encoded.len() + (2 + 2 * sums.len()) * VALUE_BYTES;
            SummedGroup { key: SmallVec::from_slice(encoded), first_accumulator }
        });
        let accumulators = &mut self.accumulators[group.get().first_accumulator..];
        for (sum, accumulator) in sums.iter().zip(accumulators) {
            let text_bytes = accumulator.value.text().len();
            sum.aggregate.add(accumulator, row.get(sum.column).unwrap_or(&Value::Null));
            self.held_bytes += accumulator.value.text().len().saturating_sub(text_bytes);
        }
    }

    fn write_row(&mut self, keys: &[Expression], scope: &Scope, write: WriteRecord) -> Result<()> {
        self.row_buffer.clear();
        codec::write_row(scope.row, &mut self.row_buffer);
        self.record_buffer.clear();
        datum::write_document(&mut self.record_buffer, |out| {
            datum::write_field(ROW, binary(&self.row_buffer), out);
            for (position, key) in keys.iter().enumerate() {
                codec::write_key(&position.to_string(), &key.evaluate(scope)?, out);
            }
            Ok::<_, Failure>(())
        })?;
        write(Record::Document(RawDocument::from_bytes(&self.record_buffer)?))
    }

    /// The value repeats the key before the row, for [`gather`](Self::gather).
    fn write_grouped(&mut self, key: &Value, row: &[Value], write: WriteRecord) -> Result<()> {
        self.row_buffer.clear();
        codec::write(key, &mut self.row_buffer);
        self.write_pair(key, row, write)
    }

    /// The value is whatever the row buffer holds, and then `row`.
    fn write_pair(&mut self, key: &Value, row: &[Value], write: WriteRecord) -> Result<()> {
        codec::write_row(row, &mut self.row_buffer);
        let data = &mut self.record_buffer;
        data.clear();
        datum::write_document(data, |out| codec::write_key("", key, out));
        let key_bytes = data.len();
        datum::write(binary(&self.row_buffer), data);
        write(Record::Pair(Datum::first(data)?, Datum::first(&data[key_bytes..])?))
    }
}

fn reader(value: RawBsonRef<'_>) -> Result<RowReader<'_>> {
    value.as_binary().map(|binary| RowReader(binary.bytes)).ok_or_else(garbled)
}

/// The rows of a join's sides as one. A side that is absent or short is padded to its width.
fn joined_row(document: &RawDocument, widths: &[Option<usize>]) -> Result<Vec<Value>> {
    let mut row = Vec::new();
    // The key comes first.
    for (field, width) in document.iter().skip(1).zip(widths) {
        let (_, side) = field?;
        let start = row.len();
        if side != RawBsonRef::Null {
            row.extend(reader(side)?.row()?);
        }
        if let Some(width) = width {
            row.resize(start + width, Value::Null);
        }
    }
    Ok(row)
}
