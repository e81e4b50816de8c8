//! MongoDB URIs that name a collection, and never show their password.

use std::fmt;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

/// `mongodb://[user:password@]hosts/database.collection[?options]`.
///
/// Both `Display` and `Debug` leave out the login and the options, since either may hold a secret.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct MongoUri {
    scheme: String,
    login: Option<String>,
    hosts: String,
    options: Option<String>,
    pub database: String,
    pub collection: String,
}

impl MongoUri {
    /// Parses a URI whose path may be empty, or name just a database.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let scheme = scheme.to_lowercase();
        if scheme != "mongodb" && scheme != "mongodb+srv" {
            return Err("expected a URI that starts with mongodb:// or mongodb+srv://".into());
        }
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (path, options) = match rest.split_once('?') {
            Some((path, options)) => (path, Some(options)),
            None => (rest, None),
        };
        let (login, hosts) = match authority.rsplit_once('@') {
            Some((login, hosts)) => (Some(login), hosts),
            None => (None, authority),
        };
        if has_stray_at_sign(login.unwrap_or_default(), path, options.unwrap_or_default()) {
            return Err("write @, / and ? in a user name, password or collection as %40, %2F and \
                        %3F"
            .into());
        }
        if hosts.is_empty() {
            return Err("the URI names no host".into());
        }
        let path = percent_decode_str(path.trim_start_matches('/')).decode_utf8_lossy();
        let (database, collection) = path.split_once('.').unwrap_or((&path, ""));
        Ok(Self {
            scheme,
            login: login.map(Into::into),
            hosts: hosts.into(),
            options: options.map(Into::into),
            database: database.into(),
            collection: collection.into(),
        })
    }

    /// Parses a URI that must name a collection.
    pub fn parse_collection(text: &str) -> Result<Self, String> {
        let uri = Self::parse(text)?;
        if uri.database.is_empty() || uri.collection.is_empty() {
            return Err(format!(
                "name a collection, as in {}://{}/database.collection",
                uri.scheme, uri.hosts
            ));
        }
        if uri.namespace().contains("${") {
            return Err(format!("nothing defines the ${{…}} in {:?}", uri.namespace()));
        }
        if uri.namespace().contains(['\0', '$']) || uri.database.contains(['/', '\\', ' ', '"']) {
            return Err(format!("MongoDB does not allow the name {:?}", uri.namespace()));
        }
        Ok(uri)
    }

    /// The URI as a driver takes it, secrets included.
    pub fn for_driver(&self) -> String {
        let mut text = format!("{}/{}", self.up_to_path(), self.database);
        if let Some(options) = &self.options {
            text += &format!("?{options}");
        }
        text
    }

    /// A certificate can be a login without a user name.
    pub fn has_login(&self) -> bool {
        self.login.is_some() || self.options_contain("authmechanism=")
    }

    pub fn hosts(&self) -> &str {
        &self.hosts
    }

    /// The same URI with more routers to choose from, unless it is of a kind that cannot list any.
    pub fn with_spare_hosts<'a>(&self, spares: impl Iterator<Item = &'a str>) -> Self {
        let mut uri = self.clone();
        if self.scheme != "mongodb"
            || self.options_contain("directconnection=true")
            || self.options_contain("loadbalanced=true")
        {
            return uri;
        }
        for spare in spares {
            if self.hosts.split(',').all(|host| host != spare) {
                uri.hosts += &format!(",{spare}");
            }
        }
        uri
    }

    /// Another collection on the same hosts. The login is still checked against the first database.
    pub fn moved_to(&self, database: &str, collection: &str) -> Self {
        let mut moved =
            Self { database: database.into(), collection: collection.into(), ..self.clone() };
        let says_how_to_log_in =
            self.options_contain("authsource=") || self.options_contain("authmechanism=");
        if self.login.is_some() && !says_how_to_log_in && database != self.database {
            let source = if self.database.is_empty() { "admin" } else { &self.database };
            moved.options = Some(match &self.options {
                Some(options) => format!("{options}&authSource={source}"),
                None => format!("authSource={source}"),
            });
        }
        moved
    }

    /// The URI with these options added, secrets included.
    pub fn to_text(&self, options: &[String]) -> String {
        let database = utf8_percent_encode(&self.database, NON_ALPHANUMERIC);
        let collection = utf8_percent_encode(&self.collection, NON_ALPHANUMERIC);
        let mut text = format!("{}/{database}.{collection}", self.up_to_path());
        let options: Vec<_> = self.options.iter().chain(options).map(String::as_str).collect();
        if !options.is_empty() {
            text += &format!("?{}", options.join("&"));
        }
        text
    }

    pub fn namespace(&self) -> String {
        format!("{}.{}", self.database, self.collection)
    }

    /// The scheme, the login and the hosts.
    fn up_to_path(&self) -> String {
        match &self.login {
            Some(login) => format!("{}://{login}@{}", self.scheme, self.hosts),
            None => format!("{}://{}", self.scheme, self.hosts),
        }
    }

    /// `text` must be in lower case.
    fn options_contain(&self, text: &str) -> bool {
        self.options.as_ref().is_some_and(|options| options.to_lowercase().contains(text))
    }
}

/// After an unescaped `/`, `?` or `@` in a password, the rest of it would pass for a host or a
/// name.
fn has_stray_at_sign(login: &str, path: &str, options: &str) -> bool {
    let hides_a_host = options.split_once('@').is_some_and(|(_, after)| after.contains('/'));
    let mut option_names = options.split('&').filter_map(|option| option.split('=').next());
    hides_a_host
        || login.contains('@')
        || path.contains('@')
        || option_names.any(|name| name.contains('@'))
}

impl fmt::Display for MongoUri {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://{}/{}", self.scheme, self.hosts, self.namespace())
    }
}

impl fmt::Debug for MongoUri {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_path_is_cut_at_its_first_dot() {
        let uri = MongoUri::parse_collection("mongodb://u:p@a:1,b:2/demo.yield_historical.in?w=2")
            .unwrap();
        assert_eq!(
            (uri.database.as_str(), uri.collection.as_str()),
            ("demo", "yield_historical.in")
        );
        assert_eq!(uri.for_driver(), "mongodb://u:p@a:1,b:2/demo?w=2");
        assert_eq!(format!("{uri:?}"), "mongodb://a:1,b:2/demo.yield_historical.in");
    }

    #[test]
    fn a_collection_is_required() {
        assert!(
            MongoUri::parse_collection("mongodb://host/demo")
                .unwrap_err()
                .contains("database.collection")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_password_is_shown(before in "[a@/?:.%=&]{0,4}", after in "[a@/?:.%=&]{0,4}") {
            let text = format!("mongodb://user:{before}sesame{after}@host/db.c");
            let parsed = MongoUri::parse_collection(&text);
            let shown = format!("{parsed:?}");
            prop_assert!(!shown.contains("sesame"), "{}", shown);
        }
    }
}
