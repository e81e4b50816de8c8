//! How every Shardmill program starts, stops and reports failure.

use std::{ffi::OsString, io::IsTerminal, pin::Pin, process::ExitCode, time::Duration};

use clap::{Arg, ArgAction, Command, Parser, builder::FalseyValueParser};
use shardmill_common::{Failure, FailureKind, MIB, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;

/// Parses a command line, and exits if it is wrong.
///
/// Each absent `--some-flag` is taken from the variable `SHARDMILL_SOME_FLAG`.
pub fn parse_arguments<T: Parser>(words: impl IntoIterator<Item = OsString>) -> T {
    let matches = with_variables(T::command()).get_matches_from(words);
    T::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

fn with_variables(command: Command) -> Command {
    command.mut_subcommands(with_variables).mut_args(with_variable)
}

fn with_variable(flag: Arg) -> Arg {
    let Some(name) = flag.get_long() else { return flag };
    let variable = format!("SHARDMILL_{}", name.to_uppercase().replace('-', "_"));
    // An empty variable counts as unset.
    if std::env::var_os(&variable).is_some_and(|value| value.is_empty()) {
        return flag;
    }
    // A value may hold a password, so help does not show it.
    let flag = flag.env(variable).hide_env_values(true);
    match flag.get_action() {
        ArgAction::SetTrue => flag.value_parser(FalseyValueParser::new()),
        _ => flag,
    }
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object a line
    Json,
}

/// Runs `program` as the whole of `main`.
///
/// Logs go to standard error, filtered by `SHARDMILL_LOG` or else `log_level`. Call this before
/// starting any thread: it sets the time zone, which JavaScript dates take from the process.
pub fn main(
    log_level: &str,
    log_format: LogFormat,
    program: impl Future<Output = Result<ExitCode>>,
) -> ExitCode {
    // SAFETY: the caller has started no thread that could read the environment meanwhile.
    unsafe { std::env::set_var("TZ", "UTC0") };
    start_logging(log_level, log_format);
    block_on(Box::pin(program)).unwrap_or_else(|failure| report(&failure, log_format))
}

fn start_logging(level: &str, format: LogFormat) {
    let filter = EnvFilter::try_from_env("SHARDMILL_LOG").unwrap_or_else(|_| EnvFilter::new(level));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .with_writer(std::io::stderr);
    match format {
        LogFormat::Text => logs.init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
}

fn block_on(program: Pin<Box<dyn Future<Output = Result<ExitCode>> + '_>>) -> Result<ExitCode> {
    // Parsers of job code bound their recursion by a stack of 4 MiB. Only what is used takes memory.
    const STACK_BYTES: usize = 8 * MIB;
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime =
        builder.enable_all().thread_stack_size(STACK_BYTES).build().map_err(Failure::internal)?;
    let outcome = runtime.block_on(program);
    // MongoDB's driver panics if it is closing its sessions while the runtime stops.
    // All work has ended by now.
    std::panic::set_hook(Box::new(|_| {}));
    runtime.shutdown_timeout(Duration::from_millis(100));
    outcome
}

fn report(failure: &Failure, format: LogFormat) -> ExitCode {
    match format {
        LogFormat::Text => eprintln!("error: {failure}"),
        LogFormat::Json => tracing::error!("{failure}"),
    }
    exit_code(failure.kind.word())
}

/// 2 if the command or its settings are wrong, and otherwise 1.
pub fn exit_code(error_kind: &str) -> ExitCode {
    ExitCode::from(if error_kind == FailureKind::Settings.word() { 2 } else { 1 })
}

#[derive(PartialEq)]
pub enum Interrupt {
    CtrlC,
    Terminate,
}

/// Ctrl-C and SIGTERM, which no longer end the process once this exists.
pub struct Interrupts {
    ctrl_c: Signal,
    terminate: Signal,
}

impl Interrupts {
    pub fn catch() -> Result<Self> {
        Ok(Self {
            ctrl_c: signal(SignalKind::interrupt()).map_err(Failure::internal)?,
            terminate: signal(SignalKind::terminate()).map_err(Failure::internal)?,
        })
    }

    pub async fn next(&mut self) -> Interrupt {
        tokio::select! {
            _ = self.ctrl_c.recv() => Interrupt::CtrlC,
            _ = self.terminate.recv() => Interrupt::Terminate,
        }
    }
}
