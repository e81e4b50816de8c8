//! A job as users give it: a flat map of keys, whether it came from a file, `-D` or gRPC.

pub mod keys;
pub mod stages;
pub mod values;

use std::collections::BTreeMap;

pub use keys::Key;

use crate::{Failure, Result, redact, text};

#[derive(Clone, Default)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// Sets a key by its current or an old name, replacing any earlier value.
    pub fn set(&mut self, name: &str, value: impl Into<String>) -> Result<()> {
        if let Some(stages::StageKey { prefix, key, .. }) = stages::parse(name.trim()) {
            self.0.insert(format!("{prefix}{key}"), value.into());
            return Ok(());
        }
        let name = name.trim();
        let name = match keys::find(name) {
            Some(key) => key.name,
            None if keys::is_ignored(name) => name,
            None => refuse_if_misspelt(name)?,
        };
        self.0.insert(name.to_owned(), value.into());
        Ok(())
    }

    pub fn from_pairs(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let mut settings = Self::default();
        for (name, value) in pairs {
            let earlier = keys::find(name.trim()).and_then(|key| settings.given(key));
            if earlier.is_some_and(|earlier| earlier != value) {
                return Err(Failure::settings(format!(
                    "{name} is also set under another of its names; keep one"
                )));
            }
            settings.set(&name, value)?;
        }
        Ok(settings)
    }

    pub fn filtered(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        Self(
            self.iter()
                .filter(|(name, _)| is_kept(name))
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    pub fn without<'k>(&self, keys: impl IntoIterator<Item = &'k Key>) -> Self {
        let mut rest = self.clone();
        for key in keys {
            rest.0.remove(key.name);
        }
        rest
    }

    pub fn overridden_by(mut self, other: &Self) -> Self {
        self.0.extend(other.0.clone());
        self
    }

    /// Gives each job after a command's first an `--id` of its own. `number` counts from 1.
    pub fn number_the_id(&mut self, number: u32) {
        if let Some(id) = self.given(&keys::ID).filter(|_| number > 1) {
            self.0.insert(keys::ID.name.into(), format!("{id}.{number}"));
        }
    }

    pub fn into_pairs(self) -> impl Iterator<Item = (String, String)> {
        self.0.into_iter()
    }

    /// The text that the user gave. Blank counts as not given, as it does in Hadoop.
    pub fn given(&self, key: &Key) -> Option<&str> {
        self.0.get(key.name).map(String::as_str).filter(|text| !text.trim().is_empty())
    }

    /// For the few keys to which blank is a value.
    pub fn verbatim(&self, key: &Key) -> Option<&str> {
        self.0.get(key.name).map(String::as_str)
    }

    /// Whether the user gave something other than the default.
    pub fn is_changed(&self, key: &Key) -> bool {
        self.given(key)
            .is_some_and(|text| Some(&*text.replace(char::is_whitespace, "")) != key.default)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The parsed value or default of a key that may have neither.
    pub fn optional<T>(
        &self,
        key: &Key,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let text = self.given(key).or(key.default);
        let Some(text) = text.map(str::trim) else { return Ok(None) };
        parse(text).map(Some).map_err(|problem| {
            // A problem may quote the text, which may be a URI under the wrong key.
            let problem = parse(&redact::setting(text)).err().unwrap_or(problem);
            Failure::settings(problem).during(key.name)
        })
    }

    pub fn get<T>(&self, key: &Key, parse: impl Fn(&str) -> Result<T, String>) -> Result<T> {
        let missing = || Failure::settings(format!("{} is not set. {}", key.name, key.help));
        self.optional(key, parse)?.ok_or_else(missing)
    }

    /// For people other than the job's owner to see.
    pub fn shown(&self) -> Vec<(String, String)> {
        const MAX_SETTINGS: usize = 200;
        const SECRET_WORDS: [&str; 6] =
            ["password", "passwd", "secret", "token", "credential", "key"];
        let show = |(name, value): (&str, &str)| {
            let (_, key) = stages::split(name);
            let is_secret = match keys::find(key) {
                Some(_) => [
                    keys::FILES,
                    keys::ENVIRONMENT,
                    keys::PYTHON,
                    keys::PYTHON_MODULES,
                    keys::JAVA_JOB,
                    keys::AS_WRITTEN,
                ]
                .iter()
                .any(|it| it.name == key),
                None if stages::STRUCTURE.contains(&key) => false,
                None => SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word)),
            };
            let most =
                if [keys::SCRIPT.name, keys::PIG.name].contains(&key) { 50_000 } else { 1000 };
            let value = if is_secret {
                "(hidden)".into()
            } else {
                text::shortened(&redact::setting(value), most)
            };
            (text::shortened(name, 200), value)
        };
        self.iter()
            .filter(|(_, value)| !value.trim().is_empty())
            .take(MAX_SETTINGS)
            .map(show)
            .collect()
    }

    /// The keys that mean nothing to Shardmill, which job code may read.
    pub fn for_job_code(&self) -> BTreeMap<String, String> {
        self.0.clone().into_iter().filter(|(name, _)| keys::find(name).is_none()).collect()
    }
}

/// A misspelt filter would read everything, so a name that looks like one of ours must be one.
fn refuse_if_misspelt(name: &str) -> Result<&str> {
    let (distance, nearest) =
        text::nearest(name, keys::ALL.iter().map(|key| key.name)).unwrap_or_default();
    let lower = name.to_lowercase();
    if lower.starts_with("mongo.") || lower.starts_with("shardmill.") || distance <= 2 {
        let name = text::without_login(name);
        return Err(Failure::settings(format!("unknown setting {name}; did you mean {nearest}?")));
    }
    Ok(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_key_is_refused_with_the_nearest() {
        for name in
            ["mongo.input.querry", "Mongo.Input.Query", "mogno.input.query", "mongodb.input.query"]
        {
            let failure = Settings::default().set(name, "{}").unwrap_err();
            assert!(failure.message.ends_with("did you mean mongo.input.query?"), "{failure}");
        }
    }

    #[test]
    fn old_names_set_the_same_key_and_other_keys_go_to_job_code() {
        let mut settings = Settings::default();
        settings.set("mapred.reduce.tasks", " 3 ").unwrap();
        settings.set("colour", "red").unwrap();
        assert_eq!(settings.get(&keys::REDUCERS, values::count), Ok(3));
        assert_eq!(settings.for_job_code(), [("colour".to_owned(), "red".to_owned())].into());
    }

    #[test]
    fn no_error_shows_a_password_that_is_under_the_wrong_key() {
        let mut settings = Settings::default();
        settings.set(keys::LIMIT.name, "mongodb://u:sesame@h/db.c").unwrap();
        let failure = settings.get(&keys::LIMIT, values::count).unwrap_err();
        assert!(!failure.message.contains("sesame"), "{failure}");
    }

    #[test]
    fn two_names_for_one_key_must_agree_where_neither_comes_later() {
        let pairs = [("mapred.reduce.tasks", "3"), ("mapreduce.job.reduces", "4")];
        assert!(
            Settings::from_pairs(pairs.map(|(name, value)| (name.into(), value.into()))).is_err()
        );
    }
}
