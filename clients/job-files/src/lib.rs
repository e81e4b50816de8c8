//! Gathers a job's settings from its files and flags.

mod command;
mod pig;
mod streaming;
mod toml;
mod variables;
mod xml;

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
};

use command::Command;
use encoding_rs_io::DecodeReaderBytesBuilder;
use shardmill_common::{
    Failure, MIB, Result,
    job::{is_uri, one_path_a_line, places},
    json,
    settings::{Settings, keys, stages},
    text,
};

use crate::args::JobArgs;

/// A job's settings travel in one gRPC request, which may hold 4 MiB.
const MAX_FILE_BYTES: u64 = 3 * MIB as u64;

/// One setting as it was written.
#[derive(Clone)]
struct Definition {
    name: String,
    value: String,
    /// What a path in the value is relative to.
    folder: PathBuf,
    /// Whether `${name}` in the value stands for another setting.
    expands: bool,
}

impl Definition {
    fn new(name: &str, value: impl Into<String>) -> Self {
        let (prefix, key) = stages::split(keys::current_name(name));
        Self {
            name: format!("{prefix}{key}"),
            value: value.into(),
            folder: PathBuf::new(),
            expands: false,
        }
    }
}

/// Later sources override earlier ones: `-conf` files, the job's file, `-D`, and then the other flags.
/// `None` if there is nothing to run.
pub fn settings(args: &JobArgs) -> Result<Option<Settings>> {
    let mut files = Files::default();
    args.conf.iter().chain(&args.job).try_for_each(|path| files.read(path, args))?;
    let flags = flags(args, files.has_xml)?;
    let mut settings = resolve(files.definitions.iter().chain(&flags))?;
    if let Some(command) = files.command {
        let (own, input) = command.definitions(settings.given(&keys::INPUT))?;
        settings = resolve(files.definitions.iter().chain(&own).chain(&flags).chain([&input]))?;
    }
    streaming::ship_files(&args.streaming, &mut settings)?;
    let Some(program) = files.pig else { return Ok(Some(settings)) };
    if [keys::INPUT, keys::OUTPUT].iter().any(|key| settings.given(key).is_some()) {
        return Err(Failure::settings(
            "a Pig script says what to LOAD and STORE; pass places to it with -param",
        ));
    }
    let Some(pipeline) = pig::pipeline(&program, &settings)? else { return Ok(None) };
    let mut anchored = Settings::default();
    pipeline.iter().try_for_each(|(name, value)| set(&mut anchored, name, value, Path::new("")))?;
    Ok(Some(anchored))
}

#[derive(Default)]
struct Files {
    definitions: Vec<Definition>,
    /// The keys that no later file may change.
    finals: HashSet<String>,
    has_xml: bool,
    command: Option<Command>,
    pig: Option<shardmill_pig::Program>,
}

