//! A `mapReduce` command document, as settings.

use bson::{Bson, Document};
use shardmill_common::{
    Failure, Result,
    job::{Mode, is_uri, places},
    json,
    settings::{Settings, keys},
    uri::DatabaseUri,
};

use crate::{
    definition::{Definition, resolve},
    notice::Notice,
};

/// Options that say how the server should run the command, and not what it should compute.
const WITHOUT_EFFECT: [&str; 5] = ["verbose", "jsMode", "comment", "maxTimeMS", "readConcern"];
const READ_ELSEWHERE: [&str; 8] =
    ["mapReduce", "mapreduce", "$db", "map", "reduce", "finalize", "out", "writeConcern"];

/// The settings that run `command` against the deployment at `uri`. No file is read.
///
/// The database is the command's `$db`, or else that of `uri`.
pub fn command_settings(
    command: Document,
    uri: &str,
    notices: &mut Vec<Notice>,
) -> Result<Settings> {
    let command = MapReduceCommand { document: command, file: None, origin: String::new() };
    let Translation { options, input } = command.translate(Some(uri), notices)?;
    resolve(&[&options, &[input]])
}

pub struct MapReduceCommand {
    document: Document,
    /// The name of the file that it came from, if any.
    file: Option<String>,
    /// The shell script that made it, if one did, so that errors can cite its lines.
    origin: String,
}

/// A command as definitions. Flags may override its options, but they are part of its input.
pub struct Translation {
    pub options: Vec<Definition>,
    pub input: Definition,
}

/// The places that a command reads.
struct CommandInput {
    places: Vec<String>,
    /// The first that is a collection. The output goes to the same deployment.
    first_uri: Option<DatabaseUri>,
}

/// A collection to write, in the input's database unless it names another.
struct CommandOutput<'a> {
    mode: Mode,
    database: Option<&'a str>,
    collection: &'a str,
}

impl MapReduceCommand {
    pub fn from_file(name: String, document: Document, origin: String) -> Self {
        Self { document, file: Some(name), origin }
    }

    /// `inputs` lists the places to read. A URI among them that names no collection gets the
    /// command's.
    pub fn translate(
        &self,
        inputs: Option<&str>,
        notices: &mut Vec<Notice>,
    ) -> Result<Translation> {
        self.definitions(inputs, notices).map_err(|failure| match &self.file {
            Some(file) => failure.during(file),
            None => failure,
        })
    }

    fn definitions(&self, inputs: Option<&str>, notices: &mut Vec<Notice>) -> Result<Translation> {
        let mut options = self.simple_options()?;
        let input = self.input(inputs)?;
        if let Some(file) = &self.file {
            options.push(Definition::new(keys::SCRIPT_FILE.name, file));
        }
        options.push(Definition::new(keys::SCRIPT.name, self.script()?));

        if let Some(CommandOutput { mode, database, collection }) = self.output()? {
            options.push(Definition::new(keys::OUTPUT_MODE.name, mode.word()));
            if let Some(uri) = &input.first_uri {
                let target = uri.moved_to(database.unwrap_or(&uri.database), collection);
                let target = target.to_text(&self.write_concern()?);
                options.push(Definition::new(keys::OUTPUT.name, target));
            } else {
                notices.push(Notice::Warning(
                    "the input is not in a database, so `out` names no target; --output can".into(),
                ));
            }
        }
        let input = Definition::new(keys::INPUT.name, input.places.join("\n"));
        Ok(Translation { options, input })
    }

    /// Drivers send null for an option that is not set.
    fn get(&self, option: &str) -> Option<&Bson> {
        self.document.get(option).filter(|value| **value != Bson::Null)
    }

    /// Those that are one setting each.
    fn simple_options(&self) -> Result<Vec<Definition>> {
        let mut definitions = Vec::new();
        for (option, value) in &self.document {
            let option = option.as_str();
            let is_passed_over =
                WITHOUT_EFFECT.contains(&option) || READ_ELSEWHERE.contains(&option);
            if is_passed_over || *value == Bson::Null {
                continue;
            }
            let document = || match value {
                Bson::Document(_) => Ok(json::exact(value)),
                _ => Err(wrong(option, "a document")),
            };
            definitions.push(match option {
                "query" => Definition::new(keys::QUERY.name, document()?),
                "sort" => Definition::new(keys::SORT.name, document()?),
                "scope" => Definition::new(keys::SCOPE.name, document()?),
                "collation" => Definition::new(keys::COLLATION.name, document()?),
                "limit" => Definition::new(keys::LIMIT.name, value.to_string()),
                "bypassDocumentValidation" => {
                    Definition::new(keys::BYPASS_VALIDATION.name, value.to_string())
                }
                _ => {
                    // If this is no command at all, that is the thing to say.
                    self.collection()?;
                    return Err(Failure::settings(format!("mapReduce has no option {option:?}")));
                }
            });
        }
        Ok(definitions)
    }

