//! The little of CQL's text that Shardmill writes, and that it must take apart in settings.

use std::fmt;

use fancy_regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use shardmill_common::text;

const NAME: &str = r#"(?:"(?:[^"]|"")+"|\w+)"#;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableName {
    pub keyspace: String,
    pub name: String,
}

impl TableName {
    pub fn cql(&self) -> String {
        format!("{}.{}", quoted(&self.keyspace), quoted(&self.name))
    }

    pub fn check(&self) -> Result<(), String> {
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        match [&self.keyspace, &self.name].into_iter().find(|it| !it.chars().all(is_allowed)) {
            Some(name) => Err(format!(
                "Cassandra does not allow the name {:?}; it has only letters, digits and _",
                text::shortened(&text::without_secrets(name), 100)
            )),
            None => Ok(()),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.keyspace, self.name)
    }
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn quoted_list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(quoted).collect::<Vec<_>>().join(", ")
}

fn unquoted(name: &str) -> String {
    match name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) => inner.replace("\"\"", "\""),
        None => name.into(),
    }
}

/// One item of a list of columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Selector {
    pub column: String,
    /// `ttl` or `writetime`.
    pub function: Option<String>,
    pub alias: Option<String>,
}

impl Selector {
    pub fn of(column: &str) -> Self {
        Self { column: column.into(), function: None, alias: None }
    }

    /// `None` for `*`.
    pub fn parse_list(list: &str) -> Result<Option<Vec<Self>>, String> {
        if list.trim() == "*" {
            return Ok(None);
        }
        let pattern =
            format!(r"(?:(ttl|writetime)\s*\(\s*({NAME})\s*\)|({NAME}))(?:\s+as\s+({NAME}))?");
        let expected = "names of columns, ttl(name) or writetime(name), separated by commas";
        let mut selectors = Vec::new();
        for found in items(&pattern, list, expected)? {
            let name = |group| found.get(group).map(|it| unquoted(it.as_str()));
            selectors.push(Self {
                column: name(2).or(name(3)).unwrap_or_default(),
                function: name(1).map(|function| function.to_lowercase()),
                alias: name(4),
            });
        }
        Ok(Some(selectors))
    }

    pub fn cql(&self) -> String {
        self.applied_to(&quoted(&self.column))
    }

    /// What a document calls it.
    pub fn field(&self) -> String {
        self.alias.clone().unwrap_or_else(|| self.applied_to(&self.column))
    }

    fn applied_to(&self, column: &str) -> String {
        match &self.function {
            Some(function) => format!("{function}({column})"),
            None => column.into(),
        }
    }
}

/// What is to be read of a table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    /// `None` is all.
    pub columns: Option<Vec<Selector>>,
    pub filter: Option<String>,
    /// Of the whole input.
    pub limit: Option<u64>,
}

impl Selection {
    /// Takes apart a `SELECT` of `table`, and drops the conditions by which Hadoop split it.
    pub fn parse_statement(statement: &str, table: &TableName) -> Result<Self, String> {
        let pattern = format!(
            r"select\s+(.+?)\s+from\s+(?:({NAME})\.)?({NAME})(?:\s+where\s+(.+?))?(?:\s+limit\s+(\d{{1,9}}))?(?:\s+allow\s+filtering)?\s*;?"
        );
        let found = whole(&pattern, statement, "SELECT … FROM table [WHERE …] [LIMIT …]")?;
        let part = |group| found.get(group).map(|it| it.as_str());
        check_table(part(2), part(3).unwrap_or_default(), table)?;
        let range = r"token\s*\([^)]*\)\s*(?:>|<=)\s*\?";
        let ranges = compile(&format!(r"\s+and\s+{range}|^(?:{range}(?:\s+and\s+|$))+"))?;
        let filter = ranges.try_replacen(part(4).unwrap_or_default(), 0, "");
        Ok(Self {
            columns: Selector::parse_list(part(1).unwrap_or_default())?,
            filter: parse_filter(&filter.map_err(|error| error.to_string())?)?,
            limit: part(5).and_then(|digits| digits.parse().ok()),
        })
    }
}

/// The conditions alone, if the user wrote the words around them too. The server checks the rest.
pub fn parse_filter(filter: &str) -> Result<Option<String>, String> {
    let pattern = r"(?:where\s+)?(.*?)(?:\s+allow\s+filtering)?\s*;?";
    let found = whole(pattern, filter, "conditions")?;
    Ok(found.get(1).map(|it| it.as_str().to_owned()).filter(|it| !it.is_empty()))
}

