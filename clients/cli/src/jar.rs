//! `jar` and `classpath`: runs a Hadoop driver in a JVM, and each job that it submits as ours.

use std::{
    ffi::OsString,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{ExitCode, ExitStatus},
};

use bson::Document;
use rustix::process::{Pid, Signal, kill_process};
use shardmill_common::{
    Failure, Result,
    settings::{Settings, keys},
};
use shardmill_java::{ClassPath, JavaModule, has_class};
use shardmill_proto::Receipt;
use shardmill_rpc::{JobClient, process::Interrupts};
use tempfile::TempDir;
use tokio::{net::UnixListener, process::Command, task::JoinSet};

use crate::{
    args::{JarArgs, LIBRARIES, SessionArgs},
    driver_job, job, print,
    session::JobSession,
};

pub fn print_class_path(has_pig: bool) -> Result<()> {
    let module = if has_pig { JavaModule::Pig } else { JavaModule::Hadoop };
    print::line(&ClassPath::provide(module)?.libraries());
    Ok(())
}

/// Ends as the jar's own main does.
pub async fn run(args: JarArgs) -> Result<ExitCode> {
    let mut words = vec!["dev.shardmill.hadoop.driver.Driver".into()];
    words.extend(args.words);
    let (status, _) = run_driver(&args.session, &private_folder()?, &words, true).await?;
    let by_signal = status.signal().map(|signal| 128 + signal);
    Ok((status.code().or(by_signal).unwrap_or(1) as u8).into())
}

/// The `-libjars` of a job whose settings name classes that are to be run themselves.
///
/// A built-in function stands in for a stock example's class only if no jar has that class.
pub fn libraries_to_run(settings: &Settings) -> Option<&str> {
    let (_, jars) = settings.iter().find(|(name, _)| *name == LIBRARIES)?;
    let classes: Vec<_> =
        [keys::MAPPER, keys::REDUCER].iter().filter_map(|it| settings.given(it)).collect();
    let is_in_a_jar =
        |class: &&str| jars.split(',').any(|jar| has_class(Path::new(jar), class.trim()));
    let is_needed =
        classes.iter().any(is_in_a_jar) || (!classes.is_empty() && job::parse(settings).is_err());
    is_needed.then_some(jars)
}

/// Runs the job that `settings` describe, with the classes of `jars`.
pub async fn run_configured(
    session: &SessionArgs,
    settings: &Settings,
    jars: &str,
) -> Result<Receipt> {
    let folder = private_folder()?;
    let all: Document = settings.iter().map(|(name, value)| (name.into(), value.into())).collect();
    std::fs::write(folder.path().join("settings.bson"), all.to_vec()?)?;
    let words = ["dev.shardmill.hadoop.driver.ConfiguredJob", "-libjars", jars].map(Into::into);
    let (_, receipt) = run_driver(session, &folder, &words, false).await?;
    receipt.ok_or_else(|| {
        Failure::settings("the job's classes could not be submitted, as Java has said above")
    })
}

fn private_folder() -> Result<TempDir> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    Ok(tempfile::Builder::new().prefix("shardmill-").permissions(private).tempdir()?)
}

/// `words` are a main class and its arguments. Returns how it ended, and its last job's receipt.
async fn run_driver(
    args: &SessionArgs,
    folder: &TempDir,
    words: &[OsString],
    prints_receipts: bool,
) -> Result<(ExitStatus, Option<Receipt>)> {
    let mut java = Command::new("java");
    java.arg("-XX:TieredStopAtLevel=1").args(ClassPath::provide(JavaModule::Hadoop)?.arguments());
    java.arg(format!("-Dshardmill.driver.folder={}", folder.path().display()));
    java.args(std::env::var("HADOOP_CLIENT_OPTS").unwrap_or_default().split_whitespace());
    java.args(words).kill_on_drop(true);
    let listener = UnixListener::bind(folder.path().join("socket"))?;

    let session = JobSession::open(args, false).await?;
    let outcome = serve(java, listener, &session.client, prints_receipts).await;
    session.close().await;
    outcome
}

async fn serve(
    mut java: Command,
    listener: UnixListener,
    client: &JobClient,
    prints_receipts: bool,
) -> Result<(ExitStatus, Option<Receipt>)> {
    let mut interrupts = Interrupts::catch()?;
    let mut driver = java
        .spawn()
        .map_err(|error| Failure::settings(format!("java cannot be started: {error}")))?;
    let mut jobs = JoinSet::new();
    let status = loop {
        tokio::select! {
            accepted = listener.accept() => {
                jobs.spawn(driver_job::run(accepted?.0, client.clone(), prints_receipts));
            }
            // Each job hears it too, and cancels itself. The driver ends once they have.
            _ = interrupts.next() => {
                if let Some(driver) = driver.id().and_then(|id| Pid::from_raw(id as i32)) {
                    kill_process(driver, Signal::TERM).ok();
                }
            }
            status = driver.wait() => break status?,
        }
    };
    Ok((status, jobs.join_all().await.pop()))
}
