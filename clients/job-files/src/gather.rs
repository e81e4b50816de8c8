//! Gathers a job's settings from its files and flags.

use std::{collections::HashSet, path::Path};

use shardmill_common::{
    Failure, Result, json,
    settings::{Settings, keys, values},
    text,
};
use shardmill_pig::Program;

use crate::{
    command::MapReduceCommand,
    definition::{Definition, Expansion, resolve},
    file::read_text,
    notice::Notice,
    pig::{self, ScriptTools},
    shell,
    sources::JobSources,
    streaming, toml, xml,
};

/// The settings of each job to run, in order. Only a Pig script may have none, or several.
///
/// What the user should hear is added to `notices`, even if a failure follows.
pub fn gather_settings(
    sources: &JobSources,
    tools: &dyn ScriptTools,
    notices: &mut Vec<Notice>,
) -> Result<Vec<Settings>> {
    let mut files = JobFiles::default();
    for path in &sources.files {
        files.read(path, sources, tools, notices)?;
    }
    let flags = flag_definitions(sources, files.has_xml)?;
    let mut settings = resolve(&[&files.definitions, &flags])?;
    if let Some(command) = &files.command {
        // The command's collection completes the input, whichever source gave that.
        let translated = command.translate(settings.given(&keys::INPUT), notices)?;
        let input = [translated.input];
        settings = resolve(&[&files.definitions, &translated.options, &flags, &input])?;
    }
    streaming::add_environment(&sources.streaming, &mut settings)?;
    streaming::ship_files(&sources.streaming, &mut settings)?;
    if let (None, Some(title)) = (settings.given(&keys::TITLE), default_title(sources)) {
        settings.set(keys::TITLE.name, title)?;
    }
    match &files.pig {
        Some(program) => pig::pipelines(program, &settings),
        None => Ok(vec![settings]),
    }
}

/// Earlier files are more likely to be a site's defaults.
fn default_title(sources: &JobSources) -> Option<String> {
    values::job_name(sources.files.last()?.file_name()?.to_str()?).ok()
}

/// What the files read so far have said.
#[derive(Default)]
struct JobFiles {
    definitions: Vec<Definition>,
    /// The keys that no later file may change.
    final_keys: HashSet<String>,
    has_xml: bool,
    command: Option<MapReduceCommand>,
    pig: Option<Program>,
}

impl JobFiles {
    fn read(
        &mut self,
        path: &Path,
        sources: &JobSources,
        tools: &dyn ScriptTools,
        notices: &mut Vec<Notice>,
    ) -> Result<()> {
        // A URI given here by mistake may hold a password.
        let name = text::without_login(&path.to_string_lossy());
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        if !["js", "json", "pig", "py", "toml", "xml"].contains(&extension.as_str()) {
            return Err(Failure::settings(format!(
                "{name}: a job is a .js, .json, .pig, .py, .toml or .xml file; name data with \
                 --input"
            )));
        }
        let in_file = |failure: Failure| failure.during(&name);
        let text = read_text(path).map_err(in_file)?;
        match extension.as_str() {
            "js" => match shell::run(&name, &text, &sources.inputs)? {
                Some(call) => {
                    notices.extend(call.printed.into_iter().map(Notice::Printed));
                    self.command = Some(MapReduceCommand::from_file(name, call.command, text));
                }
                None => self.add(Definition::new(keys::SCRIPT_FILE.name, name), path, notices),
            },
            "py" => self.add(Definition::new(keys::SCRIPT_FILE.name, name), path, notices),
            "pig" => {
                let so_far =
                    || resolve(&[&self.definitions, &flag_definitions(sources, self.has_xml)?]);
                let program =
                    pig::compile(&name, path, &text, &sources.pig, tools, &so_far, notices)?;
                for (key, value) in &program.settings {
                    self.add(Definition::new(key, value), path, notices);
                }
                self.pig = Some(program);
            }
            "json" => {
                let document = json::parse_relaxed(&text).map_err(|problem| {
                    in_file(Failure::settings(problem))
                        .advise("a .json job is one mapReduce command; name data with --input")
                })?;
                self.command = Some(MapReduceCommand::from_file(name, document, String::new()));
            }
            "toml" => self.read_toml(path, &text, notices).map_err(in_file)?,
            _ => self.read_xml(path, &text, notices).map_err(in_file)?,
        }
        Ok(())
    }

    fn read_toml(&mut self, path: &Path, text: &str, notices: &mut Vec<Notice>) -> Result<()> {
        for (name, value) in toml::pairs(text)? {
            let definition = Definition {
                folder: path.parent().unwrap_or(Path::new("")).into(),
                expansion: Expansion::in_toml(&name),
                ..Definition::new(&name, value)
            };
            self.add(definition, path, notices);
        }
        Ok(())
    }

    fn read_xml(&mut self, path: &Path, text: &str, notices: &mut Vec<Notice>) -> Result<()> {
        self.has_xml = true;
        for xml::Property { name, value, is_final } in xml::properties(path, text)? {
            if let Some(value) = value {
                let definition =
                    Definition { expansion: Expansion::Textual, ..Definition::new(&name, value) };
                self.add(definition, path, notices);
            }
            if is_final {
                self.final_keys.insert(keys::current_name(&name).to_owned());
            }
        }
        Ok(())
    }

    fn add(&mut self, definition: Definition, path: &Path, notices: &mut Vec<Notice>) {
        if self.final_keys.contains(&definition.name) {
            let warning =
                format!("{} cannot change {}, which is final", path.display(), definition.name);
            notices.push(Notice::Warning(warning));
        } else {
            self.definitions.push(definition);
        }
    }
}

/// As in Hadoop, `-D` may use `${name}` if the job has an XML file.
fn flag_definitions(sources: &JobSources, has_xml: bool) -> Result<Vec<Definition>> {
    // `-io` comes first, so that `-D` can change one pipe.
    let mut definitions = streaming::pipes(&sources.streaming);
    for pair in &sources.definitions {
        let Some((name, value)) = pair.split_once('=') else {
            return Err(Failure::settings("-D takes key=value, with no space around the ="));
        };
        // JavaScript has a `${…}` of its own.
        let expands = has_xml && name.trim() != keys::SCRIPT.name;
        let expansion = if expands { Expansion::Textual } else { Expansion::None };
        definitions.push(Definition { expansion, ..Definition::new(name, value) });
    }
    definitions.extend(streaming::programs_and_inputs(&sources.streaming));
    if !sources.inputs.is_empty() {
        definitions.push(Definition::new(keys::INPUT.name, sources.inputs.join("\n")));
        definitions.push(Definition::new(keys::INPUT_DIR.name, ""));
    }
    if let Some(output) = &sources.output {
        definitions.push(Definition::new(keys::OUTPUT.name, output));
        definitions.push(Definition::new(keys::OUTPUT_DIR.name, ""));
    }
    if let Some(documents) = sources.sample {
        definitions.push(Definition::new(keys::SAMPLE.name, documents.to_string()));
    }
    if let Some(id) = &sources.id {
        definitions.push(Definition::new(keys::ID.name, id));
    }
    Ok(definitions)
}