impl Files {
    fn read(&mut self, path: &Path, args: &JobArgs) -> Result<()> {
        let name = text::without_login(&path.to_string_lossy());
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        if !["js", "json", "pig", "py", "toml", "xml"].contains(&extension.as_str()) {
            return Err(Failure::settings(format!(
                "{name}: a job is a .js, .json, .pig, .py, .toml or .xml file; name data with --input"
            )));
        }
        let within = |failure: Failure| failure.during(&name);
        let text = read_text(path).map_err(within)?;
        match extension.as_str() {
            "js" => match shardmill_worker::run_as_shell(&name, &text)? {
                Some(call) => {
                    call.printed.iter().for_each(|line| eprintln!("{line}"));
                    self.command = Some(Command { name, document: call.command, origin: text });
                }
                None => self.add(Definition::new(keys::SCRIPT_FILE.name, name), path),
            },
            "py" => self.add(Definition::new(keys::SCRIPT_FILE.name, name), path),
            "pig" => {
                let program = pig::compile(&name, path, &text, &args.pig)?;
                program
                    .settings
                    .iter()
                    .for_each(|(name, value)| self.add(Definition::new(name, value), path));
                self.pig = Some(program);
            }
            "json" => {
                let advice = "a .json job is one mapReduce command; name data with --input";
                let document = json::parse_relaxed(&text)
                    .map_err(|it| within(Failure::settings(it)).advise(advice))?;
                self.command = Some(Command { name, document, origin: String::new() });
            }
            "toml" => {
                for (name, value) in toml::pairs(&text).map_err(within)? {
                    let folder = path.parent().unwrap_or(Path::new("")).into();
                    let expands = stages::parse(&name)
                        .is_some_and(|it| [keys::INPUT.name, keys::OUTPUT.name].contains(&it.key));
                    self.add(Definition { folder, expands, ..Definition::new(&name, value) }, path);
                }
            }
            _ => {
                self.has_xml = true;
                for xml::Property { name, value, is_final } in
                    xml::properties(path, &text).map_err(within)?
                {
                    value.into_iter().for_each(|it| {
                        self.add(Definition { expands: true, ..Definition::new(&name, it) }, path)
                    });
                    self.finals.extend(is_final.then(|| keys::current_name(&name).to_owned()));
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, definition: Definition, path: &Path) {
        if self.finals.contains(&definition.name) {
            eprintln!(
                "warning: {} cannot change {}, which is final",
                path.display(),
                definition.name
            );
        } else {
            self.definitions.push(definition);
        }
    }
}

fn flags(args: &JobArgs, expands: bool) -> Result<Vec<Definition>> {
    // `-io` comes first, so that `-D` can change one pipe.
    let mut definitions = streaming::pipes(&args.streaming);
    for pair in &args.define {
        let (name, value) = pair
            .split_once('=')
            .ok_or_else(|| Failure::settings("-D takes key=value, with no space around the ="))?;
        // JavaScript has a `${…}` of its own.
        let expands = expands && name.trim() != keys::SCRIPT.name;
        definitions.push(Definition { expands, ..Definition::new(name, value) });
    }
    definitions.extend(streaming::commands(&args.streaming));
    if !args.input.is_empty() {
        definitions.extend([
            Definition::new(keys::INPUT.name, args.input.join("\n")),
            Definition::new(keys::INPUT_DIR.name, ""),
        ]);
    }
    if let Some(output) = &args.output {
        definitions.extend([
            Definition::new(keys::OUTPUT.name, output),
            Definition::new(keys::OUTPUT_DIR.name, ""),
        ]);
    }
    definitions.extend(
        args.sample.map(|documents| Definition::new(keys::SAMPLE.name, documents.to_string())),
    );
    definitions.extend(args.id.iter().map(|id| Definition::new(keys::ID.name, id)));
    Ok(definitions)
}

/// The settings that the last definition of each key gives.
fn resolve<'a>(definitions: impl Iterator<Item = &'a Definition> + Clone) -> Result<Settings> {
    let last: HashMap<_, _> =
        definitions.clone().map(|definition| (definition.name.as_str(), definition)).collect();
    let variables: HashSet<_> = definitions
        .clone()
        .filter(|it| it.expands)
        .flat_map(|it| variables::names(&it.value))
        .collect();
    let mut settings = Settings::default();
    for definition in
        definitions.filter(|&definition| std::ptr::eq(last[definition.name.as_str()], definition))
    {
        let Definition { name, value, folder, expands } = definition;
        let look_up = |name: &str| {
            last.get(keys::current_name(name)).map(|definition| definition.value.as_str())
        };
        let value = match expands.then(|| variables::expand(value, look_up)) {
            Some(Ok(expanded)) if stages::parse(name).is_some() && expanded.contains("${") => {
                let unknown = variables::names(&expanded).next().unwrap_or_default();
                return Err(Failure::settings(format!(
                    "{name}: ${{{unknown}}} has no value; give -D {unknown}=…"
                )));
            }
            Some(Ok(expanded)) => expanded,
            // Hadoop complains only of a key that is read.
            Some(Err(failure)) if keys::find(stages::split(name).1).is_some() => {
                return Err(failure.during(name));
            }
            _ => value.clone(),
        };
        // A variable may have a name that would otherwise be taken for a misspelt key, such as `mongo.host`.
        if let Err(failure) = set(&mut settings, name, &value, folder)
            && (keys::find(name).is_some() || !variables.contains(name.as_str()))
        {
            return Err(failure);
        }
    }
    Ok(settings)
}

/// Sets one key, where a path in its value is relative to `folder`.
fn set(settings: &mut Settings, name: &str, value: &str, folder: &Path) -> Result<()> {
    let anchored = |place: &str| {
        let path = folder.join(place);
        if is_uri(place) {
            place.into()
        } else {
            std::path::absolute(&path).unwrap_or(path).to_string_lossy().into_owned()
        }
    };
    let all_anchored = |list: &str, separator| {
        places(list).into_iter().map(anchored).collect::<Vec<_>>().join(separator)
    };
    let (prefix, key) = stages::split(name);
    if key == keys::SCRIPT_FILE.name && !value.trim().is_empty() {
        let path = folder.join(value.trim());
        let is_python =
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("py"));
        let source = read_text(&path).map_err(|failure| failure.during(path.display()))?;
        settings.set(
            &format!("{prefix}{}", if is_python { keys::PYTHON_SOURCE } else { keys::SCRIPT }.name),
            source,
        )?;
        settings.set(name, path.to_string_lossy())
    } else if key == keys::INPUT_DIR.name {
        settings.set(name, all_anchored(&one_path_a_line(value), ","))
    } else if [keys::INPUT.name, keys::OUTPUT.name, keys::OUTPUT_DIR.name].contains(&key) {
        settings.set(name, all_anchored(value, "\n"))
    } else {
        settings.set(name, value)
    }
}

fn read_text(path: &Path) -> Result<String> {
    let file = File::open(path).map_err(Failure::settings)?.take(MAX_FILE_BYTES + 1);
    let mut text = String::new();
    let read = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(file)
        .read_to_string(&mut text);
    if path.metadata().is_ok_and(|metadata| metadata.len() > MAX_FILE_BYTES)
        || text.len() as u64 > MAX_FILE_BYTES
    {
        return Err(Failure::settings(format!(
            "a job's file may hold at most {} MiB",
            MAX_FILE_BYTES / MIB as u64
        )));
    }
    read.map(|_| text).map_err(|error| match error.kind() {
        ErrorKind::InvalidData => Failure::settings(
            "it is not UTF-8, or UTF-16 with a byte-order mark; save it as one of those",
        ),
        _ => Failure::settings(error),
    })
}
