//! A `mapReduce` command document, as settings.

use bson::{Bson, Document};
use shardmill_common::{
    Failure, Result,
    job::{Mode, is_uri, places},
    json,
    settings::keys,
    uri::MongoUri,
};

use super::Definition;

/// Options that say how the server should run the command, and not what it should compute.
const WITHOUT_EFFECT: [&str; 5] = ["verbose", "jsMode", "comment", "maxTimeMS", "readConcern"];
const READ_ELSEWHERE: [&str; 8] =
    ["mapReduce", "mapreduce", "$db", "map", "reduce", "finalize", "out", "writeConcern"];

pub struct Command {
    pub name: String,
    pub document: Document,
    /// The shell script that made it, if one did.
    pub origin: String,
}

/// A collection to write, in the input's database unless it names another.
struct Out<'a> {
    mode: Mode,
    database: Option<&'a str>,
    collection: &'a str,
}

impl Command {
    /// Its settings and, apart from them, `input` with the command's collection filled in.
    pub(super) fn definitions(&self, input: Option<&str>) -> Result<(Vec<Definition>, Definition)> {
        let all = || {
            let (mut definitions, (input, uri)) = (self.options()?, self.input(input)?);
            definitions.extend([
                Definition::new(keys::SCRIPT_FILE.name, &self.name),
                Definition::new(keys::SCRIPT.name, self.script()?),
            ]);
            definitions.extend(self.output(uri.as_ref())?);
            Ok((definitions, Definition::new(keys::INPUT.name, input)))
        };
        all().map_err(|failure: Failure| failure.during(&self.name))
    }

    /// Drivers send null for an option that is not set.
    fn get(&self, option: &str) -> Option<&Bson> {
        self.document.get(option).filter(|value| **value != Bson::Null)
    }

    fn options(&self) -> Result<Vec<Definition>> {
        let mut definitions = Vec::new();
        for (option, value) in self.document.iter().filter(|(_, value)| **value != Bson::Null) {
            let (key, text) = match (option.as_str(), value) {
                ("query", Bson::Document(_)) => (keys::QUERY, json::exact(value)),
                ("sort", Bson::Document(_)) => (keys::SORT, json::exact(value)),
                ("scope", Bson::Document(_)) => (keys::SCOPE, json::exact(value)),
                ("collation", Bson::Document(_)) => (keys::COLLATION, json::exact(value)),
                ("query" | "sort" | "scope" | "collation", _) => {
                    return Err(wrong(option, "a document"));
                }
                ("limit", _) => (keys::LIMIT, value.to_string()),
                ("bypassDocumentValidation", _) => (keys::BYPASS_VALIDATION, value.to_string()),
                (other, _)
                    if WITHOUT_EFFECT.contains(&other) || READ_ELSEWHERE.contains(&other) =>
                {
                    continue;
                }
                _ if self.collection().is_err() => break,
                _ => return Err(Failure::settings(format!("mapReduce has no option {option:?}"))),
            };
            definitions.push(Definition::new(key.name, text));
        }
        Ok(definitions)
    }

    fn collection(&self) -> Result<&str> {
        self.get("mapReduce").or(self.get("mapreduce")).and_then(Bson::as_str).ok_or_else(|| {
            Failure::settings("expected a command, as in {\"mapReduce\": \"COLLECTION\", …}; name data with --input")
        })
    }

    fn script(&self) -> Result<String> {
        let mut functions = Vec::new();
        for name in ["map", "reduce", "finalize"] {
            match self.get(name) {
                Some(Bson::String(code) | Bson::JavaScriptCode(code)) => {
                    functions.push((name, code.as_str()))
                }
                Some(Bson::JavaScriptCodeWithScope(code)) if code.scope.is_empty() => {
                    functions.push((name, &code.code))
                }
                None if name == "finalize" => {}
                _ => return Err(wrong(name, "a function, as a string or as code without a scope")),
            }
        }
        shardmill_worker::script_of_functions(&functions, &self.origin)
    }

