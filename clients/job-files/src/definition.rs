//! Settings as they were written, and how a list of them becomes a job's [`Settings`].

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use bson::Document;
use shardmill_common::{
    Failure, Result,
    job::{is_uri, one_path_a_line, places},
    json,
    settings::{Key, Settings, keys, stages},
    uri::DatabaseUri,
};

use crate::{file::read_text, python, variables};

/// One setting as it was written, but under its current name.
pub struct Definition {
    pub name: String,
    pub value: String,
    /// What a path in the value is relative to.
    pub folder: PathBuf,
    pub expansion: Expansion,
}

/// What `${name}` in a value means.
#[derive(Clone, Copy, PartialEq)]
pub enum Expansion {
    /// Nothing but itself.
    None,
    /// The text of another setting, as in Hadoop.
    Textual,
    /// Another setting as one value, in a setting that the first release left as it was written.
    AsValue,
}

impl Expansion {
    /// For a setting in a TOML file. Code and command lines have a `${…}` of their own.
    pub fn in_toml(name: &str) -> Self {
        let (stage, key) = stages::split(name);
        let key = keys::current_name(key);
        let is_ours = keys::find(key).is_some() || (!stage.is_empty() && key == "limit");
        if !stage.is_empty() && [keys::INPUT.name, keys::OUTPUT.name].contains(&key) {
            Self::Textual
        } else if is_ours && CODE.iter().all(|code| code.name != key) {
            Self::AsValue
        } else {
            Self::None
        }
    }
}

const CODE: [Key; 10] = [
    keys::SCRIPT,
    keys::PYTHON_MODULES,
    keys::PYTHON_SOURCE,
    keys::PIG,
    keys::SCOPE,
    keys::FILES,
    keys::ENVIRONMENT,
    keys::STREAM_MAPPER,
    keys::STREAM_COMBINER,
    keys::STREAM_REDUCER,
];

impl Definition {
    pub fn new(name: &str, value: impl Into<String>) -> Self {
        let (prefix, key) = stages::split(keys::current_name(name));
        Self {
            name: format!("{prefix}{key}"),
            value: value.into(),
            folder: PathBuf::new(),
            expansion: Expansion::None,
        }
    }

    /// The value with its `${…}` filled in from the definitions that are `in_force`.
    fn expanded(&self, in_force: &HashMap<&str, &Self>) -> Result<String> {
        let name = &self.name;
        let key = keys::find(stages::split(name).1);
        let look_up = |name: &str| Some(in_force.get(keys::current_name(name))?.value.as_str());
        let is_json = key.is_some_and(|key| key.kind == "JSON");
        let expanded = match self.expansion {
            Expansion::None => return Ok(self.value.clone()),
            Expansion::AsValue if is_json => variables::expand_json(&self.value, look_up),
            Expansion::AsValue | Expansion::Textual => variables::expand(&self.value, look_up),
        };
        match expanded {
            Ok(value) => Ok(value),
            Err(failure) if key.is_some() => Err(failure.during(name)),
            // Hadoop complains only of a key that is read.
            Err(_) => Ok(self.value.clone()),
        }
    }

    /// A filter that still has one would match nothing, and an output would get a strange name.
    fn refuse_unfilled(&self, value: &str) -> Result<()> {
        let is_strict = match self.expansion {
            Expansion::None => false,
            Expansion::Textual => stages::parse(&self.name).is_some(),
            Expansion::AsValue => true,
        };
        let is_own = |name: &&str| variables::names(&self.value).any(|own| own == *name);
        let unfilled = variables::names(value)
            .find(|name| self.expansion == Expansion::Textual || is_own(name));
        match unfilled {
            Some(unknown) if is_strict => Err(Failure::settings(format!(
                "{}: ${{{unknown}}} has no value; give -D {unknown}=…",
                self.name
            ))),
            _ => Ok(()),
        }
    }
}

