//! The worker, and the library for jobs written in Rust.
//!
//! A job in Rust is a worker of your own: register functions by name, and choose them in a job
//! with `mongo.job.mapper` and `mongo.job.reducer`.
//!
//! ```no_run
//! use shardmill_worker::Functions;
//!
//! fn main() -> std::process::ExitCode {
//!     shardmill_worker::main(Functions::builtin().mapper("by_country", |document, out| {
//!         out.emit(document.get_str("country")?, 1);
//!         Ok(())
//!     }))
//! }
//! ```

mod address;
mod args;
mod budget;
mod config;
mod context;
mod executor;
mod functions;
mod metrics;
mod scratch;
mod session;
mod shipped;
mod shuffle;
mod slots;
mod task;
mod tree;
mod worker;
mod writes;

use std::process::ExitCode;

pub use args::Args;
pub use bson;
pub use config::{Config, Resources};
pub use functions::Functions;
pub use shardmill_builtin_connectors::FileAccess;
use shardmill_common::Result;
pub use shardmill_common::update::Update;
pub use shardmill_js::{ShellCall, check_syntax, run_as_shell, script_of_functions};
pub use shardmill_native::{Emitter, JobError, RowEmitter, Values};
use shardmill_rpc::process::{self, Interrupt};
pub use shardmill_rpc::{Token, Trust};
use tokio_util::sync::CancellationToken;
pub use worker::Worker;

/// Runs a worker that takes the flags of `shardmill worker`. Call it as the whole of `main`.
pub fn main(functions: Functions) -> ExitCode {
    let args: Args = process::parse_arguments(std::env::args_os());
    process::main("info", args.log_format, serve(args, functions))
}

/// Runs a worker until it is interrupted, drained by SIGTERM, or turned away by its coordinator.
pub async fn serve(args: Args, functions: Functions) -> Result<ExitCode> {
    let mut interrupts = process::Interrupts::catch()?;
    let drain_wait = args.drain_wait;
    let drain = CancellationToken::new();
    let worker = Worker::start(args.into_config(functions)?).await?;
    let stop = async {
        if interrupts.next().await == Interrupt::Terminate {
            tracing::info!("draining; another signal stops the worker at once");
            drain.cancel();
            tokio::time::timeout(drain_wait, interrupts.next()).await.ok();
        }
    };
    worker.run_until(&drain, stop).await?;
    Ok(ExitCode::SUCCESS)
}
