//! The jobs, each written for every engine that runs it.

use bson::{Document, doc};
use shardmill_worker::Functions;

use crate::data::Dataset;

pub struct Workload {
    pub name: &'static str,
    pub dataset: Dataset,
    pub map: &'static str,
    pub reduce: &'static str,
    pub finalize: Option<&'static str>,
    pub pipeline: Vec<Document>,
    pub pig: String,
    /// The names of its native mapper and reducer.
    pub native: (&'static str, &'static str),
    /// The fields that it needs.
    pub fields: &'static [&'static str],
}

const SUM: &str = "function (key, values) { return Array.sum(values); }";

/// Loads `schema`, makes a key and a value of each document, and aggregates the values of each key.
fn pig(schema: &str, pair: &str, aggregate: &str) -> String {
    format!(
        "pairs = FOREACH (LOAD '$input' USING MongoLoader('{schema}')) GENERATE {pair};
         totals = FOREACH (GROUP pairs BY $0) GENERATE group AS key, {aggregate} AS value;
         STORE totals INTO '$output' USING MongoInsertStorage('key');"
    )
}

pub fn all() -> Vec<Workload> {
    let years = |name, dataset| {
        Workload {
        name,
        dataset,
        map: "function () { emit(this.at.getUTCFullYear(), {days: 1, total: this.bc10Year}); }",
        reduce: "function (year, parts) {
            var all = {days: 0, total: 0};
            for (var i = 0; i < parts.length; i++) { all.days += parts[i].days; all.total += parts[i].total; }
            return all;
        }",
        finalize: Some("function (year, all) { return all.total / all.days; }"),
        pipeline: vec![doc! {"$group": {"_id": {"$year": "$at"}, "value": {"$avg": "$bc10Year"}}}],
        pig: pig("at:datetime, bc10Year:double", "GetYear(at), bc10Year", "AVG(pairs.$1)"),
        native: ("rate_by_year", "mean"),
        fields: &["at", "bc10Year"],
    }
    };
    let words = Workload {
        name: "words",
        dataset: Dataset::Text,
        map: "function () { var words = this.x.split(' '); for (var i = 0; i < words.length; i++) emit(words[i], 1); }",
        reduce: SUM,
        finalize: None,
        pipeline: vec![
            doc! {"$project": {"word": {"$split": ["$x", " "]}}},
            doc! {"$unwind": "$word"},
            doc! {"$group": {"_id": "$word", "value": {"$sum": 1}}},
        ],
        pig: pig("x:chararray", "FLATTEN(TOKENIZE(x))", "COUNT(pairs)"),
        native: ("wordcount", "sum"),
        fields: &["x"],
    };
    let users = Workload {
        name: "users",
        dataset: Dataset::Events,
        map: "function () { emit(this.user, this.bc10Year); }",
        reduce: SUM,
        finalize: None,
        pipeline: vec![doc! {"$group": {"_id": "$user", "value": {"$sum": "$bc10Year"}}}],
        pig: pig("user:chararray, bc10Year:double", "user, bc10Year", "SUM(pairs.$1)"),
        native: ("rate_by_user", "sum"),
        fields: &["user", "bc10Year"],
    };
    vec![
        words,
        years("years", Dataset::Events),
        users,
        years("years_hashed", Dataset::HashedEvents),
    ]
}

impl Workload {
    pub fn script(&self) -> String {
        let finalize =
            self.finalize.map(|finalize| format!("var finalize = {finalize};")).unwrap_or_default();
        format!("var map = {};\nvar reduce = {};\n{finalize}", self.map, self.reduce)
    }

    pub fn projection(&self) -> Document {
        self.fields
            .iter()
            .map(|&field| (field.to_owned(), 1.into()))
            .chain(doc! {"_id": 0})
            .collect()
    }
}

/// The functions of the benchmark's workers.
pub fn functions() -> Functions {
    Functions::builtin()
        .mapper("rate_by_year", |event, out| {
            let seconds = event.get_datetime("at")?.timestamp_millis().div_euclid(1000);
            out.emit(
                time::UtcDateTime::from_unix_timestamp(seconds)?.year(),
                event.get_f64("bc10Year")?,
            );
            Ok(())
        })
        .mapper("rate_by_user", |event, out| {
            out.emit(event.get_str("user")?, event.get_f64("bc10Year")?);
            Ok(())
        })
}
