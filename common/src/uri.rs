//! URIs that name a collection or a table, and never show their password.

use std::fmt;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

/// An option of Shardmill's own: the database that a driver is to see in the path, and so to log in
/// to by default. Unlike `authSource`, it yields to the DNS record of a `mongodb+srv` host.
pub const LOGIN_DATABASE: &str = "defaultAuthDb";

/// The table that Shardmill keeps in each keyspace that it writes to.
pub const JOURNAL_TABLE: &str = "shardmill_journal";

/// The scheme of a URI that has the name of one of a coordinator's connections in place of hosts.
const NAMED: &str = "shardmill";
const CASSANDRA: &str = "cassandra";
const SCHEMES: [&str; 4] = ["mongodb", "mongodb+srv", CASSANDRA, NAMED];
const RESERVED_DATABASES: [&str; 3] = ["admin", "config", "local"];
const RESERVED_PREFIXES: [&str; 2] = ["system.", "shardmill."];

/// `mongodb://[user:password@]hosts/database.collection[?options]`, or
/// `shardmill://connection/database.collection`. With the scheme `cassandra`, the database is a
/// keyspace and the collection a table.
///
/// Both `Display` and `Debug` leave out the login and the options, since either may hold a secret.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DatabaseUri {
    scheme: String,
    login: Option<String>,
    hosts: String,
    options: Option<String>,
    pub database: String,
    pub collection: String,
}

impl DatabaseUri {
    /// Parses a URI whose path may be empty, or name just a database.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let scheme = scheme.to_lowercase();
        if !SCHEMES.contains(&scheme.as_str()) {
            return Err(
                "expected a URI that starts with mongodb:// or mongodb+srv://, or with cassandra://".into(),
            );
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
        if scheme == NAMED && (login.is_some() || options.is_some()) {
            return Err("a named connection takes no login and no options".into());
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

    /// The URI as a driver takes it, secrets included, with `options` in place of its own.
    pub fn for_driver(&self, options: &[String]) -> String {
        let database = self.option(LOGIN_DATABASE).unwrap_or(&self.database);
        let mut text = format!("{}/{database}", self.up_to_path());
        if !options.is_empty() {
            text += &format!("?{}", options.join("&"));
        }
        text
    }

    /// The name and the value of each option, as written. One with no `=` has no value.
    pub fn options(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let options = self.options.iter().flat_map(|all| all.split('&'));
        options.filter(|option| !option.is_empty()).map(|option| match option.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (option, None),
        })
    }

    /// The value of the option `name`, in any letter case.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options().find(|(own, _)| own.eq_ignore_ascii_case(name))?.1
    }

    /// The same URI with `added` in place of any options that have one of the `names`.
    pub fn with_options_replaced(&self, names: &[&str], added: Vec<String>) -> Self {
        let is_kept = |option: &&str| {
            let own = option.split('=').next().unwrap_or_default();
            !own.is_empty() && !names.iter().any(|name| name.eq_ignore_ascii_case(own))
        };
        let kept = self.options.iter().flat_map(|all| all.split('&')).filter(is_kept);
        let options: Vec<_> = kept.map(String::from).chain(added).collect();
        Self { options: (!options.is_empty()).then(|| options.join("&")), ..self.clone() }
    }

    /// A certificate can be a login without a user name.
    pub fn has_login(&self) -> bool {
        self.login.is_some() || self.option("authMechanism").is_some()
    }

    pub fn is_named(&self) -> bool {
        self.scheme == NAMED
    }

    pub fn is_cassandra(&self) -> bool {
        self.scheme == CASSANDRA
    }

    pub fn hosts(&self) -> &str {
        &self.hosts
    }

