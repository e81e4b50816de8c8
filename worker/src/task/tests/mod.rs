//! One scan on several slots, with real threads.

mod fixture;

use std::{
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use fixture::{MapCall, MapSetup, TestMap};
use shardmill_common::{Failure, FailureKind, Result};
use shardmill_languages::Watchdog;

const SCAN: MapSetup = MapSetup {
    slots: 4,
    documents: 1000,
    is_scan: true,
    max_failed_documents: 0,
    task_timeout: None,
};
const ENDLESS_SCAN: MapSetup = MapSetup { slots: 2, documents: i32::MAX, ..SCAN };

fn take_a_millisecond(_: &MapCall) -> Result<()> {
    thread::sleep(Duration::from_millis(1));
    Ok(())
}

async fn until(condition: impl Fn() -> bool) {
    let waiting = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(20), waiting).await.unwrap();
}

#[tokio::test]
async fn a_scan_on_every_slot_gives_what_one_slot_does() {
    let on_one = TestMap::new(MapSetup { slots: 1, ..SCAN }, |_| Ok(()));
    let on_all = TestMap::new(SCAN, |call| {
        call.wait_for_runtimes(4);
        Ok(())
    });
    let summary = on_all.run().await.unwrap();

    assert_eq!(summary, on_one.run().await.unwrap());
    assert_eq!(summary.counters, [("test.mapped".to_owned(), 1000)]);
    assert_eq!(on_all.shuffled_ids(), Vec::from_iter(0..1000));
    assert_eq!(on_all.runtimes(), 4);
    assert_eq!(on_all.task.worker.slots.free(), 4);
}

#[tokio::test]
async fn any_other_map_keeps_to_one_slot_and_to_the_order_of_its_input() {
    let next = AtomicI32::new(0);
    let map = TestMap::new(MapSetup { is_scan: false, documents: 200, ..SCAN }, move |call| {
        assert_eq!(call.id, next.fetch_add(1, SeqCst));
        take_a_millisecond(call)
    });
    assert_eq!(map.run().await.unwrap().counts.input, 200);
    assert_eq!(map.runtimes(), 1);
}

#[tokio::test]
async fn a_scan_gives_a_slot_to_a_waiting_task_and_borrows_it_again() {
    let scan = TestMap::new(ENDLESS_SCAN, take_a_millisecond);
    let other_task = async {
        until(|| scan.runtimes() == 2).await;
        let acquiring = scan.task.worker.slots.acquire();
        drop(tokio::time::timeout(Duration::from_secs(20), acquiring).await.unwrap());
        until(|| scan.runtimes() == 3).await;
        scan.source.end.store(0, SeqCst);
    };
    let (summary, ()) = tokio::join!(scan.run(), other_task);

    let sent = scan.source.sent.load(SeqCst);
    assert_eq!(summary.unwrap().counts.input, sent as u64);
    assert_eq!(scan.shuffled_ids(), Vec::from_iter(0..sent));
}

#[tokio::test]
async fn a_failure_on_a_borrowed_slot_ends_the_scan_and_names_its_own_document() {
    let scan = TestMap::new(ENDLESS_SCAN, |call| {
        if call.runtime == 1 {
            return Err(Failure::job_code(call.id));
        }
        // As an interpreter does, this fails on whichever document it is halted at.
        call.wait_for_runtimes(usize::MAX);
        Err(Watchdog::overdue())
    });
    let failure = scan.run().await.unwrap_err();

    let named = scan.task.status.log.take().unwrap().failed_document.unwrap();
    assert_eq!(failure.message.lines().next(), Some("10"));
    assert_eq!(named, r#"{"_id":10}"#);
    assert_eq!(scan.task.worker.slots.free(), 2);
}

#[tokio::test]
async fn a_thread_that_hangs_is_noticed_while_the_others_work() {
    let hung_on = Arc::new(AtomicI32::new(-1));
    let noted = hung_on.clone();
    let setup = MapSetup { task_timeout: Some(Duration::from_secs(1)), ..ENDLESS_SCAN };
    let scan = TestMap::new(setup, move |call| {
        if call.runtime == 1 && call.id % 10 == 3 {
            noted.store(call.id, SeqCst);
            thread::sleep(Duration::from_secs(60));
        }
        take_a_millisecond(call)
    });
    let failure = scan.run().await.unwrap_err();

    let id = hung_on.load(SeqCst);
    let expected = format!("map failed on the document with _id {id}: {}", Watchdog::overdue());
    assert_eq!(failure.message, expected);
    assert_eq!(scan.task.worker.slots.free(), 2);
}

#[tokio::test]
async fn a_scan_that_is_stopped_leaves_no_thread_and_no_file() {
    let scan = TestMap::new(ENDLESS_SCAN, take_a_millisecond);
    let stopping = async {
        until(|| scan.runtimes() == 2).await;
        scan.task.status.stop.cancel();
    };
    let (summary, ()) = tokio::join!(scan.run(), stopping);

    assert!(summary.is_err());
    assert_eq!(scan.task.worker.scratch.bytes(), 0);
    until(|| Arc::strong_count(&scan.task) == 1).await;
}

#[tokio::test]
async fn all_threads_share_the_limit_on_failed_documents() {
    // The first three batches go to three threads, since each waits until there are that many.
    let fail_on_three = |call: &MapCall| {
        call.wait_for_runtimes(3);
        if [0, 10, 20].contains(&call.id) { Err(Failure::job_code("no")) } else { Ok(()) }
    };
    let within = TestMap::new(MapSetup { max_failed_documents: 3, ..SCAN }, fail_on_three);
    let summary = within.run().await.unwrap();
    assert_eq!(summary.skipped.len(), 3);
    assert_eq!(summary.counts.emitted, 997);

    let beyond = TestMap::new(MapSetup { max_failed_documents: 2, ..SCAN }, fail_on_three);
    let failure = beyond.run().await.unwrap_err();
    assert_eq!(failure.kind, FailureKind::JobCode);
    assert!(failure.message.ends_with("shardmill.max_failed_documents, 2"), "{failure}");
}
