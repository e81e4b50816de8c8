//! Gathers a job's settings from its files and flags.

mod command;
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
    settings::{Settings, keys},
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
        Self { name: keys::current_name(name).into(), value: value.into(), folder: PathBuf::new(), expands: false }
    }
}

/// Later sources override earlier ones: `-conf` files, the job's file, `-D`, and then the other flags.
pub fn settings(args: &JobArgs) -> Result<Settings> {
    let mut files = Files::default();
    args.conf.iter().chain(&args.job).try_for_each(|path| files.read(path))?;
    let flags = flags(args, files.has_xml)?;
    let mut settings = resolve(files.definitions.iter().chain(&flags))?;
    if let Some(command) = files.command {
        let (own, input) = command.definitions(settings.given(&keys::INPUT))?;
        settings = resolve(files.definitions.iter().chain(&own).chain(&flags).chain([&input]))?;
    }
    streaming::ship_files(&args.streaming, &mut settings)?;
    Ok(settings)
}

#[derive(Default)]
struct Files {
    definitions: Vec<Definition>,
    /// The keys that no later file may change.
    finals: HashSet<String>,
    has_xml: bool,
    command: Option<Command>,
}

impl Files {
    fn read(&mut self, path: &Path) -> Result<()> {
        let name = text::without_login(&path.to_string_lossy());
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        if !["js", "json", "toml", "xml"].contains(&extension.as_str()) {
            return Err(Failure::settings(format!(
                "{name}: a job is a .js, .json, .toml or .xml file; name data with --input"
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
            "json" => {
                let advice = "a .json job is one mapReduce command; name data with --input";
                let document = json::parse_relaxed(&text).map_err(|it| within(Failure::settings(it)).advise(advice))?;
                self.command = Some(Command { name, document, origin: String::new() });
            }
            "toml" => {
                for (name, value) in toml::pairs(&text).map_err(within)? {
                    let folder = path.parent().unwrap_or(Path::new("")).into();
                    self.add(Definition { folder, ..Definition::new(&name, value) }, path);
                }
            }
            _ => {
                self.has_xml = true;
                for xml::Property { name, value, is_final } in xml::properties(path, &text).map_err(within)? {
                    value
                        .into_iter()
                        .for_each(|it| self.add(Definition { expands: true, ..Definition::new(&name, it) }, path));
                    self.finals.extend(is_final.then(|| keys::current_name(&name).to_owned()));
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, definition: Definition, path: &Path) {
        if self.finals.contains(&definition.name) {
            eprintln!("warning: {} cannot change {}, which is final", path.display(), definition.name);
        } else {
            self.definitions.push(definition);
        }
    }
}

fn flags(args: &JobArgs, expands: bool) -> Result<Vec<Definition>> {
    // `-io` comes first, so that `-D` can change one pipe.
    let mut definitions = streaming::pipes(&args.streaming);
    for pair in &args.define {
        let (name, value) =
            pair.split_once('=').ok_or_else(|| Failure::settings("-D takes key=value, with no space around the ="))?;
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
        definitions.extend([Definition::new(keys::OUTPUT.name, output), Definition::new(keys::OUTPUT_DIR.name, "")]);
    }
    definitions.extend(args.sample.map(|documents| Definition::new(keys::SAMPLE.name, documents.to_string())));
    definitions.extend(args.id.iter().map(|id| Definition::new(keys::ID.name, id)));
    Ok(definitions)
}

/// The settings that the last definition of each key gives.
fn resolve<'a>(definitions: impl Iterator<Item = &'a Definition> + Clone) -> Result<Settings> {
    let last: HashMap<_, _> = definitions.clone().map(|definition| (definition.name.as_str(), definition)).collect();
    let variables: HashSet<_> =
        definitions.clone().filter(|it| it.expands).flat_map(|it| variables::names(&it.value)).collect();
    let mut settings = Settings::default();
    for definition in definitions.filter(|&definition| std::ptr::eq(last[definition.name.as_str()], definition)) {
        let Definition { name, value, folder, expands } = definition;
        let look_up = |name: &str| last.get(keys::current_name(name)).map(|definition| definition.value.as_str());
        let value = match expands.then(|| variables::expand(value, look_up)) {
            Some(Ok(expanded)) => expanded,
            // Hadoop complains only of a key that is read.
            Some(Err(failure)) if keys::find(name).is_some() => return Err(failure.during(name)),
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
    let all_anchored =
        |list: &str, separator| places(list).into_iter().map(anchored).collect::<Vec<_>>().join(separator);
    if name == keys::SCRIPT_FILE.name && !value.trim().is_empty() {
        let path = folder.join(value.trim());
        settings.set(keys::SCRIPT.name, read_text(&path).map_err(|failure| failure.during(path.display()))?)?;
        settings.set(name, path.to_string_lossy())
    } else if name == keys::INPUT_DIR.name {
        settings.set(name, all_anchored(&one_path_a_line(value), ","))
    } else if [keys::INPUT.name, keys::OUTPUT.name, keys::OUTPUT_DIR.name].contains(&name) {
        settings.set(name, all_anchored(value, "\n"))
    } else {
        settings.set(name, value)
    }
}

fn read_text(path: &Path) -> Result<String> {
    let file = File::open(path).map_err(Failure::settings)?.take(MAX_FILE_BYTES + 1);
    let mut text = String::new();
    let read =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file).read_to_string(&mut text);
    if path.metadata().is_ok_and(|metadata| metadata.len() > MAX_FILE_BYTES) || text.len() as u64 > MAX_FILE_BYTES {
        return Err(Failure::settings(format!("a job's file may hold at most {} MiB", MAX_FILE_BYTES / MIB as u64)));
    }
    read.map(|_| text).map_err(|error| match error.kind() {
        ErrorKind::InvalidData => {
            Failure::settings("it is not UTF-8, or UTF-16 with a byte-order mark; save it as one of those")
        }
        _ => Failure::settings(error),
    })
}
