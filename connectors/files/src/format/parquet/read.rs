//! Cuts a Parquet file between its row groups, and reads some of those.

use std::{
    io::{self, BufReader, Read, Seek, SeekFrom},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, PoisonError},
};

use arrow_array::{Array, StructArray};
use arrow_schema::{DataType, Field, FieldRef, Schema, TimeUnit};
use bson::RawDocument;
use bytes::Bytes;
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder},
    },
    basic::Type as PhysicalType,
    errors::ParquetError,
    file::{
        metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader},
        reader::{ChunkReader, Length},
    },
    schema::types::ColumnDescPtr,
};
use shardmill_common::MIB;

use super::documents::{BSON_TYPES_KEY, BsonTypesV1, Conversion};
use crate::{
    batcher::{FileBatcher, ReadError},
    split::{DataFile, FileSplit},
    storage::FileContent,
};

pub const MARK: &[u8] = b"PAR1";
const MAX_BATCH_ROWS: u64 = 1024;
/// Fewer rows are decoded at once if they are large.
const BATCH_BYTES: u64 = MIB as u64;

/// The row group before which each split ends, and the split's bytes once decompressed.
pub fn ends(file: &DataFile, step: u64) -> Result<Vec<(u64, u64)>, ReadError> {
    let file = ParquetFile::new(file);
    let footer = file.guarded(|| file.footer())?;
    let groups = footer.metadata().row_groups();
    let mut ends = Vec::new();
    let mut bytes = 0_u64;
    for (group, end) in groups.iter().zip(1..) {
        bytes = bytes.saturating_add(group.total_byte_size().max(0) as u64);
        if bytes >= step && end < groups.len() as u64 {
            ends.push((end, std::mem::take(&mut bytes)));
        }
    }
    ends.push((groups.len() as u64, bytes));
    Ok(ends)
}

/// It reads only the top-level `fields`, if any are named, and `_id` for messages.
pub fn read(
    split: &FileSplit,
    fields: Option<&[String]>,
    out: &mut FileBatcher,
) -> Result<(), ReadError> {
    let file = ParquetFile::new(&split.file);
    let footer = file.guarded(|| file.footer())?;
    let schema = footer.parquet_schema();
    let is_wanted = |name: &str| {
        name == "_id" || fields.is_none_or(|it| it.iter().any(|wanted| wanted == name))
    };
    let leaves =
        (0..schema.num_columns()).filter(|&leaf| is_wanted(schema.get_column_root(leaf).name()));
    let leaves: Vec<_> = leaves.collect();
    let pairs = footer.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let types =
        pairs.filter(|pair| pair.key == BSON_TYPES_KEY).find_map(|pair| pair.value.as_deref());
    let types: BsonTypesV1 =
        types.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();

    // Every batch has the same type.
    let mut conversion = None;
    let mut document = Vec::new();
    for number in split.start..split.end {
        out.offset = number - split.start;
        let mut batches = file.guarded(|| {
            let group = footer.metadata().row_group(number as usize);
            let row_bytes = (group.total_byte_size() / group.num_rows().max(1)).max(1) as u64;
            ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), footer.clone())
                .with_row_groups(vec![number as usize])
                .with_projection(ProjectionMask::leaves(schema, leaves.iter().copied()))
                .with_batch_size((BATCH_BYTES / row_bytes).clamp(1, MAX_BATCH_ROWS) as usize)
                .build()
        })?;
        let mut rows_read = 0;
        while let Some(batch) = file.guarded(|| Ok(batches.next().transpose()?))? {
            let rows = StructArray::from(batch);
            rows_read += rows.len() as i64;
            let conversion = conversion.get_or_insert_with(|| {
                let mut columns = leaves.iter().map(|&leaf| schema.column(leaf));
                Conversion::new(rows.data_type(), &mut columns, &types)
            });
            for row in 0..rows.len() {
                document.clear();
                conversion.write_document(&rows, row, &mut document)?;
                out.push(RawDocument::from_bytes(&document).map_err(|error| error.to_string())?)?;
            }
        }
        let expected = footer.metadata().row_group(number as usize).num_rows();
        if rows_read != expected {
            return Err(format!("it should have {expected} rows, but has {rows_read}").into());
        }
    }
    Ok(())
}

