//! A `mapReduce` as it comes over the wire, with the fields that a driver adds to every command.
//!
//! Each refusal here is a reason to leave the command to the server.

use std::time::Duration;

use bson::{Bson, Document, RawDocument, bson, doc, oid::ObjectId};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use shardmill_common::{Failure, MIB, Result, uri::is_reserved};
use shardmill_mongo::number;

use crate::{upstream::UpstreamServer, wire};

/// A job's settings must fit a request to the coordinator.
const MAX_COMMAND_BYTES: usize = 3 * MIB;
/// These say how to run any command. The server checks them when it gets them with `explain`.
const CHECKED_BY_EXPLAIN: [&str; 8] = [
    "$db",
    "lsid",
    "$clusterTime",
    "$readPreference",
    "apiVersion",
    "apiStrict",
    "apiDeprecationErrors",
    "maxTimeMS",
];
/// It would not check these as it does for the command itself.
const CHECKED_HERE: [&str; 3] = ["readConcern", "writeConcern", "comment"];

#[derive(Clone)]
pub struct WireCommand {
    pub document: Document,
    pub database: String,
    pub collection: String,
    /// `None` is inline.
    pub target: Option<CommandTarget>,
}

#[derive(Clone)]
pub struct CommandTarget {
    /// `None` is the input's.
    pub database: Option<String>,
    pub collection: String,
}

impl WireCommand {
    pub fn parse(raw: &RawDocument) -> Result<Self> {
        if raw.as_bytes().len() > MAX_COMMAND_BYTES {
            return Err(Failure::settings("the command is over 3 MiB"));
        }
        let document = wire::decoded(raw).ok();
        // The server must judge the very command that is run.
        let document = document.filter(|it| it.to_vec().is_ok_and(|bytes| bytes == raw.as_bytes()));
        let document = document.ok_or_else(|| {
            Failure::settings("it repeats a field, or has text that is not UTF-8")
        })?;
        let (Some(Bson::String(collection)), Ok(database)) =
            (document.values().next(), document.get_str("$db"))
        else {
            return Err(Failure::settings("it names no collection"));
        };
        let command = Self {
            database: database.into(),
            collection: collection.clone(),
            target: target_of(&document),
            document,
        };
        command.check_names()?;
        command.check_generic_fields()?;
        Ok(command)
    }

    /// The job has the proxy's login, and must not use it on what belongs to MongoDB or Shardmill.
    fn check_names(&self) -> Result<()> {
        let (last_database, last_collection) = self.last_place();
        for (database, collection) in
            [(&*self.database, &*self.collection), (last_database, last_collection)]
        {
            if is_reserved(database, collection) {
                return Err(Failure::settings(format!(
                    "{database}.{collection} belongs to MongoDB or to Shardmill"
                )));
            }
        }
        if self
            .document
            .get("query")
            .is_some_and(|query| query.to_string().contains("$$USER_ROLES"))
        {
            return Err(Failure::settings("$$USER_ROLES would be those of the proxy's login"));
        }
        Ok(())
    }

    fn check_generic_fields(&self) -> Result<()> {
        if self.document.contains_key("txnNumber") {
            return Err(Failure::settings("it is in a transaction, or is meant to be retried"));
        }
        if self.document.get_bool("apiStrict").unwrap_or(false) {
            return Err(Failure::settings("it is held to the stable API"));
        }
        match self.document.get("writeConcern") {
            Some(_) if self.target.is_none() => {
                Err(Failure::settings("it has a write concern, but its results are inline"))
            }
            Some(concern) if !concern.as_document().is_some_and(is_usual_write_concern) => {
                Err(Failure::settings(format!("a job does not take the write concern {concern}")))
            }
            _ => Ok(()),
        }
    }

    /// Refuses what this kind of server would.
    pub fn check_against(&self, server: &UpstreamServer) -> Result<()> {
        if self.target.is_some() && !server.is_writable() {
            return Err(Failure::settings("it writes, and the server is not a primary"));
        }
        let Some(concern) = self.document.get("readConcern") else { return Ok(()) };
        let is_taken = |(name, value): (&String, &Bson)| match name.as_str() {
            "level" => matches!(value.as_str(), Some("local" | "available")),
            // A job reads primaries, or else a snapshot that is newer than its own start.
            "afterClusterTime" => server.is_mongos() && value.as_timestamp().is_some(),
            _ => false,
        };
        if concern.as_document().is_some_and(|concern| concern.iter().all(is_taken)) {
            return Ok(());
        }
        Err(Failure::settings(format!("mapReduce does not take the read concern {concern}")))
    }

    pub fn namespace(&self) -> String {
        format!("{}.{}", self.database, self.collection)
    }

