//! How every Shardmill program starts, stops and reports failure.

use std::{ffi::OsString, io::IsTerminal, process::ExitCode, time::Duration};

use clap::{ArgAction, Command, Parser, builder::FalseyValueParser};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::{Failure, FailureKind, Result};

/// Parses a command line, taking each absent `--some-flag` from `SHARDMILL_SOME_FLAG`. Exits if it is wrong.
pub fn parse_arguments<T: Parser>(words: impl IntoIterator<Item = OsString>) -> T {
    T::from_arg_matches(&with_variables(T::command()).get_matches_from(words))
        .unwrap_or_else(|error| error.exit())
}

fn with_variables(command: Command) -> Command {
    command.mut_subcommands(with_variables).mut_args(|flag| {
        let variable = flag
            .get_long()
            .map(|name| format!("SHARDMILL_{}", name.to_uppercase().replace('-', "_")));
        // An empty variable counts as unset. A value may hold a password, so help does not show it.
        let Some(variable) = variable.filter(|name| std::env::var_os(name) != Some("".into()))
        else {
            return flag;
        };
        let flag = flag.env(variable).hide_env_values(true);
        if matches!(flag.get_action(), ArgAction::SetTrue) {
            flag.value_parser(FalseyValueParser::new())
        } else {
            flag
        }
    })
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object a line
    Json,
}

/// Runs `program` as the whole of `main`. Logs go to stderr, filtered by `SHARDMILL_LOG` or else `log_level`.
///
/// Call it before starting any thread: it sets the time zone, which JavaScript dates take from the process.
pub fn main(
    log_level: &str,
    log_format: LogFormat,
    program: impl Future<Output = Result<ExitCode>>,
) -> ExitCode {
    // SAFETY: the caller has started no thread that could read the environment meanwhile.
    unsafe { std::env::set_var("TZ", "UTC0") };
    let logs = tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_from_env("SHARDMILL_LOG").unwrap_or_else(|_| EnvFilter::new(log_level)),
        )
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .with_writer(std::io::stderr);
    match log_format {
        LogFormat::Text => logs.init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
    let outcome = tokio::runtime::Runtime::new().map_err(Failure::internal).and_then(|runtime| {
        let outcome = runtime.block_on(program);
        // The driver panics if it is closing its sessions while the runtime stops. All work has ended by now.
        std::panic::set_hook(Box::new(|_| {}));
        runtime.shutdown_timeout(Duration::from_millis(100));
        outcome
    });
    outcome.unwrap_or_else(|failure| {
        match log_format {
            LogFormat::Text => eprintln!("error: {failure}"),
            LogFormat::Json => tracing::error!("{failure}"),
        }
        exit_code(failure.kind.word())
    })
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
pub struct Interrupts([tokio::signal::unix::Signal; 2]);

impl Interrupts {
    pub fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).map_err(Failure::internal);
        Ok(Self([catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) -> Interrupt {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => Interrupt::CtrlC,
            _ = terminate.recv() => Interrupt::Terminate,
        }
    }
}
