//! The places that a client may read, or those that it may write.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use glob::Pattern;
use shardmill_common::uri::{DatabaseUri, is_in_bucket, is_reserved};

#[derive(Default)]
pub struct Grants {
    collections: Vec<CollectionGrant>,
    folders: Vec<PathBuf>,
}

struct CollectionGrant {
    connection: String,
    database: Pattern,
    collection: Pattern,
}

impl Grants {
    /// `text` is `connection/database.collection` with wildcards, or the absolute path of a folder.
    pub fn add(&mut self, text: &str, is_connection: impl Fn(&str) -> bool) -> Result<(), String> {
        if text.starts_with('/') || is_in_bucket(text) {
            self.folders.push(text.into());
            return Ok(());
        }
        let malformed = || {
            "expected \"connection/database.collection\", or a folder that starts with / or s3://"
                .to_owned()
        };
        let (connection, namespace) = text.split_once('/').ok_or_else(malformed)?;
        if !is_connection(connection) {
            return Err(format!("there is no [connection.{connection}]"));
        }
        let names = if namespace == "*" { Some(("*", "*")) } else { namespace.split_once('.') };
        let (database, collection) =
            names.filter(|(a, b)| !a.is_empty() && !b.is_empty()).ok_or_else(malformed)?;
        let pattern = |text| Pattern::new(text).map_err(|error| error.msg.to_owned());
        self.collections.push(CollectionGrant {
            connection: connection.into(),
            database: pattern(database)?,
            collection: pattern(collection)?,
        });
        Ok(())
    }

    /// `named` has a connection's name in place of hosts.
    pub fn cover_collection(&self, named: &DatabaseUri) -> bool {
        let covers = |grant: &CollectionGrant| {
            grant.connection == named.hosts()
                && grant.database.matches(&named.database)
                && grant.collection.matches(&named.collection)
        };
        !is_reserved(&named.database, &named.collection) && self.collections.iter().any(covers)
    }

    pub fn cover_path(&self, path: &str) -> bool {
        // Either could spell `..` in a glob.
        let may_climb = |name: &OsStr| {
            name.as_encoded_bytes().starts_with(b".") || name.as_encoded_bytes().contains(&b'{')
        };
        let mut below =
            self.folders.iter().filter_map(|folder| Path::new(path).strip_prefix(folder).ok());
        below.any(|rest| !rest.iter().any(may_climb))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grants(texts: &[&str]) -> Grants {
        let mut grants = Grants::default();
        texts.iter().for_each(|text| grants.add(text, |_| true).unwrap());
        grants
    }

    #[test]
    fn a_wildcard_stays_within_its_name_and_reaches_nothing_reserved() {
        let grants = grants(&["shop/*.orders", "shop/sales.r_*", "logs/*"]);
        let is_covered = |place: &&str| {
            grants.cover_collection(&DatabaseUri::parse(&format!("shardmill://{place}")).unwrap())
        };
        assert!(["shop/a.orders", "shop/sales.r_1.x", "logs/a.b"].iter().all(is_covered));
        let others = [
            "shop/a.old.orders",
            "shop/sales2.r_1",
            "shop2/a.orders",
            "logs/a.shardmill%2Ejournal",
            "logs/a.system.js",
            "logs/local.oplog.rs",
        ];
        assert!(!others.iter().any(is_covered));
    }

    #[test]
    fn no_path_leaves_its_folder() {
        let grants = grants(&["/data/team/"]);
        assert!(grants.cover_path("/data/team/*/a.json"));
        for path in [
            "/data/team2/a",
            "/data/team/../b",
            "/data/team/.*/b",
            "/data/team/{a,..}/b",
            "team/a",
            "/data/*",
        ] {
            assert!(!grants.cover_path(path), "{path}");
        }
    }
}