/// The columns of `UPDATE table SET a = ?, b = ?`.
pub fn parse_update(statement: &str, table: &TableName) -> Result<Vec<String>, String> {
    let expected = "UPDATE table SET a = ?, b = ?, since no other write can be repeated safely";
    let pattern = format!(r"update\s+(?:({NAME})\.)?({NAME})\s+set\s+(.+?)\s*;?");
    let found = whole(&pattern, statement, expected)?;
    let part = |group| found.get(group).map(|it| it.as_str());
    check_table(part(1), part(2).unwrap_or_default(), table)?;
    let assignments = items(&format!(r"({NAME})\s*=\s*\?"), part(3).unwrap_or_default(), expected)?;
    Ok(assignments.iter().filter_map(|it| it.get(1)).map(|it| unquoted(it.as_str())).collect())
}

fn check_table(keyspace: Option<&str>, name: &str, table: &TableName) -> Result<(), String> {
    let is = |written: &str, own: &str| unquoted(written) == own || written.to_lowercase() == own;
    if is(name, &table.name) && keyspace.is_none_or(|it| is(it, &table.keyspace)) {
        return Ok(());
    }
    Err(format!("it names another table than {table}"))
}

fn compile(pattern: &str) -> Result<Regex, String> {
    Regex::new(&format!("(?is){pattern}")).map_err(|error| error.to_string())
}

fn whole<'a>(pattern: &str, text: &'a str, expected: &str) -> Result<Captures<'a, str>, String> {
    let found = compile(&format!("^{pattern}$"))?.captures(text.trim());
    found.ok().flatten().ok_or_else(|| mismatch(expected, text))
}

/// The matches of `pattern` that, with commas between them, are all of `list`.
fn items<'a>(
    pattern: &str,
    list: &'a str,
    expected: &str,
) -> Result<Vec<Captures<'a, str>>, String> {
    let item = compile(&format!(r"^\s*{pattern}\s*(?:,|$)"))?;
    let mut items = Vec::new();
    let mut rest = list.trim();
    while !rest.is_empty() {
        let found = item.captures(rest).ok().flatten().ok_or_else(|| mismatch(expected, rest))?;
        rest = &rest[found.get(0).map_or(rest.len(), |it| it.end())..];
        items.push(found);
    }
    Ok(items)
}

fn mismatch(expected: &str, found: &str) -> String {
    format!("expected {expected}; found {:?}", text::shortened(found, 100))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn table() -> TableName {
        TableName { keyspace: "shop".into(), name: "orders".into() }
    }

    #[test]
    fn the_ranges_of_a_statement_are_dropped_wherever_they_stand() {
        for conditions in [
            "token(a, b) > ? AND token(a, b) <= ? and n = 1",
            "n = 1 AND TOKEN(a,b)>? AND token(a,b)<=?",
            "token(a) > ? and n = 1 and token(a) <= ?",
            "n = 1",
        ] {
            let statement = format!(
                "select n from Shop.\"orders\"\r\nWHERE {conditions} LIMIT 7 ALLOW FILTERING;"
            );
            let expected = Selection {
                columns: Some(vec![Selector::of("n")]),
                filter: Some("n = 1".into()),
                limit: Some(7),
            };
            assert_eq!(Selection::parse_statement(&statement, &table()), Ok(expected));
        }
        let plain = "SELECT * FROM orders WHERE token(a) > ? AND token(a) <= ?";
        assert_eq!(Selection::parse_statement(plain, &table()), Ok(Selection::default()));
    }

    #[test]
    fn a_statement_that_could_not_be_split_or_repeated_is_refused() {
        for statement in
            ["SELECT count(*) FROM orders", "SELECT DISTINCT a FROM orders", "SELECT * FROM other"]
        {
            assert!(Selection::parse_statement(statement, &table()).is_err(), "{statement}");
        }
        for statement in [
            "UPDATE orders SET n = n + ?",
            "DELETE FROM orders",
            "UPDATE orders SET n = ? IF EXISTS",
        ] {
            assert!(parse_update(statement, &table()).is_err(), "{statement}");
        }
        assert_eq!(
            parse_update("update shop.orders set a=?, \"B\" = ? ", &table()).unwrap(),
            ["a", "B"]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 32, ..Default::default() })]

        #[test]
        fn any_names_survive_quoting(names in prop::collection::vec("[a-c\"', ();é]{1,6}", 1..4)) {
            let list = quoted_list(names.iter().map(String::as_str));
            let expected: Vec<_> = names.iter().map(|name| Selector::of(name)).collect();
            prop_assert_eq!(Selector::parse_list(&list), Ok(Some(expected)));
        }
    }
}
