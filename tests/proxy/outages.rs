//! Whatever is lost, the client gets an error and does not hang.

use std::thread;

use super::{operations::running_operation, *};

fn start_endless(proxy: &Proxied, db: &Db) -> thread::JoinHandle<mongodb::error::Result<Document>> {
    let database = proxy.database(db);
    let running = thread::spawn(move || database.run_command(endless()).run());
    running_operation(&proxy.client("").database("admin"));
    running
}

#[test]
fn a_coordinator_that_is_dead_or_has_no_worker() {
    let db = Db::standalone();
    db.collection("in").numbered(3);
    let mut deployed = Deployed::with(&[]);
    let proxy = Proxied::before(&db, &["--coordinator", &deployed.cluster.url]);
    let count = || proxy.database(&db).run_command(map_reduce("emit(this.n, 1);")).run();
    assert_mentions(&count().unwrap_err().to_string(), &["has no worker", "was cancelled"]);

    deployed.add_worker(&host(0), &[]);
    let running = start_endless(&proxy, &db);
    deployed.mapped(0);
    deployed.cluster.coordinator.kill();
    assert_eq!(code(running.join().unwrap()), 6);
    assert_mentions(&count().unwrap_err().to_string(), &["no coordinator answers"]);

    deployed.launcher.restart("coordinator").unwrap();
    assert_each_once(&results(&eventually("the coordinator", || count().ok())), 0..3);
}

#[test]
fn a_server_that_is_frozen_or_dead() {
    let launcher = Launcher::new().unwrap();
    let db = Db::at(&block_on(servers(&launcher).standalone("standalone", &host(0))), "");
    db.collection("in").numbered(3);
    let server = launcher.find("standalone").unwrap();
    let proxy = Proxied::before(&db, &[]);
    let mut reader = Wire::to(&proxy.address);
    reader.run("admin", doc! {"ping": 1});
    let running = start_endless(&proxy, &db);

    signal(server.id, "STOP");
    reader.send(0, &doc! {"ping": 1, "$db": "admin"});
    assert_eq!(reader.receive(), None);
    running.join().unwrap().unwrap_err();
    server.kill();
    let refusal = Wire::to(&proxy.address).run("admin", doc! {"hello": 1});
    assert_mentions(refusal.get_str("errmsg").unwrap(), &["cannot reach MongoDB"]);

    launcher.restart("standalone").unwrap();
    let is_back = || Wire::to(&proxy.address).run("admin", doc! {"ping": 1})["ok"] == bson!(1.0);
    eventually("the server", || is_back().then_some(()));
}

#[test]
fn a_proxy_that_is_stopped_cancels_its_jobs() {
    let db = Db::standalone();
    db.collection("in").numbered(3);
    let deployed = Deployed::on(&[&host(0)], &[]);
    let proxy = Proxied::before(&db, &["--coordinator", &deployed.cluster.url]);
    let running = start_endless(&proxy, &db);
    deployed.mapped(0);
    signal(proxy.process.id, "TERM");
    running.join().unwrap().unwrap_err();
    eventually("the proxy to end", || (!proxy.process.is_running()).then_some(()));
    assert_eq!(deployed.ask(&["jobs"])[0]["state"], "cancelled");
}
