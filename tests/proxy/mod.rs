//! `shardmill proxy`, with the server behind it as the oracle.

mod bad_input;
mod clients;
mod commands;
mod operations;
mod outages;
mod passing;
mod rights;
mod shadow;

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use mongodb::sync::Client;
use shardmill_sandbox::Process;

use crate::support::*;

/// A proxy, which ends when this is dropped.
pub struct Proxied {
    pub address: String,
    pub process: Process,
    http: String,
    _launcher: Launcher,
}

impl Proxied {
    pub fn start(upstream: &str, flags: &[&str]) -> Self {
        let launcher = Launcher::new().unwrap();
        let [address, http] = [(); 2].map(|()| free_address("127.0.0.1").unwrap());
        let own = ["proxy", "--listen", &address, "--http", &http, "--upstream", upstream];
        let process = launcher.spawn("proxy", BINARY, &[&own, flags].concat()).unwrap();
        block_on(process.until_listening(&address));
        Self { address, process, http, _launcher: launcher }
    }

    pub fn before(db: &Db, flags: &[&str]) -> Self {
        Self::start(&db.uri(), flags)
    }

    /// The URI of `db`, as an application would change it.
    pub fn uri(&self, db: &Db) -> String {
        format!("mongodb://{}/{}{}", self.address, db.handle.name(), db.options)
    }

    pub fn client(&self, options: &str) -> Client {
        Client::with_uri_str(format!("mongodb://{}/?{options}", self.address)).unwrap()
    }

    pub fn database(&self, db: &Db) -> mongodb::sync::Database {
        Client::with_uri_str(self.uri(db)).unwrap().database(db.handle.name())
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.process.log).unwrap()
    }

    /// How many `mapReduce` commands have had this outcome.
    pub fn count(&self, outcome: &str) -> u32 {
        let (_, metrics) = http(&self.http, "GET /metrics", &[], "");
        let (_, rest) = metrics.split_once(&format!("outcome=\"{outcome}\"}} ")).unwrap();
        rest.lines().next().unwrap().parse().unwrap()
    }
}

/// A connection with no driver, which sends exactly what it is given.
pub struct Wire(pub TcpStream);

impl Wire {
    pub fn to(address: &str) -> Self {
        Self(TcpStream::connect(address).unwrap())
    }

    pub fn of(db: &Db) -> Self {
        Self::to(db.server.trim_start_matches("mongodb://"))
    }

    pub fn message(flags: u32, command: &Document) -> Vec<u8> {
        let body = command.to_vec().unwrap();
        let header = [21 + body.len() as u32, 7, 0, 2013, flags].map(u32::to_le_bytes);
        [header.as_flattened(), &[0], &body].concat()
    }

    pub fn send(&mut self, flags: u32, command: &Document) {
        self.0.write_all(&Self::message(flags, command)).unwrap();
    }

    /// `None` if the connection was closed instead.
    pub fn receive(&mut self) -> Option<Document> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length).ok()?;
        let mut rest = vec![0; u32::from_le_bytes(length) as usize - 4];
        self.0.read_exact(&mut rest).ok()?;
        Some(Document::from_reader(&rest[17..]).unwrap())
    }

    pub fn run(&mut self, database: &str, command: Document) -> Document {
        self.send(0, &with(command, doc! {"$db": database}));
        self.receive().expect("a reply")
    }
}

pub fn with(mut document: Document, changes: Document) -> Document {
    document.extend(changes);
    document
}

/// An inline sum over the collection `in`.
pub fn map_reduce(map: &str) -> Document {
    doc! {
        "mapReduce": "in",
        "map": format!("function () {{ {map} }}"),
        "reduce": "function (key, values) { return Array.sum(values); }",
        "out": {"inline": 1},
    }
}

pub fn endless() -> Document {
    with(map_reduce("while (true) sleep(10);"), doc! {"out": "out"})
}

pub fn results(reply: &Document) -> Vec<Document> {
    let results = reply.get_array("results").unwrap_or_else(|_| panic!("no results in {reply}"));
    results.iter().map(|result| result.as_document().unwrap().clone()).collect()
}

#[track_caller]
pub fn code<T: std::fmt::Debug>(outcome: mongodb::error::Result<T>) -> i32 {
    match *outcome.unwrap_err().kind {
        mongodb::error::ErrorKind::Command(error) => error.code,
        other => panic!("{other}"),
    }
}