/// The settings that the last definition of each key gives.
pub fn resolve(layers: &[&[Definition]]) -> Result<Settings> {
    let definitions = layers.iter().copied().flatten();
    let mut in_force = HashMap::new();
    let mut variable_names = HashSet::new();
    for definition in definitions.clone() {
        in_force.insert(definition.name.as_str(), definition);
        if definition.expansion != Expansion::None {
            variable_names.extend(variables::names(&definition.value));
        }
    }
    let mut expanded = Vec::new();
    for definition in definitions.filter(|it| std::ptr::eq(in_force[it.name.as_str()], *it)) {
        let value = definition.expanded(&in_force)?;
        definition.refuse_unfilled(&value)?;
        expanded.push((definition, value));
    }

    let secrets = secret_variables(&expanded, &in_force);
    let mut settings = Settings::default();
    let mut as_written = Document::new();
    for (definition, value) in &expanded {
        let name = definition.name.as_str();
        let is_secret = secrets.contains(name);
        let kept = if is_secret { hidden(value) } else { value.clone() };
        // The name of a variable, such as `mongo.host`, may look like a misspelt key.
        let is_only_variable = keys::find(name).is_none() && variable_names.contains(name);
        match set_with_paths(&mut settings, name, &kept, &definition.folder) {
            Err(failure) if !is_only_variable => return Err(failure),
            Ok(()) if is_secret => drop(as_written.insert(name, value)),
            Ok(()) if definition.expansion == Expansion::AsValue && *value != definition.value => {
                as_written.insert(name, &definition.value);
            }
            _ => {}
        }
    }
    ship_modules(&mut settings)?;
    if settings.given(&keys::ID).is_some() && !as_written.is_empty() {
        settings.set(keys::AS_WRITTEN.name, json::exact(as_written))?;
    }
    Ok(settings)
}

/// Adds the modules beside each Python file, unless the job says which to send.
fn ship_modules(settings: &mut Settings) -> Result<()> {
    let all: HashMap<_, _> = settings.clone().into_pairs().collect();
    for (name, path) in &all {
        let (prefix, key) = stages::split(name);
        let own = |key: Key| format!("{prefix}{}", key.name);
        let is_given = all.contains_key(&own(keys::PYTHON_MODULES))
            || all.contains_key(keys::PYTHON_MODULES.name);
        if let Some(source) = all.get(&own(keys::PYTHON_SOURCE))
            && key == keys::SCRIPT_FILE.name
            && !is_given
        {
            let modules =
                python::modules_beside(Path::new(path).parent().unwrap_or(Path::new("")), source)?;
            if !modules.is_empty() {
                settings.set(&own(keys::PYTHON_MODULES), json::exact(modules))?;
            }
        }
    }
    Ok(())
}

/// The variables that bring a password into a URI. Job code has no need to see that.
fn secret_variables<'a>(
    expanded: &[(&'a Definition, String)],
    in_force: &HashMap<&str, &Definition>,
) -> HashSet<&'a str> {
    let mut secrets = HashSet::new();
    for (definition, value) in expanded.iter().filter(|(it, _)| it.expansion != Expansion::None) {
        let uris = places(value).into_iter().filter_map(|place| DatabaseUri::parse(place).ok());
        for uri in uris {
            let Some(password) = uri.password().filter(|it| !it.is_empty()) else { continue };
            let has_it =
                |name: &&str| in_force.get(name).is_some_and(|it| it.value.contains(password));
            let variables = variables::names(&definition.value);
            secrets.extend(variables.filter(|name| keys::find(name).is_none()).filter(has_it));
        }
    }
    secrets
}

fn hidden(value: &str) -> String {
    DatabaseUri::parse(value).map_or("(hidden)".into(), |uri| uri.without_secrets())
}

/// Sets one key so that it means the same on any host: a script's file is read, and paths that are
/// relative to `folder` become absolute.
pub fn set_with_paths(
    settings: &mut Settings,
    name: &str,
    value: &str,
    folder: &Path,
) -> Result<()> {
    let (prefix, key) = stages::split(name);
    if key == keys::SCRIPT_FILE.name && !value.trim().is_empty() {
        let path = folder.join(value.trim());
        let source = read_text(&path).map_err(|failure| failure.during(path.display()))?;
        let is_python = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("py"));
        let source_key = if is_python { keys::PYTHON_SOURCE } else { keys::SCRIPT };
        settings.set(&format!("{prefix}{}", source_key.name), source)?;
        settings.set(name, path.to_string_lossy())
    } else if key == keys::INPUT_DIR.name {
        settings.set(name, absolute_places(&one_path_a_line(value), folder).join(","))
    } else if [keys::INPUT.name, keys::OUTPUT.name, keys::OUTPUT_DIR.name, keys::FAILED_OUTPUT.name]
        .contains(&key)
    {
        settings.set(name, absolute_places(value, folder).join("\n"))
    } else {
        settings.set(name, value)
    }
}

fn absolute_places(list: &str, folder: &Path) -> Vec<String> {
    let absolute = |place: &str| {
        if is_uri(place) {
            return place.to_owned();
        }
        let path = folder.join(place);
        std::path::absolute(&path).unwrap_or(path).to_string_lossy().into_owned()
    };
    places(list).into_iter().map(absolute).collect()
}
