//! Runs a script that was written for the MongoDB shell, to learn which `mapReduce` it asks for.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use bson::Document;
use rquickjs::{Ctx, Object, Value};
use shardmill_common::{Failure, MIB, Result, datum::Datum, script};

use super::{Pulse, evaluate, exception, new_realm, realm};

const HEAP_BYTES: usize = 256 * MIB;
const TIME_LIMIT: Duration = Duration::from_secs(10);
const ADVICE: &str = "a script can use db only to call db.COLLECTION.mapReduce(…), once and last. \
                      The page on incremental jobs, docs/incremental.md, shows how to do the rest";

pub struct ShellCall {
    /// As the shell would send it, with `$db` if the script chose a database.
    pub command: Document,
    pub printed: Vec<String>,
}

/// `None` if the script makes no use of `db`, and so is a job as it stands.
pub fn run_as_shell(name: &str, source: &str) -> Result<Option<ShellCall>> {
    if !script::mentions(source, "db") && !source.contains(".mapReduce") {
        return Ok(None);
    }
    let (pulse, (_running, ended)) = (Arc::new(Pulse::default()), mpsc::channel::<()>());
    let watched = pulse.clone();
    std::thread::spawn(move || ended.recv_timeout(TIME_LIMIT).map_err(|_| watched.halt()));
    new_realm(HEAP_BYTES, &pulse)?.with(|ctx| {
        let describe = |error| Failure::settings(exception::describe(&ctx, error, name, source));
        let seen: Object = ctx.eval(include_str!("shell.js")).map_err(Failure::internal)?;
        let problem = evaluate(&ctx, name, &without_use(source)).err().map(describe);
        let field = |name| seen.get::<_, Value>(name).ok().filter(|value| !value.is_null());
        if let Some(misuse) = field("misuse") {
            return Err(describe(ctx.throw(misuse)).advise(ADVICE));
        }
        let uses_db = field("usesDb").and_then(|flag| flag.as_bool()) == Some(true);
        let call = match (problem, field("call")) {
            (Some(_), _) if pulse.is_halted() => {
                return Err(Failure::settings(format!("{name} ran for over 10 s")));
            }
            (Some(problem), _) if uses_db || source.contains(".mapReduce") => return Err(problem),
            _ if !uses_db => return Ok(None),
            (_, None) => {
                return Err(
                    Failure::settings(format!("{name} does not call mapReduce")).advise(ADVICE)
                );
            }
            (_, Some(call)) => call,
        };
        let mut command = to_document(&ctx, &call, describe)?;
        command.extend(
            seen.get::<_, String>("database")
                .ok()
                .map(|database| ("$db".to_owned(), database.into())),
        );
        Ok(Some(ShellCall { command, printed: pulse.voice.take().unwrap_or_default().lines }))
    })
}

/// `use NAME` is a command of the shell, and not JavaScript.
fn without_use(source: &str) -> String {
    let translate = |line: &str| match line
        .trim()
        .trim_end_matches(';')
        .split_whitespace()
        .collect::<Vec<_>>()[..]
    {
        ["use", name] if line.starts_with("use") => format!("db = db.getSiblingDB({name:?});\n"),
        _ => line.into(),
    };
    source.split_inclusive('\n').map(translate).collect()
}

fn to_document<'js>(
    ctx: &Ctx<'js>,
    call: &Value<'js>,
    describe: impl Fn(rquickjs::Error) -> Failure,
) -> Result<Document> {
    let datum = realm::encoded(ctx, call).map_err(describe)?;
    let document = Datum::first(&datum)?
        .value()?
        .as_document()
        .ok_or_else(|| Failure::internal("a call is no document"))?;
    Ok(document.try_into()?)
}
