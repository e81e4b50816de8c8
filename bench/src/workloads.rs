//! The jobs, each written for every engine that runs it.

use bson::{Bson, Document, doc};
use shardmill_common::{Failure, Result};
use shardmill_worker::Functions;

use crate::{data::Dataset, testbed::OUTPUT};

pub struct Workload {
    pub name: &'static str,
    pub dataset: Dataset,
    pub map: &'static str,
    pub reduce: &'static str,
    pub finalize: Option<&'static str>,
    pub pipeline: Vec<Document>,
    /// The fields that it needs.
    pub fields: &'static [&'static str],
    /// Its target exists, with another value for every key.
    pub merges: bool,
    /// Only the simple jobs have them.
    pub ports: Option<Ports>,
}

/// The same job in other languages than JavaScript. Those in Python are in `python.py` and `spark.py`.
pub struct Ports {
    pub pig: String,
    pub native_mapper: &'static str,
    pub native_reducer: &'static str,
}

/// How a job reaches the shards.
#[derive(Clone, Copy, PartialEq)]
pub enum ReadPath {
    Mongos,
    Direct,
}

impl ReadPath {
    pub fn title(self) -> &'static str {
        match self {
            Self::Mongos => "through mongos",
            Self::Direct => "directly",
        }
    }

    pub fn setting(self) -> String {
        format!("mongo.input.split.read_from_shards={}", self == Self::Direct)
    }
}

impl Workload {
    pub fn javascript_settings(&self, path: ReadPath) -> Vec<String> {
        let mut script = format!("var map = {};\nvar reduce = {};\n", self.map, self.reduce);
        if let Some(finalize) = self.finalize {
            script += &format!("var finalize = {finalize};");
        }
        vec![format!("shardmill.script={script}"), path.setting()]
    }

    /// The server's command for it.
    pub fn map_reduce(&self) -> Document {
        let mode = if self.merges { "merge" } else { "replace" };
        let mut command = doc! {
            "mapReduce": self.dataset.name(),
            "map": self.map,
            "reduce": self.reduce,
            "out": {mode: OUTPUT},
        };
        if let Some(finalize) = self.finalize {
            command.insert("finalize", finalize);
        }
        command
    }

    /// Shardmill cannot tell which fields native code reads, so the job names them.
    pub fn native_settings(&self, ports: &Ports, path: ReadPath) -> Vec<String> {
        vec![
            format!("mongo.job.mapper={}", ports.native_mapper),
            format!("mongo.job.reducer={}", ports.native_reducer),
            format!("mongo.input.fields={}", Bson::from(self.projection()).into_relaxed_extjson()),
            path.setting(),
        ]
    }

    pub fn projection(&self) -> Document {
        let mut projection = Document::new();
        for &field in self.fields {
            projection.insert(field, 1);
        }
        projection.insert("_id", 0);
        projection
    }
}

const SUM: &str = "function (key, values) { return Array.sum(values); }";

/// Those with these names, or with no names all of them.
pub fn named(names: &[String]) -> Result<Vec<Workload>> {
    let mut workloads = vec![
        words(),
        years("years", Dataset::Events),
        users(),
        years("years_hashed", Dataset::HashedEvents),
        sections(),
        latest(),
        Workload { name: "merge", merges: true, ports: None, ..users() },
    ];
    for name in names {
        if !workloads.iter().any(|workload| workload.name == name) {
            return Err(Failure::settings(format!("there is no job named {name}; see --help")));
        }
    }
    if !names.is_empty() {
        workloads.retain(|workload| names.iter().any(|name| name == workload.name));
    }
    Ok(workloads)
}

/// A count for each word.
fn words() -> Workload {
    Workload {
        name: "words",
        dataset: Dataset::Text,
        map: "function () {
            var words = this.x.split(' ');
            for (var i = 0; i < words.length; i++) emit(words[i], 1);
        }",
        reduce: SUM,
        finalize: None,
        pipeline: vec![
            doc! {"$project": {"word": {"$split": ["$x", " "]}}},
            doc! {"$unwind": "$word"},
            doc! {"$group": {"_id": "$word", "value": {"$sum": 1}}},
        ],
        fields: &["x"],
        merges: false,
        ports: Some(Ports {
            pig: pig("x:chararray", "FLATTEN(TOKENIZE(x))", "COUNT(pairs)"),
            native_mapper: "wordcount",
            native_reducer: "sum",
        }),
    }
}

