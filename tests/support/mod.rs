//! What the tests share. `use crate::support::*` brings in all that a test usually needs.

mod browser;
mod certificates;
mod database;
mod product;

use std::{
    collections::BTreeMap,
    io::Write,
    net::TcpStream,
    sync::LazyLock,
    time::{Duration, Instant},
};

pub use browser::Browser;
pub use bson::{Bson, Document, bson, doc};
pub use certificates::Authority;
pub use database::*;
pub use product::*;
pub use shardmill_sandbox::{Launcher, Member, free_address, host};

pub const SUM: &str = "function reduce(key, values) { return Array.sum(values); }";
pub const SMALL_SPLITS: &str = "mongo.input.split_size=0.1";
pub const DIRECT: &str = "mongo.input.split.read_from_shards=true";
pub const ROUTES: [&str; 2] = ["mongo.input.split.read_from_shards=false", DIRECT];

pub fn block_on<T>(work: impl Future<Output = shardmill_common::Result<T>>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    RUNTIME.block_on(work).unwrap_or_else(|failure| panic!("{failure}"))
}

/// Waits until `look` finds something.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(300), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(30));
    }
}

/// The status and the whole text of the answer to one HTTP request, such as `GET /`.
pub fn http(address: &str, request: &str, headers: &[&str], body: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    let host = if headers.iter().any(|header| header.starts_with("Host:")) {
        String::new()
    } else {
        format!("Host: {address}\r\n")
    };
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    write!(
        stream,
        "{request} HTTP/1.1\r\n{host}{headers}Connection: close\r\nContent-Length: \
         {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    let answer = std::io::read_to_string(stream).unwrap();
    (answer[9..12].parse().unwrap(), answer)
}

pub fn map_only(body: &str) -> Job {
    Job::script(&format!("function map() {{ {body} }}"))
}

pub fn summing(body: &str) -> Job {
    Job::script(&format!("function map() {{ {body} }}\n{SUM}"))
}

/// Counts how often each `n` is seen, over small splits.
pub fn by_number() -> Job {
    summing("emit(this.n, 1);").set(SMALL_SPLITS)
}

/// JavaScript that takes this long.
pub fn busy(milliseconds: u32) -> String {
    format!("for (var until = Date.now() + {milliseconds}; Date.now() < until;);")
}

/// Like [`by_number`], at about a millisecond a document, so that something can happen meanwhile.
pub fn slowly_by_number() -> Job {
    summing(&format!("if (this.n % 10 == 0) {{ {} }} emit(this.n, 1);", busy(10))).set(SMALL_SPLITS)
}

pub fn number(value: &Bson) -> f64 {
    value
        .as_f64()
        .or(value.as_i32().map(f64::from))
        .or(value.as_i64().map(|long| long as f64))
        .expect("a number")
}

/// Numeric results by their key, written as text.
pub fn totals(rows: &[Document]) -> BTreeMap<String, f64> {
    let text = |key: &Bson| key.as_str().map_or_else(|| key.to_string(), Into::into);
    let totals: BTreeMap<_, _> =
        rows.iter().map(|row| (text(&row["_id"]), number(&row["value"]))).collect();
    assert_eq!(totals.len(), rows.len(), "a key appears twice");
    totals
}

#[track_caller]
pub fn assert_totals(rows: &[Document], expected: &[(&str, i32)]) {
    assert_eq!(
        totals(rows),
        expected.iter().map(|&(key, total)| (key.to_owned(), f64::from(total))).collect()
    );
}

/// That [`by_number`] saw exactly these numbers, each once.
#[track_caller]
pub fn assert_each_once(rows: &[Document], expected: impl IntoIterator<Item = i32>) {
    let mut seen = totals(rows);
    let wrong: Vec<_> =
        expected.into_iter().filter(|n| seen.remove(&n.to_string()) != Some(1.0)).collect();
    let first = |count| wrong.iter().take(count).collect::<Vec<_>>();
    assert!(
        wrong.is_empty(),
        "{} documents were not seen exactly once, such as {:?}",
        wrong.len(),
        first(5)
    );
    assert!(
        seen.is_empty(),
        "{} documents should not have been seen, such as {:?}",
        seen.len(),
        seen.first_key_value()
    );
}

/// For comparing types and field order as well as values.
pub fn as_bytes(rows: &[Document]) -> Vec<Vec<u8>> {
    let mut all: Vec<_> = rows.iter().map(|row| row.to_vec().unwrap()).collect();
    all.sort();
    all
}

#[track_caller]
pub fn assert_mentions(text: &str, expected: &[&str]) {
    assert!(expected.iter().all(|part| text.contains(part)), "expected {expected:?} in:\n{text}");
}

/// What the server makes of a pipeline in relaxed JSON.
pub fn aggregate(source: &Collection, pipeline: &str) -> Vec<Document> {
    let stages = shardmill_common::json::parse_value(pipeline).unwrap();
    let stages =
        stages.as_array().unwrap().iter().map(|stage| stage.as_document().unwrap().clone());
    source.handle.aggregate(stages).run().unwrap().map(Result::unwrap).collect()
}
