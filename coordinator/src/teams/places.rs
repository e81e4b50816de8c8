//! Stands between a job's settings and the connectors, which learn of every place in no other way.
//! It checks the caller's right to each, and puts a named connection's URI in place of its name.

use std::{cell::Cell, sync::Arc};

use shardmill_common::{
    Failure, Result,
    job::{
        OutputMode, ParsedInput, ParsedOutput, PlaceKeys, PlaceParser,
        hadoop::{self, StoreKind},
        is_uri, places,
    },
    settings::{Settings, keys},
    uri::{DatabaseUri, is_in_bucket, is_named, is_reserved_table},
};
use shardmill_connectors::Connectors;

use super::{
    config::{Caller, NamedClient, TeamsConfig},
    grants::Grants,
};

/// A place that the caller may not use fails as `Refused`, and no other does.
pub struct GuardedPlaces<'a> {
    connectors: &'a Connectors,
    config: Arc<TeamsConfig>,
    caller: &'a Caller,
    has_unreadable_output: Cell<bool>,
}

impl<'a> GuardedPlaces<'a> {
    pub fn new(connectors: &'a Connectors, config: Arc<TeamsConfig>, caller: &'a Caller) -> Self {
        Self { connectors, config, caller, has_unreadable_output: Cell::new(false) }
    }

    /// Of the outputs parsed so far.
    pub fn may_read_outputs(&self) -> bool {
        !self.has_unreadable_output.get()
    }

    fn client(&self) -> Option<&NamedClient> {
        match self.caller {
            Caller::Administrator => None,
            Caller::Client(client) => Some(client),
        }
    }

    /// The URI with its hosts and its login.
    fn resolve(&self, named: &DatabaseUri) -> Result<String> {
        let Some(connection) = self.config.connections.get(named.hosts()) else {
            return Err(Failure::settings(format!("there is no connection {:?}", named.hosts()))
                .advise("submit the job to a coordinator whose --config has it"));
        };
        if let Some(client) = self.client()
            && connection.is_cassandra()
            && is_reserved_table(&named.database, &named.collection)
        {
            return Err(Failure::refused(format!(
                "the client {} may not use {named}",
                client.name
            )));
        }
        Ok(connection.moved_to(&named.database, &named.collection).to_text(&[]))
    }

    fn refuse_access_keys(&self, connector: &str, settings: &Settings) -> Result<()> {
        let mut access_keys = self.connectors.access_keys(connector).iter();
        match access_keys.find(|key| settings.given(key).is_some()) {
            Some(key) => Err(Failure::refused(format!(
                "{} cannot be used with a named connection",
                key.name
            ))),
            None => Ok(()),
        }
    }
}

impl PlaceParser for GuardedPlaces<'_> {
    fn place_keys(&self, connector: &str) -> PlaceKeys {
        self.connectors.place_keys(connector)
    }

    fn add_implied_places(&self, settings: &mut Settings) -> Result<()> {
        self.connectors.add_implied_places(settings)
    }

    fn parse_input(&self, place: &str, settings: &Settings) -> Result<ParsedInput> {
        let named = parse_named(place)?;
        if let Some(client) = self.client() {
            let is_bucket = settings.optional(&keys::INPUT_FORMAT, hadoop::store_kind)?
                == Some(StoreKind::GridFs);
            match &named {
                Some(bucket) if is_bucket => {
                    for part in ["files", "chunks"] {
                        let part = bucket
                            .moved_to(&bucket.database, &format!("{}.{part}", bucket.collection));
                        check(client, &client.read, "read", place, Some(&part))?;
                    }
                }
                _ => check(client, &client.read, "read", place, named.as_ref())?,
            }
        }
        let Some(named) = named else { return self.connectors.parse_input(place, settings) };
        let mut parsed = self.connectors.parse_input(&self.resolve(&named)?, settings)?;
        self.refuse_access_keys(&parsed.input.connector, settings)?;
        parsed.input.shown = named.to_string();
        Ok(parsed)
    }

    fn parse_output(
        &self,
        list: &str,
        mode: OutputMode,
        settings: &Settings,
    ) -> Result<ParsedOutput> {
        let (place, named) = match places(list)[..] {
            [place] => (place, parse_named(place)?),
            ref several if self.client().is_some() || several.iter().any(|it| is_named(it)) => {
                return Err(Failure::refused(
                    "an output is one named connection's collection, or one folder",
                ));
            }
            _ => (list, None),
        };
        if let Some(client) = self.client() {
            check(client, &client.write, "write", place, named.as_ref())?;
            if settings.is_changed(&keys::BYPASS_VALIDATION) {
                return Err(Failure::refused(format!(
                    "only the administrator may set {}",
                    keys::BYPASS_VALIDATION.name
                )));
            }
            if check(client, &client.read, "read", place, named.as_ref()).is_err() {
                self.has_unreadable_output.set(true);
            }
        }
        let Some(named) = named else { return self.connectors.parse_output(list, mode, settings) };
        let mut parsed = self.connectors.parse_output(&self.resolve(&named)?, mode, settings)?;
        self.refuse_access_keys(&parsed.output.connector, settings)?;
        parsed.output.shown = named.to_string();
        Ok(parsed)
    }
}

fn parse_named(place: &str) -> Result<Option<DatabaseUri>> {
    is_named(place)
        .then(|| DatabaseUri::parse_collection(place).map_err(Failure::settings))
        .transpose()
}

fn check(
    client: &NamedClient,
    grants: &Grants,
    verb: &str,
    place: &str,
    named: Option<&DatabaseUri>,
) -> Result<()> {
    let what = match named {
        Some(named) if grants.cover_collection(named) => return Ok(()),
        Some(named) => named.to_string(),
        // It may hold a password.
        None if is_uri(place) && !is_in_bucket(place) => {
            "a URI of its own; write shardmill://CONNECTION/database.collection".into()
        }
        None if grants.cover_path(place) => return Ok(()),
        None => format!("the path {place}"),
    };
    Err(Failure::refused(format!("the client {} may not {verb} {what}", client.name)))
}
