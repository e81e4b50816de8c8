//! The formats of files.
//!
//! Each has `cuts`, which finds where splits may start, and `read`. If `cuts` meets something
//! malformed, it cuts no further, and leaves the complaint to `read`. `render` writes them all.

pub mod dump;
mod header;
pub mod json;
pub mod render;
mod rows;
mod spacing;
pub mod table;
pub mod text;
