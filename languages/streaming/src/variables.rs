//! The environment variables that a job gives its programs.

use shardmill_common::{
    job::{is_uri, places},
    settings::{Settings, keys},
    text,
    uri::MongoUri,
};

/// Hadoop cuts longer settings short, since Linux bounds a variable's length. We leave them out.
const MAX_EXPORTED_BYTES: usize = 20 * 1024;

/// Each setting under all of its names.
pub fn exported(settings: &Settings) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    for (name, value) in settings.without(&[keys::FILES, keys::MULTI_INPUT]).iter() {
        let is_uris = name.ends_with(".uri") && is_uri(value);
        let value = if is_uris { without_logins(value) } else { value.into() };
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

/// A program may well print its environment.
fn without_logins(uris: &str) -> String {
    let show = |uri| match MongoUri::parse(uri) {
        Ok(parsed) => parsed.to_string(),
        Err(_) => text::without_login(uri),
    };
    places(uris).into_iter().map(show).collect::<Vec<_>>().join(" ")
}
