//! Settings as they were written, and how a list of them becomes a job's [`Settings`].

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use shardmill_common::{
    Failure, Result,
    job::{is_uri, one_path_a_line, places},
    settings::{Settings, keys, stages},
};

use crate::{file::read_text, variables};

/// One setting as it was written, but under its current name.
pub struct Definition {
    pub name: String,
    pub value: String,
    /// What a path in the value is relative to.
    pub folder: PathBuf,
    /// Whether `${name}` in the value stands for another setting.
    pub expands: bool,
}

impl Definition {
    pub fn new(name: &str, value: impl Into<String>) -> Self {
        let (prefix, key) = stages::split(keys::current_name(name));
        Self {
            name: format!("{prefix}{key}"),
            value: value.into(),
            folder: PathBuf::new(),
            expands: false,
        }
    }

    /// The value with its `${…}` filled in from the definitions that are `in_force`.
    fn expanded(&self, in_force: &HashMap<&str, &Self>) -> Result<String> {
        if !self.expands {
            return Ok(self.value.clone());
        }
        let name = &self.name;
        let look_up = |name: &str| Some(in_force.get(keys::current_name(name))?.value.as_str());
        match variables::expand(&self.value, look_up) {
            Ok(value) if stages::parse(name).is_some() && value.contains("${") => {
                let unknown = variables::names(&value).next().unwrap_or_default();
                Err(Failure::settings(format!(
                    "{name}: ${{{unknown}}} has no value; give -D {unknown}=…"
                )))
            }
            Ok(value) => Ok(value),
            Err(failure) if keys::find(stages::split(name).1).is_some() => {
                Err(failure.during(name))
            }
            // Hadoop complains only of a key that is read.
            Err(_) => Ok(self.value.clone()),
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
        if definition.expands {
            variable_names.extend(variables::names(&definition.value));
        }
    }

    let mut settings = Settings::default();
    for definition in definitions {
        let name = definition.name.as_str();
        let is_overridden = !std::ptr::eq(in_force[name], definition);
        if is_overridden {
            continue;
        }
        let value = definition.expanded(&in_force)?;
        // The name of a variable, such as `mongo.host`, may look like a misspelt key.
        let is_only_variable = keys::find(name).is_none() && variable_names.contains(name);
        if let Err(failure) = set_with_paths(&mut settings, name, &value, &definition.folder)
            && !is_only_variable
        {
            return Err(failure);
        }
    }
    Ok(settings)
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
    } else if [keys::INPUT.name, keys::OUTPUT.name, keys::OUTPUT_DIR.name].contains(&key) {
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