    /// Also returns the first URI.
    fn input(&self, list: Option<&str>) -> Result<(String, Option<MongoUri>)> {
        let (collection, mut first) = (self.collection()?, None);
        let no_database =
            || Failure::settings("name its database, as in --input mongodb://host/database");
        let complete = |place: &str| {
            if !is_uri(place) {
                return Ok(place.to_owned());
            }
            let mut uri = MongoUri::parse(place)
                .map_err(|problem| Failure::settings(problem).during(keys::INPUT.name))?;
            if uri.collection.is_empty() {
                let database = self.get("$db").and_then(Bson::as_str).unwrap_or(&uri.database);
                uri = uri.moved_to(
                    Some(database).filter(|name| !name.is_empty()).ok_or_else(no_database)?,
                    collection,
                );
            }
            first.get_or_insert_with(|| uri.clone());
            Ok(uri.to_text(&[]))
        };
        let places = places(list.ok_or_else(no_database)?)
            .into_iter()
            .map(complete)
            .collect::<Result<Vec<_>>>()?;
        Ok((places.join("\n"), first))
    }

    fn output(&self, input: Option<&MongoUri>) -> Result<Vec<Definition>> {
        let Some(Out { mode, database, collection }) = self.out()? else { return Ok(Vec::new()) };
        let mut definitions = vec![Definition::new(keys::OUTPUT_MODE.name, mode.word())];
        match input {
            Some(input) => {
                let target = input.moved_to(database.unwrap_or(&input.database), collection);
                definitions.push(Definition::new(
                    keys::OUTPUT.name,
                    target.to_text(&self.write_concern()?),
                ));
            }
            None => eprintln!(
                "warning: the input is not in a database, so `out` names no target; --output can"
            ),
        }
        Ok(definitions)
    }

    /// `None` is inline.
    fn out(&self) -> Result<Option<Out<'_>>> {
        let expected =
            || wrong("out", "a name, or a document with one of replace, merge, reduce and inline");
        let out = match self.get("out") {
            None => return Ok(None),
            Some(Bson::String(collection)) => {
                return Ok(Some(Out { mode: Mode::Replace, database: None, collection }));
            }
            Some(other) => other.as_document().ok_or_else(expected)?,
        };
        let database = out
            .get("db")
            .map(|name| name.as_str().ok_or_else(|| wrong("out.db", "a name")))
            .transpose()?;
        let forms: Vec<_> = out
            .iter()
            .filter(|(name, _)| !["db", "sharded", "nonAtomic"].contains(&name.as_str()))
            .collect();
        let [(form, value)] = forms[..] else { return Err(expected()) };
        let mode = match form.as_str() {
            "inline" => return Ok(None),
            "replace" | "normal" => Mode::Replace,
            "merge" => Mode::Merge,
            "reduce" => Mode::Reduce,
            _ => return Err(expected()),
        };
        Ok(Some(Out { mode, database, collection: value.as_str().ok_or_else(expected)? }))
    }

    /// As options of a URI.
    fn write_concern(&self) -> Result<Vec<String>> {
        let expected = || wrong("writeConcern", "a document of w, j and wtimeout");
        let Some(concern) = self.get("writeConcern") else { return Ok(Vec::new()) };
        let option = |(name, value): (&String, &Bson)| {
            let names = [("w", "w"), ("j", "journal"), ("wtimeout", "wtimeoutMS")];
            let (_, option) = names.iter().find(|(own, _)| own == name).ok_or_else(expected)?;
            let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
            let is_plain =
                text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
            is_plain.then(|| format!("{option}={text}")).ok_or_else(expected)
        };
        concern.as_document().ok_or_else(expected)?.iter().map(option).collect()
    }
}

fn wrong(option: &str, expected: &str) -> Failure {
    Failure::settings(format!("{option} must be {expected}"))
}
