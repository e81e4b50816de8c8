//! A connector and a language that exist only here, on an unchanged coordinator and worker.

mod memory;
mod remainders;

use std::sync::atomic::Ordering::SeqCst;

use memory::{HUNDRED, LIST, Memory, OPEN_ENDED};
use remainders::{DIVISOR, Remainders};
use shardmill_common::settings::Settings;
use shardmill_coordinator::Coordinator;
use shardmill_proto::Receipt;
use shardmill_rpc::{JobClient, Trust};
use shardmill_worker::Functions;
use tokio_util::sync::DropGuard;

use crate::support::*;

/// A coordinator and a worker with two slots, in this process.
struct Engine {
    memory: Memory,
    language: Remainders,
    jobs: JobClient,
    _coordinator: Coordinator,
    _worker: DropGuard,
    _scratch: Files,
}

impl Engine {
    fn start() -> Self {
        let memory = Memory::default();
        let language = Remainders::default();
        let coordinator = block_on(Coordinator::start(shardmill_coordinator::Config {
            listen: "127.0.0.1:0".parse().unwrap(),
            http: None,
            trust: Trust::default(),
            state: None,
            is_embedded: false,
            connectors: shardmill_builtin_connectors::connectors(Default::default())
                .with(memory.clone()),
            languages: shardmill_builtin_languages::for_parsing().with(language.clone()),
        }));
        let url = format!("http://{}", coordinator.address);
        let functions = Functions::builtin().connector(memory.clone()).language(language.clone());
        let scratch = Files::new();
        let worker = start_worker_here(&url, "127.0.0.1", scratch.path("").into(), 2, functions);
        let jobs = block_on(JobClient::connect(&[url], &Trust::default()));
        Self {
            memory,
            language,
            jobs,
            _coordinator: coordinator,
            _worker: worker,
            _scratch: scratch,
        }
    }

    fn submit(&mut self, pairs: &[(&str, &str)]) -> String {
        let pairs = pairs.iter().map(|&(name, value)| (name.into(), value.into()));
        block_on(self.jobs.submit(Settings::from_pairs(pairs).unwrap())).job_id
    }

    fn succeeded(&mut self, job: &str) -> Receipt {
        let receipt = eventually("the job to end", || {
            Some(block_on(self.jobs.receipt(job))).filter(|receipt| receipt.state().has_ended())
        });
        assert_eq!(receipt.error, None);
        receipt
    }

    fn list(&self) -> Vec<Document> {
        self.memory.0.list.lock().unwrap().clone()
    }
}

const INPUT: &str = "mongo.input.uri";
const OUTPUT: &str = "mongo.output.uri";

#[test]
fn a_new_connector_and_a_new_language_work_together_and_with_the_built_in_ones() {
    let mut engine = Engine::start();
    let by_three = [("1/0", 33), ("2/0", 33), ("2/1", 33)];

    let job = engine.submit(&[(INPUT, HUNDRED), (DIVISOR.name, "3"), (OUTPUT, LIST)]);
    let receipt = engine.succeeded(&job);
    assert_eq!([receipt.input_documents, receipt.emitted, receipt.output_documents], [100, 100, 3]);
    assert_totals(&engine.list(), &by_three);

    let script = format!("function map() {{ emit('all', this.n); }} {SUM}");
    let job = engine.submit(&[(INPUT, HUNDRED), ("shardmill.script", &script), (OUTPUT, LIST)]);
    engine.succeeded(&job);
    assert_totals(&engine.list(), &[("all", 4950)]);

    let db = Db::standalone();
    let source = db.collection("in").numbered(100);
    let target = db.collection("out");
    let job =
        engine.submit(&[(INPUT, &source.uri()), (DIVISOR.name, "3"), (OUTPUT, &target.uri())]);
    engine.succeeded(&job);
    assert_totals(&target.rows(), &by_three);
}

#[test]
fn one_scan_feeds_every_slot_and_gives_one_up_to_another_job() {
    let mut engine = Engine::start();
    let slots = std::thread::available_parallelism().unwrap().get().min(2);
    let mapping = engine.language.mapping.clone();
    let await_all_slots =
        || eventually("all slots", || (mapping.load(SeqCst) == slots).then_some(()));

    let scan = engine.submit(&[(INPUT, OPEN_ENDED), (DIVISOR.name, "2"), (OUTPUT, LIST)]);
    await_all_slots();
    let other = engine.submit(&[(INPUT, HUNDRED), (DIVISOR.name, "3")]);
    assert_eq!(engine.succeeded(&other).input_documents, 100);
    await_all_slots();

    engine.memory.0.is_complete.store(true, SeqCst);
    let receipt = engine.succeeded(&scan);
    let counted = engine.memory.0.counted.load(SeqCst);
    assert_eq!([receipt.input_documents, receipt.retries], [counted as u64, 0]);
    assert_totals(&engine.list(), &[("1/0", counted / 2)]);
}
