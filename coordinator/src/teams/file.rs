//! Reads the file of `--config`. No error quotes it, since it may hold passwords.

use std::{collections::BTreeMap, ops::Range, path::Path, sync::Arc};

use serde::Deserialize;
use shardmill_common::{Failure, Result, text, uri::DatabaseUri};
use shardmill_rpc::Token;
use toml::Spanned;

use super::{
    config::{NamedClient, TeamsConfig},
    grants::Grants,
};

type PlacedText = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    #[serde(default)]
    connection: BTreeMap<PlacedText, ConnectionTable>,
    #[serde(default)]
    client: BTreeMap<PlacedText, ClientTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConnectionTable {
    uri: Option<PlacedText>,
    uri_file: Option<PlacedText>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ClientTable {
    token_file: PlacedText,
    #[serde(default)]
    read: Vec<PlacedText>,
    #[serde(default)]
    write: Vec<PlacedText>,
    #[serde(default)]
    exec: bool,
}

struct ConfigReader<'a> {
    path: &'a Path,
    text: String,
    administrator: &'a Token,
    config: TeamsConfig,
}

pub fn read(path: &Path, administrator: &Token) -> Result<TeamsConfig> {
    let text = read_text(path).map_err(Failure::settings)?;
    let mut reader = ConfigReader { path, text, administrator, config: TeamsConfig::default() };
    let file: ConfigFile = toml::from_str(&reader.text)
        .map_err(|error| reader.fault(error.span().unwrap_or_default(), error.message()))?;
    for (name, table) in &file.connection {
        reader.add_connection(name, table)?;
    }
    for (name, table) in &file.client {
        reader.add_client(name, table)?;
    }
    Ok(reader.config)
}

impl ConfigReader<'_> {
    fn add_connection(&mut self, name: &PlacedText, table: &ConnectionTable) -> Result<()> {
        let (text, span) = match (&table.uri, &table.uri_file) {
            (Some(uri), None) => (uri.get_ref().clone(), uri.span()),
            (None, Some(file)) => (self.secret_in(file)?, file.span()),
            _ => return Err(self.fault(name.span(), "a connection needs either uri or uri_file")),
        };
        let uri = DatabaseUri::parse(text.trim())
            .map_err(|problem| self.fault(span.clone(), &problem))?;
        if uri.is_named() || !uri.collection.is_empty() {
            return Err(self.fault(
                span,
                "expected the mongodb:// or cassandra:// URI of a deployment, with no collection",
            ));
        }
        self.config.connections.insert(self.name(name)?, uri);
        Ok(())
    }

    fn add_client(&mut self, name: &PlacedText, table: &ClientTable) -> Result<()> {
        if !self.administrator.is_set() {
            return Err(self
                .fault(name.span(), "set SHARDMILL_TOKEN, or anyone would be the administrator"));
        }
        let wrong_token = |problem| self.fault(table.token_file.span(), problem);
        let token = Token::new(&self.secret_in(&table.token_file)?).ok().filter(Token::is_set);
        let token =
            token.ok_or_else(|| wrong_token("the file must hold one line of printable text"))?;
        let is_same = |other: &Token| other.secret() == token.secret();
        if is_same(self.administrator) || self.config.clients.iter().any(|it| is_same(&it.token)) {
            return Err(wrong_token("another client, or the administrator, has the same token"));
        }
        let client = NamedClient {
            name: self.name(name)?,
            token,
            read: self.grants(&table.read)?,
            write: self.grants(&table.write)?,
            may_exec: table.exec,
        };
        self.config.clients.push(Arc::new(client));
        Ok(())
    }

    fn grants(&self, places: &[PlacedText]) -> Result<Grants> {
        let mut grants = Grants::default();
        for place in places {
            let added = grants
                .add(place.get_ref().trim(), |name| self.config.connections.contains_key(name));
            added.map_err(|problem| self.fault(place.span(), &problem))?;
        }
        Ok(grants)
    }

    fn name(&self, name: &PlacedText) -> Result<String> {
        let word = name.get_ref();
        let is_word =
            word.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
        if !is_word || !(1..=64).contains(&word.len()) {
            return Err(self.fault(name.span(), "a name is up to 64 letters, digits, _ and -"));
        }
        Ok(word.clone())
    }

    /// A relative path is taken from the configuration's own folder.
    fn secret_in(&self, file: &PlacedText) -> Result<String> {
        let text = read_text(&self.path.with_file_name("").join(file.get_ref()));
        Ok(text.map_err(|problem| self.fault(file.span(), &problem))?.trim().into())
    }

    fn fault(&self, span: Range<usize>, problem: &str) -> Failure {
        let line = 1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        Failure::settings(format!(
            "{}, line {line}: {}",
            self.path.display(),
            text::without_secrets(problem)
        ))
    }
}

fn read_text(path: &Path) -> Result<String, String> {
    let bytes =
        std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
