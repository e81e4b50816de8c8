//! The environment variables that a job gives its programs.

use shardmill_common::{
    redact,
    settings::{Settings, keys},
};

/// Hadoop cuts longer settings short, since Linux bounds a variable's length. We leave them out.
const MAX_EXPORTED_BYTES: usize = 20 * 1024;

/// Each setting under all of its names.
pub fn exported(settings: &Settings) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    for (name, value) in settings.without(&[keys::FILES, keys::MULTI_INPUT]).iter() {
        // A program may well print its environment. Only a URI of MongoDB's is no business of its.
        let names_mongodb = value.contains("mongodb") || name.ends_with(".uri");
        let value = if names_mongodb { redact::setting(value) } else { value.into() };
        if value.len() > MAX_EXPORTED_BYTES || value.contains('\0') {
            continue;
        }
        let old_names = keys::find(name).map_or(&[][..], |key| key.old_names);
        for name in old_names.iter().chain([&name]) {
            let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            variables.push((name, value.clone()));
        }
    }
    variables
}
