//! The rows of one of Spark's tasks, kept as a result file until the task may commit.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
};

use arrow_ipc::{reader::StreamReader, writer::StreamWriter};
use arrow_schema::Schema;
use bson::{Bson, Document, RawBson, RawDocumentBuf};
use shardmill_common::{
    Failure, MIB, Result,
    datum::{self, Datum},
    ids::{TaskId, TaskSetId},
    job::{Destination, Mode, Output, Shape},
    record::Record,
};
use shardmill_connectors::{Connectors, ResultEncoder, ResultFile};

use crate::{
    documents,
    types::{SparkColumn, arrow_fields},
};

/// Each block becomes one insert.
const BLOCK_BYTES: usize = MIB;
/// Only updates are numbered by their task, and Spark makes none.
const ANY_TASK: TaskId = TaskId { set: TaskSetId(0), index: 0 };

pub struct RowFile {
    file: File,
    block_lengths: Vec<usize>,
    pub count: u64,
}

impl RowFile {
    /// Replies with an Arrow stream that has only the schema, and takes one with the rows.
    pub fn receive(
        connectors: &Connectors,
        output: &Output,
        columns: &[SparkColumn],
    ) -> Result<Self> {
        let destination = Destination::Store(output.clone());
        let mut encoder = connectors.encoder(&destination, Shape::Fields, ANY_TASK)?;
        announce(columns)?;
        let stream =
            StreamReader::try_new(io::stdin().lock(), None).map_err(Failure::unavailable)?;

        let mut rows = Self { file: tempfile::tempfile()?, block_lengths: Vec::new(), count: 0 };
        let mut block = Vec::new();
        for batch in stream {
            let batch = batch.map_err(Failure::unavailable)?;
            for row in 0..batch.num_rows() {
                let fields =
                    documents::document(batch.columns(), columns, row).map_err(|problem| {
                        Failure::data(format!("cannot write the column {problem}"))
                    })?;
                encode(fields, output.mode, &mut encoder, &mut block)?;
                rows.count += 1;
                if block.len() >= BLOCK_BYTES {
                    rows.append(&mut block)?;
                }
            }
        }
        rows.append(&mut block)?;
        Ok(rows)
    }

    /// Leaves `block` empty.
    fn append(&mut self, block: &mut Vec<u8>) -> Result<()> {
        self.file.write_all(block)?;
        self.block_lengths.push(block.len());
        block.clear();
        Ok(())
    }
}

impl ResultFile for RowFile {
    fn for_each_block(&self, visit: &mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        let mut offset = 0;
        for &length in &self.block_lengths {
            let mut block = vec![0; length];
            self.file.read_exact_at(&mut block, offset)?;
            offset += length as u64;
            visit(block)?;
        }
        Ok(())
    }
}

fn announce(columns: &[SparkColumn]) -> Result<()> {
    let stream = StreamWriter::try_new(io::stdout(), &Schema::new(arrow_fields(columns)));
    let mut stdout = stream.and_then(StreamWriter::into_inner).map_err(Failure::unavailable)?;
    Ok(stdout.flush()?)
}

/// A row's `_id` is its key, and a null one is none.
fn encode(
    mut row: Document,
    mode: Mode,
    encoder: &mut ResultEncoder,
    out: &mut Vec<u8>,
) -> Result<()> {
    let id = row.remove("_id").unwrap_or(Bson::Null);
    if mode == Mode::Set && id == Bson::Null {
        return Err(Failure::data("mode set needs an _id in every row"));
    }
    let mut pair = Vec::new();
    datum::write(RawBson::try_from(id)?.as_raw_bson_ref(), &mut pair);
    let key_bytes = pair.len();
    datum::write((&RawDocumentBuf::try_from(&row)?).into(), &mut pair);
    let (key, fields) = pair.split_at(key_bytes);
    encoder.encode(Record::Pair(Datum::first(key)?, Datum::first(fields)?), out)?;
    Ok(())
}
