//! The coordinator. [`core`] makes every decision; the rest connects it to sockets, a clock and MongoDB.

pub mod core;
mod driver;
mod explain;
mod leadership;
mod logs;
mod results;
mod server;
mod steps;
mod store;
mod target;
#[path = "../../connectors/src/publish.rs"]
mod targets;

pub use server::{Config, Coordinator};
