//! A script for the MongoDB shell, and what to do with one that cannot be made a job.

use shardmill_common::{Failure, Result, uri::DatabaseUri};
use shardmill_js::ShellCall;

/// Where the proxy listens by default.
const PROXY: &str = "mongodb://127.0.0.1:7017";

/// `None` if the script is a job as it stands.
pub fn run(name: &str, source: &str, inputs: &[String]) -> Result<Option<ShellCall>> {
    shardmill_js::run_as_shell(name, source).map_err(|failure| Failure {
        message: format!("{failure}\n{}", through_the_proxy(name, inputs)),
        ..failure
    })
}

fn through_the_proxy(script: &str, inputs: &[String]) -> String {
    let uri = inputs.iter().find_map(|input| DatabaseUri::parse(input).ok());
    let (upstream, database) = match &uri {
        Some(uri) => (uri.moved_to("", "").without_secrets(), uri.database.as_str()),
        None => ("mongodb://HOST".into(), "DATABASE"),
    };
    let quoted = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
    let mut advice = format!(
        "Any script runs unchanged through the proxy. Start that, and then the shell:\n  \
         shardmill proxy --upstream {}\n  mongosh {} {}",
        quoted(&upstream),
        quoted(&format!("{PROXY}/{database}")),
        quoted(script),
    );
    if uri.is_some_and(|uri| uri.options().next().is_some() || uri.has_login()) {
        advice += "\nAdd your credentials and options to both URIs: see docs/proxy.md.";
    }
    advice
}
