//! Serving and calling Shardmill's gRPC services.
//!
//! Every server and client is made from a [`Trust`], so all of them treat the token, TLS and
//! timeouts alike. [`JobClient`] submits and follows jobs. [`wire`] and [`status`] convert between
//! Shardmill's own types and gRPC's, and [`process`] is how each program starts and stops.

mod args;
mod client;
pub mod files;
mod follow;
pub mod http;
pub mod metrics;
pub mod process;
pub mod status;
mod token;
mod trust;
pub mod wire;

pub use args::{ClientArgs, ServerArgs, ServerPem};
pub use client::{JobClient, ReceiptStream, Reply, ResultStream, check_health};
pub use follow::{FollowOptions, JobEvent};
pub use status::{STANDING_BY, unanswered};
pub use token::{Token, authorization, wrong_token};
pub use trust::{Channel, Listener, Trust, cannot_listen};
pub use wire::MAX_MESSAGE_BYTES;
