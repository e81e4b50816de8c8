//! Runs a script that was written for the MongoDB shell, to learn which `mapReduce` it asks for.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use bson::Document;
use rquickjs::{Ctx, Object, Value};
use shardmill_common::{Failure, MIB, Result, datum::Datum};
use shardmill_languages::{LogBuffer, Watchdog};

use crate::{analysis, encode, engine, exception, globals, limits::Limits};

const HEAP_BYTES: usize = 256 * MIB;
const TIME_LIMIT: Duration = Duration::from_secs(10);
const ADVICE: &str =
    "here a script can use db only to call db.COLLECTION.mapReduce(…), once and last";

pub struct ShellCall {
    /// As the shell would send it, with `$db` if the script chose a database.
    pub command: Document,
    pub printed: Vec<String>,
}

/// `None` if the script makes no use of `db`, and so is a job as it stands.
pub fn run_as_shell(name: &str, source: &str) -> Result<Option<ShellCall>> {
    let mentions_db = || {
        source.contains("db")
            && engine::check_syntax(name, source).is_ok()
            && analysis::with_tree(source, |tree| tree.mentions("db")) != Some(false)
    };
    if !source.contains(".mapReduce") && !mentions_db() {
        return Ok(None);
    }
    let watchdog = Arc::new(Watchdog::default());
    let log = Arc::new(LogBuffer::default());
    let _timer = halt_after(TIME_LIMIT, watchdog.clone());
    let limits = Limits::new(HEAP_BYTES, watchdog);
    let context = globals::new_context(&limits, &log)?;
    let command = context.with(|ctx| find_command(&ctx, name, source, &limits))?;
    let printed = log.take().unwrap_or_default().lines;
    Ok(command.map(|command| ShellCall { command, printed }))
}

/// Dropping what this returns ends the timer's thread.
fn halt_after(limit: Duration, watchdog: Arc<Watchdog>) -> mpsc::Sender<()> {
    let (timer, ended) = mpsc::channel();
    std::thread::spawn(move || {
        if ended.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout) {
            watchdog.halt();
        }
    });
    timer
}

fn find_command(ctx: &Ctx, name: &str, source: &str, limits: &Limits) -> Result<Option<Document>> {
    let describe = |error| Failure::settings(exception::failure(ctx, error, limits, name, source));
    // `shell.js` defines a `db` that only notes what is done with it.
    let notes: Object = ctx.eval(include_str!("shell.js")).map_err(Failure::internal)?;
    let ran = engine::evaluate(ctx, name, &without_use(source))
        .and_then(|()| limits.settle(ctx))
        .map_err(describe);
    let note = |name| notes.get::<_, Value>(name).ok().filter(|value| !value.is_null());

    if let Some(misuse) = note("misuse") {
        return Err(describe(ctx.throw(misuse)).advise(ADVICE));
    }
    let uses_db = note("usesDb").and_then(|flag| flag.as_bool()) == Some(true);
    if let Err(problem) = ran {
        if limits.watchdog.is_halted() {
            let seconds = TIME_LIMIT.as_secs();
            return Err(Failure::settings(format!("{name} ran for over {seconds} s")));
        }
        if uses_db || source.contains(".mapReduce") {
            return Err(problem);
        }
    }
    if !uses_db {
        return Ok(None);
    }
    let Some(call) = note("call") else {
        return Err(Failure::settings(format!("{name} does not call mapReduce")).advise(ADVICE));
    };

    let call = encode::encoded(ctx, &call).map_err(describe)?;
    let call = Datum::first(&call)?.value()?.as_document();
    let call = call.ok_or_else(|| Failure::internal("a call is no document"))?;
    let mut command = Document::try_from(call)?;
    if let Ok(database) = notes.get::<_, String>("database") {
        command.insert("$db", database);
    }
    Ok(Some(command))
}

/// `use NAME` is a command of the shell, and not JavaScript.
fn without_use(source: &str) -> String {
    let mut translated = String::new();
    for line in source.split_inclusive('\n') {
        let words: Vec<_> = line.trim().trim_end_matches(';').split_whitespace().collect();
        match words[..] {
            ["use", name] if line.starts_with("use") => {
                translated += &format!("db = db.getSiblingDB({name:?});\n");
            }
            _ => translated += line,
        }
    }
    translated
}