    fn collection(&self) -> Result<&str> {
        let name = self.get("mapReduce").or(self.get("mapreduce"));
        name.and_then(Bson::as_str).ok_or_else(|| {
            Failure::settings(r#"expected a command, as in {"mapReduce": "COLLECTION", …}"#)
                .advise("name data with --input")
        })
    }

    fn script(&self) -> Result<String> {
        let mut functions = Vec::new();
        for name in ["map", "reduce", "finalize"] {
            let code = match self.get(name) {
                Some(Bson::String(code) | Bson::JavaScriptCode(code)) => code,
                Some(Bson::JavaScriptCodeWithScope(code)) if code.scope.is_empty() => &code.code,
                None if name == "finalize" => continue,
                _ => return Err(wrong(name, "a function, as a string or as code without a scope")),
            };
            functions.push((name, code.as_str()));
        }
        shardmill_js::script_of_functions(&functions, &self.origin)
    }

    fn input(&self, list: Option<&str>) -> Result<CommandInput> {
        let collection = self.collection()?;
        let mut input = CommandInput { places: Vec::new(), first_uri: None };
        for place in places(list.ok_or_else(no_database)?) {
            if !is_uri(place) {
                input.places.push(place.to_owned());
                continue;
            }
            let mut uri = DatabaseUri::parse(place)
                .map_err(|problem| Failure::settings(problem).during(keys::INPUT.name))?;
            if uri.collection.is_empty() {
                let database = self.get("$db").and_then(Bson::as_str).unwrap_or(&uri.database);
                if database.is_empty() {
                    return Err(no_database());
                }
                uri = uri.moved_to(database, collection);
            }
            input.places.push(uri.to_text(&[]));
            input.first_uri.get_or_insert(uri);
        }
        Ok(input)
    }

    /// `None` is inline.
    fn output(&self) -> Result<Option<CommandOutput<'_>>> {
        let malformed =
            || wrong("out", "a name, or a document with one of replace, merge, reduce and inline");
        let out = match self.get("out") {
            None => return Ok(None),
            Some(Bson::String(collection)) => {
                return Ok(Some(CommandOutput { mode: Mode::Replace, database: None, collection }));
            }
            Some(Bson::Document(out)) => out,
            Some(_) => return Err(malformed()),
        };
        let database = match out.get("db") {
            None => None,
            Some(Bson::String(name)) => Some(name.as_str()),
            Some(_) => return Err(wrong("out.db", "a name")),
        };
        let is_modifier = |name: &str| ["db", "sharded", "nonAtomic"].contains(&name);
        let actions: Vec<_> = out.iter().filter(|(name, _)| !is_modifier(name)).collect();
        let [(action, value)] = actions[..] else { return Err(malformed()) };
        let mode = match action.as_str() {
            "inline" => return Ok(None),
            "replace" | "normal" => Mode::Replace,
            "merge" => Mode::Merge,
            "reduce" => Mode::Reduce,
            _ => return Err(malformed()),
        };
        let collection = value.as_str().ok_or_else(malformed)?;
        Ok(Some(CommandOutput { mode, database, collection }))
    }

    /// As options of a URI.
    fn write_concern(&self) -> Result<Vec<String>> {
        let malformed = || wrong("writeConcern", "a document of w, j and wtimeout");
        let Some(concern) = self.get("writeConcern") else { return Ok(Vec::new()) };
        let mut options = Vec::new();
        for (name, value) in concern.as_document().ok_or_else(malformed)? {
            let option = match name.as_str() {
                "w" => "w",
                "j" => "journal",
                "wtimeout" => "wtimeoutMS",
                _ => return Err(malformed()),
            };
            let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
            // Any other character could add options of its own to the URI.
            if !text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter)) {
                return Err(malformed());
            }
            options.push(format!("{option}={text}"));
        }
        Ok(options)
    }
}

fn wrong(option: &str, expected: &str) -> Failure {
    Failure::settings(format!("{option} must be {expected}"))
}

fn no_database() -> Failure {
    Failure::settings("name its database, as in --input mongodb://host/database")
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::*;

    fn word_count() -> Document {
        doc! {
            "mapReduce": "lines",
            "map": "function () { emit(this.word, 1); }",
            "reduce": "function (word, counts) { return Array.sum(counts); }",
            "query": {"draft": false},
            "sort": null,
            "out": {"merge": "counts"},
            "writeConcern": {"w": "majority"},
            "$db": "books",
        }
    }

    #[test]
    fn a_command_in_memory_names_its_input_and_output_in_the_deployment() {
        let mut notices = Vec::new();
        let settings = command_settings(word_count(), "mongodb://host", &mut notices).unwrap();
        assert_eq!(settings.given(&keys::INPUT), Some("mongodb://host/books.lines"));
        assert_eq!(settings.given(&keys::OUTPUT), Some("mongodb://host/books.counts?w=majority"));
        assert_eq!(settings.given(&keys::OUTPUT_MODE), Some("merge"));
        assert_eq!(settings.given(&keys::QUERY), Some(r#"{"draft":false}"#));
        assert_eq!(settings.given(&keys::SORT), None);
        assert_eq!(settings.given(&keys::SCRIPT_FILE), None);
        assert!(settings.given(&keys::SCRIPT).unwrap().contains("emit(this.word, 1)"));
        assert_eq!(notices, []);
    }

    #[test]
    fn an_output_beside_a_file_is_a_notice() {
        let mut notices = Vec::new();
        let settings = command_settings(word_count(), "/lines.bson", &mut notices).unwrap();
        assert_eq!(settings.given(&keys::OUTPUT), None);
        assert!(matches!(&notices[..], [Notice::Warning(text)] if text.contains("no target")));
    }

    #[test]
    fn an_unknown_option_is_refused() {
        let mut command = word_count();
        command.insert("querry", doc! {});
        let failure = command_settings(command, "mongodb://host", &mut Vec::new()).err().unwrap();
        assert_eq!(failure.message, r#"mapReduce has no option "querry""#);
    }
}