    /// The same URI with more routers to choose from, unless it is of a kind that cannot list any.
    pub fn with_spare_hosts<'a>(&self, spares: impl Iterator<Item = &'a str>) -> Self {
        let mut uri = self.clone();
        let is_on = |name| self.option(name).is_some_and(|it| it.eq_ignore_ascii_case("true"));
        if self.scheme != "mongodb" || is_on("directConnection") || is_on("loadBalanced") {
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
        let is_settled = self.option("authSource").or(self.option(LOGIN_DATABASE)).is_some();
        let logs_in_to_database = self.login.is_some() && !self.is_cassandra();
        if logs_in_to_database && !is_settled && database != self.database {
            let first = if self.database.is_empty() { "admin" } else { &self.database };
            moved.options = Some(match &self.options {
                Some(options) => format!("{options}&{LOGIN_DATABASE}={first}"),
                None => format!("{LOGIN_DATABASE}={first}"),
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

    /// Like `Display`, but for a URI that need not name a collection.
    pub fn without_secrets(&self) -> String {
        let shown = self.to_string();
        if self.collection.is_empty() { shown.trim_end_matches(['.', '/']).into() } else { shown }
    }

    /// As written.
    pub fn user(&self) -> Option<&str> {
        self.login.as_ref()?.split(':').next()
    }

    /// As written.
    pub fn password(&self) -> Option<&str> {
        Some(self.login.as_ref()?.split_once(':')?.1)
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

impl fmt::Display for DatabaseUri {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://{}/{}", self.scheme, self.hosts, self.namespace())
    }
}

impl fmt::Debug for DatabaseUri {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Tells a URI, even a mistyped one, from a path, so that no password is shown as a missing file's
/// name.
pub fn is_uri(place: &str) -> bool {
    let has_login = place
        .split_once('@')
        .is_some_and(|(login, _)| login.contains(':') && !login.starts_with(['/', '.']));
    has_login
        || (place.contains("://") && !place.trim().starts_with("file://"))
        || ["mongodb:", "mongodb+srv:", "cassandra:"]
            .iter()
            .any(|scheme| place.trim().to_lowercase().starts_with(scheme))
}

/// Whether a place is meant to be a named connection's.
pub fn is_named(place: &str) -> bool {
    place.split_once("://").is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case(NAMED))
}

/// Whether a place is in an object store. It is a URI, but is used as a path is.
pub fn is_in_bucket(place: &str) -> bool {
    place.starts_with("s3://")
}

/// Whether a collection belongs to MongoDB or to Shardmill.
pub fn is_reserved(database: &str, collection: &str) -> bool {
    RESERVED_DATABASES.contains(&database)
        || RESERVED_PREFIXES.iter().any(|it| collection.starts_with(it))
}

/// Whether a table belongs to Cassandra or to Shardmill.
pub fn is_reserved_table(keyspace: &str, table: &str) -> bool {
    keyspace == "system" || keyspace.starts_with("system_") || table == JOURNAL_TABLE
}

/// The URIs and paths of a list. A line may hold several URIs, whose own lists of hosts have commas
/// too.
pub fn places(list: &str) -> Vec<&str> {
    let mut places = Vec::new();
    for mut line in list.lines() {
        let lower = line.to_ascii_lowercase();
        let is_start = |&at: &usize| {
            ["mongodb://", "mongodb+srv://", "cassandra://", "shardmill://", "s3://"]
                .iter()
                .any(|it| lower[at..].starts_with(it))
        };
        let mut of_line = Vec::new();
        for at in lower.rmatch_indices(['c', 'm', 's']).map(|(at, _)| at).filter(is_start) {
            of_line.push(&line[at..]);
            line = &line[..at];
        }
        places.extend([line].into_iter().chain(of_line.into_iter().rev()));
    }
    let trimmed = places
        .into_iter()
        .map(|place| place.trim_matches(|end: char| end == ',' || end.is_whitespace()));
    trimmed
        .map(|place| place.strip_prefix("file://").unwrap_or(place))
        .filter(|place| !place.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_path_is_cut_at_its_first_dot() {
        let uri =
            DatabaseUri::parse_collection("mongodb://u:p@a:1,b:2/demo.yield_historical.in?w=2")
                .unwrap();
        assert_eq!(
            (uri.database.as_str(), uri.collection.as_str()),
            ("demo", "yield_historical.in")
        );
        assert_eq!(uri.for_driver(&["w=2".into()]), "mongodb://u:p@a:1,b:2/demo?w=2");
        assert_eq!(format!("{uri:?}"), "mongodb://a:1,b:2/demo.yield_historical.in");
    }

    #[test]
    fn a_move_to_another_database_leaves_the_login_as_the_driver_would_have_found_it() {
        for first in
            ["mongodb+srv://u:p@a.b.c/in.c", "mongodb://u:p@a/in.c?authMechanism=SCRAM-SHA-1"]
        {
            let moved =
                DatabaseUri::parse(first).unwrap().moved_to("out", "d").moved_to("more", "e");
            let moved = DatabaseUri::parse(&moved.to_text(&[])).unwrap();
            assert_eq!((moved.namespace().as_str(), moved.option("authSource")), ("more.e", None));
            assert!(moved.for_driver(&[]).ends_with("/in"));
        }
    }

    #[test]
    fn a_collection_is_required() {
        assert!(
            DatabaseUri::parse_collection("mongodb://host/demo")
                .unwrap_err()
                .contains("database.collection")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_password_is_shown(before in "[a@/?:.%=&]{0,4}", after in "[a@/?:.%=&]{0,4}") {
            let text = format!("mongodb://user:{before}sesame{after}@host/db.c");
            let parsed = DatabaseUri::parse_collection(&text);
            let shown = format!("{parsed:?}");
            prop_assert!(!shown.contains("sesame"), "{}", shown);
        }
    }
}
