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
        let (path, options) =
            rest.split_once('?').map_or((rest, None), |(path, options)| (path, Some(options)));
        let (login, hosts) = authority
            .rsplit_once('@')
            .map_or((None, authority), |(login, hosts)| (Some(login), hosts));
        // After an unescaped `/`, `?` or `@` in a password, the rest of it would pass for a host or a name.
        let hides_a_host = options
            .and_then(|all| all.split_once('@'))
            .is_some_and(|(_, after)| after.contains('/'));
        let option_names = options
            .into_iter()
            .flat_map(|all| all.split('&'))
            .filter_map(|one| one.split('=').next());
        let mut parts = [path, login.unwrap_or_default()].into_iter().chain(option_names);
        if hides_a_host || parts.any(|part| part.contains('@')) {
            return Err(
                "write @, / and ? in a user name, password or collection as %40, %2F and %3F"
                    .into(),
            );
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
        let login = self.login.as_ref().map(|login| format!("{login}@")).unwrap_or_default();
        let options =
            self.options.as_ref().map(|options| format!("?{options}")).unwrap_or_default();
        format!("{}://{login}{}/{}{options}", self.scheme, self.hosts, self.database)
    }

    /// A certificate can be a login without a user name.
    pub fn has_login(&self) -> bool {
        self.login.is_some()
            || self
                .options
                .as_ref()
                .is_some_and(|all| all.to_lowercase().contains("authmechanism="))
    }

    pub fn hosts(&self) -> &str {
        &self.hosts
    }

    /// The same URI with more routers to choose from, unless it is of a kind that cannot list any.
    pub fn with_spare_hosts<'a>(&self, spares: impl Iterator<Item = &'a str>) -> Self {
        let options = self.options.as_deref().unwrap_or_default().to_lowercase();
        if self.scheme != "mongodb"
            || options.contains("directconnection=true")
            || options.contains("loadbalanced=true")
        {
            return self.clone();
        }
        let spares = spares.filter(|spare| self.hosts.split(',').all(|host| host != *spare));
        Self {
            hosts: spares.fold(self.hosts.clone(), |hosts, spare| format!("{hosts},{spare}")),
            ..self.clone()
        }
    }

    /// Another collection on the same hosts. The login is still checked against the first database.
    pub fn moved_to(&self, database: &str, collection: &str) -> Self {
        let mut moved =
            Self { database: database.into(), collection: collection.into(), ..self.clone() };
        let says_how = self.options.as_ref().map(|all| all.to_lowercase());
        let says_how = says_how
            .is_some_and(|all| all.contains("authsource=") || all.contains("authmechanism="));
        if self.login.is_some() && !says_how && database != self.database {
            let source = format!(
                "authSource={}",
                if self.database.is_empty() { "admin" } else { &self.database }
            );
            moved.options =
                Some(self.options.iter().cloned().chain([source]).collect::<Vec<_>>().join("&"));
        }
        moved
    }

    /// The URI with these options added, secrets included.
    pub fn to_text(&self, options: &[String]) -> String {
        let login = self.login.as_ref().map(|login| format!("{login}@")).unwrap_or_default();
        let options: Vec<_> = self.options.iter().chain(options).map(String::as_str).collect();
        let (mark, options) = (if options.is_empty() { "" } else { "?" }, options.join("&"));
        let [database, collection] = [&self.database, &self.collection]
            .map(|name| utf8_percent_encode(name, NON_ALPHANUMERIC));
        format!("{}://{login}{}/{database}.{collection}{mark}{options}", self.scheme, self.hosts)
    }

    pub fn namespace(&self) -> String {
        format!("{}.{}", self.database, self.collection)
    }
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
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_password_is_shown(before in "[a@/?:.%=&]{0,4}", after in "[a@/?:.%=&]{0,4}") {
            let parsed = MongoUri::parse_collection(&format!("mongodb://user:{before}sesame{after}@host/db.c"));
            let shown = format!("{parsed:?}");
            prop_assert!(!shown.contains("sesame"), "{}", shown);
        }
    }
}