/// A mean for each year.
pub fn years(name: &'static str, dataset: Dataset) -> Workload {
    Workload {
        name,
        dataset,
        map: "function () { emit(this.at.getUTCFullYear(), {days: 1, total: this.bc10Year}); }",
        reduce: "function (year, parts) {
            var all = {days: 0, total: 0};
            for (var i = 0; i < parts.length; i++) {
                all.days += parts[i].days;
                all.total += parts[i].total;
            }
            return all;
        }",
        finalize: Some("function (year, all) { return all.total / all.days; }"),
        pipeline: vec![doc! {"$group": {"_id": {"$year": "$at"}, "value": {"$avg": "$bc10Year"}}}],
        fields: &["at", "bc10Year"],
        merges: false,
        ports: Some(Ports {
            pig: pig("at:datetime, bc10Year:double", "GetYear(at), bc10Year", "AVG(pairs.$1)"),
            native_mapper: "rate_by_year",
            native_reducer: "mean",
        }),
    }
}

/// A sum for each user.
fn users() -> Workload {
    Workload {
        name: "users",
        dataset: Dataset::Events,
        map: "function () { emit(this.user, this.bc10Year); }",
        reduce: SUM,
        finalize: None,
        pipeline: vec![doc! {"$group": {"_id": "$user", "value": {"$sum": "$bc10Year"}}}],
        fields: &["user", "bc10Year"],
        merges: false,
        ports: Some(Ports {
            pig: pig("user:chararray, bc10Year:double", "user, bc10Year", "SUM(pairs.$1)"),
            native_mapper: "rate_by_user",
            native_reducer: "sum",
        }),
    }
}

/// The mean time spent on a page of each section, from nested fields that may be missing.
fn sections() -> Workload {
    let section = doc! {"$regexFind": {"input": "$views.path", "regex": r"^/(\w+)"}};
    Workload {
        name: "sections",
        dataset: Dataset::Visits,
        map: r"function () {
            (this.views || []).forEach(function (view) {
                var section = view.path.match(/^\/(\w+)/)[1].toLowerCase();
                emit(section, {views: 1, seconds: Number(view.seconds || 0)});
            });
        }",
        reduce: "function (section, parts) {
            var all = {views: 0, seconds: 0};
            parts.forEach(function (part) { all.views += part.views; all.seconds += part.seconds; });
            return all;
        }",
        finalize: Some("function (section, all) { return all.seconds / all.views; }"),
        pipeline: vec![
            doc! {"$unwind": "$views"},
            doc! {"$group": {
                "_id": {"$toLower": {"$first": {"$getField": {"field": "captures", "input": section}}}},
                "value": {"$avg": {"$ifNull": ["$views.seconds", 0]}},
            }},
        ],
        fields: &["views"],
        merges: false,
        ports: None,
    }
}

/// How many pages each visitor saw on their latest visit. Its reducer is no sum, and is not combined.
fn latest() -> Workload {
    let pages = doc! {"$size": {"$ifNull": ["$views", []]}};
    Workload {
        name: "latest",
        dataset: Dataset::Visits,
        map: "function () {
            emit(this.visitor.id, {began: this.began, pages: this.views ? this.views.length : 0});
        }",
        reduce: "function (visitor, visits) {
            return visits.reduce((best, visit) => visit.began > best.began ? visit : best);
        }",
        finalize: Some("function (visitor, visit) { return visit.pages; }"),
        pipeline: vec![doc! {"$group": {
            "_id": "$visitor.id",
            "value": {"$top": {"sortBy": {"began": -1}, "output": pages}},
        }}],
        fields: &["visitor", "began", "views"],
        merges: false,
        ports: None,
    }
}

/// Loads `schema`, makes a key and a value of each document, and aggregates the values of each key.
fn pig(schema: &str, pair: &str, aggregate: &str) -> String {
    format!(
        "pairs = FOREACH (LOAD '$input' USING MongoLoader('{schema}')) GENERATE {pair};
         totals = FOREACH (GROUP pairs BY $0) GENERATE group AS key, {aggregate} AS value;
         STORE totals INTO '$output' USING MongoInsertStorage('key');"
    )
}

/// The functions of the benchmark's workers.
pub fn functions() -> Functions {
    Functions::builtin()
        .mapper("rate_by_year", |event, out| {
            let at =
                jiff::Timestamp::from_millisecond(event.get_datetime("at")?.timestamp_millis())?;
            let year = i32::from(jiff::tz::Offset::UTC.to_datetime(at).year());
            out.emit(year, event.get_f64("bc10Year")?);
            Ok(())
        })
        .mapper("rate_by_user", |event, out| {
            out.emit(event.get_str("user")?, event.get_f64("bc10Year")?);
            Ok(())
        })
}
