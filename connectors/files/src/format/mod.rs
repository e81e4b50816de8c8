//! The formats of files.
//!
//! Most have `cuts`, which finds where splits may start, and `read`. If `cuts` meets something
//! malformed, it cuts no further, and leaves the complaint to `read`. `render` writes them all.

pub mod archive;
pub mod cells;
mod date_layout;
pub mod dialect;
pub mod dump;
mod header;
pub mod json;
pub mod parquet;
pub mod render;
mod rows;
mod spacing;
pub mod table;
mod table_writer;
pub mod text;
