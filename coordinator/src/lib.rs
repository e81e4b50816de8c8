//! The coordinator. [`core`] makes every decision, and the rest connects it to the world.
//!
//! | Module | Its job |
//! |---|---|
//! | `server` | Takes requests from clients, workers and browsers |
//! | `leadership` | Starts a `driver` for each term that this coordinator leads |
//! | `driver` | Feeds events to the core, and carries out its effects |
//! | `steps` | Plans a job's inputs and publishes its outputs, through their connectors |
//! | `store` | Keeps decisions for the next leader |
//! | `submission`, `explain` | Turn settings into a running job, or into an account of one |
//! | `results`, `logs` | Hold what clients fetch later |

pub mod core;
mod driver;
mod explain;
mod leadership;
mod logs;
mod registries;
mod results;
mod server;
mod shipped;
mod steps;
mod store;
mod submission;
mod teams;

pub use server::{Config, Coordinator};
pub use teams::Teams;
