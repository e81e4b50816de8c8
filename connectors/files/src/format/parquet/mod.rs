//! Parquet. A `column_type` is inferred from results, which `write` then takes apart into columns.
//! `read` goes through Arrow, which knows the format's older layouts, and `documents` makes BSON of
//! that.

mod column_type;
mod documents;
mod leaf;
mod read;
mod write;

pub use column_type::ColumnType;
pub use read::{MARK, ends, read};
pub use write::ParquetWriter;
