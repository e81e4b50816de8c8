//! The worker, and the library for jobs written in Rust.
//!
//! A job in Rust is a worker of your own: register functions by name, and choose them in a job with
//! `mongo.job.mapper` and `mongo.job.reducer`.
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

mod args;
mod budget;
mod executor;
mod metrics;
mod runtime;
mod scratch;
mod session;
mod shuffle;
mod task;
mod whereabouts;

use std::process::ExitCode;

pub use args::{Args, Resources};
pub use bson;
pub use runtime::{
    ShellCall, check_syntax,
    native::{Emitter, Functions, JobError, Values},
    run_as_shell, script_of_functions,
};
pub use session::{Config, Worker};
pub use shardmill_common::update::Update;
use shardmill_common::{
    Result,
    process::{self, Interrupt},
};
use tokio_util::sync::CancellationToken;

/// Runs a worker that takes the flags of `shardmill worker`. Call it as the whole of `main`.
pub fn main(functions: Functions) -> ExitCode {
    let args: Args = process::parse_arguments(std::env::args_os());
    process::main("info", args.log_format, serve(args, functions))
}

/// Runs a worker until it is interrupted, drained by SIGTERM, or turned away by its coordinator.
pub async fn serve(args: Args, functions: Functions) -> Result<ExitCode> {
    let mut interrupts = process::Interrupts::catch()?;
    let (drain_wait, drain) = (args.drain_wait, CancellationToken::new());
    let worker = Worker::start(args.into_config(functions)?).await?;
    let stop = async {
        if interrupts.next().await == Interrupt::Terminate {
            tracing::info!("draining; another signal stops the worker at once");
            drain.cancel();
            tokio::time::timeout(drain_wait, interrupts.next()).await.ok();
        }
    };
    worker.run_until(&drain, stop).await.map(|()| ExitCode::SUCCESS)
}