    /// The database and the collection of the target or, if there is none, of the input.
    pub fn last_place(&self) -> (&str, &str) {
        match &self.target {
            Some(target) => {
                (target.database.as_ref().unwrap_or(&self.database), &target.collection)
            }
            None => (&self.database, &self.collection),
        }
    }

    pub fn time_limit(&self) -> Option<Duration> {
        Some(Duration::from_millis(number(&self.document, "maxTimeMS"))).filter(|it| !it.is_zero())
    }

    /// Only what says what to compute, and where to put it.
    pub fn computation(&self) -> Document {
        let mut computation = self.document.clone();
        for field in CHECKED_BY_EXPLAIN.iter().chain(&CHECKED_HERE) {
            computation.remove(field);
        }
        computation
    }

    /// The command that has the server authorise and check this one, without running any of it.
    pub fn explanation(&self) -> Document {
        let mut explained = self.computation();
        // Whatever the verbosity, a mongod runs all of a mapReduce that it explains but the writes.
        // So the query is narrowed to an `_id` that no document has.
        let nothing = doc! {"_id": ObjectId::new()};
        let query = match explained.remove("query") {
            None | Some(Bson::Null) => nothing.into(),
            Some(Bson::Document(query)) => bson!({"$and": [query, nothing]}),
            Some(malformed) => malformed,
        };
        explained.insert("query", query);
        let mut explain = doc! {"explain": explained, "verbosity": "queryPlanner"};
        for field in CHECKED_BY_EXPLAIN {
            if let Some(value) = self.document.get(field) {
                explain.insert(field, value);
            }
        }
        explain
    }

    /// The same command, with what is left of its time limit.
    pub fn after(&self, elapsed: Duration) -> Document {
        let mut command = self.document.clone();
        if let Some(limit) = self.time_limit().filter(|limit| limit.as_millis() <= i32::MAX as u128)
        {
            command.insert("maxTimeMS", limit.saturating_sub(elapsed).as_millis().max(1) as i32);
        }
        command
    }

    /// Its read preference, as options of a URI.
    pub fn read_options(&self, server: &UpstreamServer) -> Vec<String> {
        let Ok(preference) = self.document.get_document("$readPreference") else {
            return Vec::new();
        };
        let mode = match preference.get_str("mode").unwrap_or("primary") {
            // A member runs whatever it is sent, and so may we.
            "secondary" if !server.is_mongos() => "secondaryPreferred",
            "nearest" if !server.is_mongos() && preference.contains_key("tags") => {
                "secondaryPreferred"
            }
            mode => mode,
        };
        let mut options = vec![format!("readPreference={}", escaped(mode))];
        if mode == "primary" {
            return options;
        }
        for set in preference.get_array("tags").into_iter().flatten().filter_map(Bson::as_document)
        {
            let tag = |(name, value): (&String, &Bson)| {
                format!("{}:{}", escaped(name), escaped(value.as_str().unwrap_or_default()))
            };
            options.push(format!(
                "readPreferenceTags={}",
                set.iter().map(tag).collect::<Vec<_>>().join(",")
            ));
        }
        if let seconds @ 1.. = number(preference, "maxStalenessSeconds") {
            options.push(format!("maxStalenessSeconds={seconds}"));
        }
        options
    }

    /// Its write concern, made at least as safe where a job cannot take it as it is.
    pub fn write_concern(&self) -> Option<Bson> {
        let mut concern = self.document.get("writeConcern")?.clone();
        if let Bson::Document(concern) = &mut concern {
            if concern.get("w").is_some_and(|it| it.to_string() == "0") {
                concern.insert("w", 1);
            }
            let is_journaled = is_on(concern, "j") || is_on(concern, "fsync");
            concern.remove("fsync");
            concern.remove("j");
            if is_journaled {
                concern.insert("j", true);
            }
        }
        Some(concern)
    }
}

fn is_usual_write_concern(concern: &Document) -> bool {
    // In a URI, the name of a mode would pass for a number of members.
    let has_digits_as_name = concern.get_str("w").is_ok_and(|name| name.parse::<i64>().is_ok());
    !(has_digits_as_name || is_on(concern, "j") && is_on(concern, "fsync"))
}

fn is_on(concern: &Document, flag: &str) -> bool {
    concern.get_bool(flag).unwrap_or_else(|_| number(concern, flag) != 0)
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// `None` also if `out` is malformed, which the server then says.
fn target_of(command: &Document) -> Option<CommandTarget> {
    match command.get("out")? {
        Bson::String(collection) => {
            Some(CommandTarget { database: None, collection: collection.clone() })
        }
        Bson::Document(out) => {
            let actions = ["replace", "normal", "merge", "reduce"];
            let collection = actions.iter().find_map(|action| out.get_str(action).ok())?;
            Some(CommandTarget {
                database: out.get_str("db").ok().map(Into::into),
                collection: collection.into(),
            })
        }
        _ => None,
    }
}
