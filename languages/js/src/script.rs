//! A job's JavaScript, as it travels to workers.

use bson::{Document, doc};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result,
    job::{Code, CodeRole},
    json,
    settings::{Settings, keys, values},
};

use crate::zone;

/// The name of the language.
pub const NAME: &str = "javascript";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Script {
    /// What errors call it.
    pub name: String,
    pub source: String,
    /// Its global variables.
    pub scope: Document,
    /// The name of the time zone of its dates, if the job gives one.
    pub zone: Option<String>,
    /// Whether it keeps `undefined` as the server does, and may not carry variables between calls.
    pub is_strict: bool,
}

impl Script {
    /// `None` if the code is in another language.
    pub fn of(code: &Code) -> Result<Option<Self>> {
        if code.language == NAME { Ok(Some(code.spec.decode()?)) } else { Ok(None) }
    }

    pub(crate) fn parse(settings: &Settings, role: CodeRole) -> Result<Option<Self>> {
        let file = settings.optional(&keys::SCRIPT_FILE, values::text)?;
        match (settings.given(&keys::SCRIPT), file) {
            (None, None) => Ok(None),
            (None, Some(file)) => Err(Failure::settings(format!(
                "the script {file} is empty, or was not sent in shardmill.script"
            ))),
            (Some(source), file) => Ok(Some(Self {
                name: file.unwrap_or("script".into()),
                source: for_role(source, role),
                scope: settings.get(&keys::SCOPE, json::parse_relaxed)?,
                zone: settings
                    .optional(&keys::TIME_ZONE, |it| zone::parse(it).map(|_| it.into()))?,
                is_strict: settings.get(&keys::STRICT, values::boolean)?,
            })),
        }
    }

    pub(crate) fn time_zone(&self) -> Option<TimeZone> {
        zone::parse(self.zone.as_deref()?).ok()
    }

    pub(crate) fn identity(&self) -> Document {
        let mut identity = doc! {"script": self.source.replace("\r\n", "\n").trim()};
        if !self.scope.is_empty() {
            identity.insert("scope", &self.scope);
        }
        if let Some(zone) = &self.zone {
            identity.insert("zone", zone);
        }
        if self.is_strict {
            identity.insert("strict", true);
        }
        identity
    }
}

/// Only running a script shows what it defines, so it gets a last line that refuses a function
/// which would never be called. That line is part of stored fingerprints, and must not change.
fn for_role(source: &str, role: CodeRole) -> String {
    let mut source = source.to_owned();
    if let Some((function, why)) = role.forbidden() {
        source += &format!("\n;if (typeof {function} == 'function') throw Error('{why}');");
    }
    if role == CodeRole::ReduceOnly {
        source += " globalThis.map = () => {};";
    }
    source
}