#[derive(Clone)]
struct ParquetFile {
    file: DataFile,
    /// The library makes text of an error, and a failed read must not pass for a corrupt file.
    failed_read: Arc<Mutex<Option<io::Error>>>,
}

impl ParquetFile {
    fn new(file: &DataFile) -> Self {
        Self { file: file.clone(), failed_read: Arc::default() }
    }

    /// Calls the library, which may panic on a corrupt file.
    fn guarded<T>(&self, call: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, ReadError> {
        let problem = match catch_unwind(AssertUnwindSafe(call)) {
            Ok(Ok(outcome)) => return Ok(outcome),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "its parts do not agree".into(),
        };
        Err(match self.failed_read.lock().unwrap_or_else(PoisonError::into_inner).take() {
            Some(error) => ReadError::Io(error),
            None => format!("this is not Parquet that can be read, or it is cut short: {problem}")
                .into(),
        })
    }

    fn footer(&self) -> Result<ArrowReaderMetadata, ParquetError> {
        if self.file.is_gzipped {
            return Err(ParquetError::General("it is gzipped; decompress it first".into()));
        }
        // Arrow's own notes would only choose other ways to hold the same values.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata = recounted(ParquetMetaDataReader::new().parse_and_finish(self)?);
        let footer = ArrowReaderMetadata::try_new(metadata.into(), options.clone())?;
        let columns = footer.parquet_schema().columns();
        if columns.iter().all(|column| column.physical_type() != PhysicalType::INT96) {
            return Ok(footer);
        }
        let mut columns = columns.iter();
        let fields = footer.schema().fields().iter().map(|it| in_milliseconds(it, &mut columns));
        let schema = Schema::new(fields.collect::<Vec<_>>());
        ArrowReaderMetadata::try_new(footer.metadata().clone(), options.with_schema(schema.into()))
    }

    fn at(&self, start: u64) -> io::Result<WatchedRead> {
        let open = || {
            let mut content = self.file.open_raw()?;
            content.seek(SeekFrom::Start(start))?;
            Ok(WatchedRead { content, file: self.clone() })
        };
        open().map_err(|error| self.note(error))
    }

    fn note(&self, error: io::Error) -> io::Error {
        let copy = io::Error::other(error.to_string());
        *self.failed_read.lock().unwrap_or_else(PoisonError::into_inner) = Some(error);
        copy
    }
}

struct WatchedRead {
    content: Box<dyn FileContent>,
    file: ParquetFile,
}

impl Read for WatchedRead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.content.read(buffer).map_err(|error| self.file.note(error))
    }
}

impl Length for ParquetFile {
    fn len(&self) -> u64 {
        self.file.bytes
    }
}

impl ChunkReader for ParquetFile {
    type T = BufReader<WatchedRead>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(self.at(start)?))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.file.bytes {
            return Err(ParquetError::EOF("a page lies past the end".into()));
        }
        let mut bytes = vec![0; length];
        self.at(start)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// Some writers leave the file's count of rows at 0, and the library would then read none.
fn recounted(metadata: ParquetMetaData) -> ParquetMetaData {
    let file = metadata.file_metadata();
    let file = FileMetaData::new(
        file.version(),
        metadata.row_groups().iter().map(|group| group.num_rows()).sum(),
        file.created_by().map(Into::into),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    ParquetMetaData::new(file, metadata.into_builder().take_row_groups())
}

/// Spark's old timestamps would be read in nanoseconds, which wrap around outside 1677 to 2262.
fn in_milliseconds<'a>(
    field: &Field,
    columns: &mut impl Iterator<Item = &'a ColumnDescPtr>,
) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|it| in_milliseconds(it, columns)).collect())
        }
        DataType::List(element) => DataType::List(in_milliseconds(element, columns)),
        DataType::Map(entries, is_sorted) => {
            DataType::Map(in_milliseconds(entries, columns), *is_sorted)
        }
        leaf => match columns.next().map(|column| column.physical_type()) {
            Some(PhysicalType::INT96) => DataType::Timestamp(TimeUnit::Millisecond, None),
            _ => leaf.clone(),
        },
    };
    field.clone().with_data_type(data_type).into()
}
