//! A job is listed, killed and timed as the server's own operation would be.

use std::thread;

use mongodb::sync::Database;

use super::*;

/// The entries for `mapReduce` commands, by each way of asking.
pub fn listings(admin: &Database, all_users: bool) -> [Vec<Document>; 3] {
    let filter = doc! {"command.mapReduce": "in", "desc": "shardmill proxy"};
    let by_stage = |local: bool| {
        let stages = [
            doc! {"$currentOp": {"allUsers": all_users, "localOps": local}},
            doc! {"$match": &filter},
        ];
        admin.aggregate(stages).run().unwrap().map(Result::unwrap).collect()
    };
    let reply = admin
        .run_command(with(doc! {"currentOp": 1, "$ownOps": !all_users}, filter.clone()))
        .run()
        .unwrap();
    let by_command =
        reply.get_array("inprog").unwrap().iter().map(|it| it.as_document().unwrap().clone());
    [by_stage(true), by_stage(false), by_command.collect()]
}

pub fn running_operation(admin: &Database) -> Document {
    eventually("the operation", || listings(admin, false)[0].first().cloned())
}

#[test]
fn a_job_is_listed_and_can_be_killed_in_every_way() {
    for db in Db::on_every_deployment() {
        db.collection("in").numbered(2);
        let proxy = Proxied::before(&db, &[]);
        let client = proxy.client("appName=till");
        let admin = client.database("admin");
        let kills: [fn(&Document) -> Document; 3] = [
            |entry| doc! {"killOp": 1, "op": &entry["opid"]},
            |entry| doc! {"killSessions": [{"id": &entry["lsid"]["id"]}]},
            |entry| doc! {"killAllSessionsByPattern": [{"lsid": &entry["lsid"]}]},
        ];
        for kill in kills {
            let database = client.database(db.handle.name());
            let running = thread::spawn(move || {
                database.run_command(with(endless(), doc! {"comment": "slow"})).run()
            });
            let entry = running_operation(&admin);
            assert_eq!(
                [&entry["appName"], &entry["command"]["comment"]],
                [&bson!("till"), &bson!("slow")]
            );
            admin.run_command(doc! {"killSessions": [{"id": bson::Uuid::new()}]}).run().unwrap();
            for listed in listings(&admin, true) {
                assert_eq!(listed.len(), 1);
                assert!(
                    listed[0]["opid"] == entry["opid"] && !listed[0].contains_key("killPending")
                );
            }
            let others = admin.aggregate([
                doc! {"$currentOp": {}},
                doc! {"$match": {"opid": {"$ne": &entry["opid"]}}},
            ]);
            assert!(others.run().unwrap().count() > 0, "the server's own operations are gone");

            admin.run_command(kill(&entry)).run().unwrap();
            assert_eq!(code(running.join().unwrap()), 11601);
            assert!(listings(&admin, true).iter().all(Vec::is_empty));
        }
        assert_eq!(db.names(), ["in"]);
    }
}

#[test]
fn a_time_limit_cancels_the_job_but_a_disconnect_does_not() {
    let db = Db::replica_set();
    db.collection("in").numbered(20);
    let deployed = Deployed::on(&[&host(0)], &[]);
    let proxy = Proxied::before(&db, &["--coordinator", &deployed.cluster.url]);
    let limited = with(endless(), doc! {"maxTimeMS": 3000});
    assert_eq!(code(proxy.database(&db).run_command(limited).run()), 50);
    assert_eq!(deployed.ask(&["jobs"])[0]["state"], "cancelled");
    assert_eq!(db.names(), ["in"]);

    let slow = with(map_reduce("sleep(20); emit(this.n, 1);"), doc! {"$db": db.handle.name()});
    Wire::to(&proxy.address).send(0, &with(slow.clone(), doc! {"out": "abandoned"}));
    let mut unacknowledged = Wire::to(&proxy.address);
    unacknowledged.send(2, &with(slow, doc! {"out": "unheard", "writeConcern": {"w": 0}}));
    assert_eq!(unacknowledged.run(db.handle.name(), doc! {"count": "unheard"})["n"], bson!(20));
    eventually("both jobs", || (proxy.count("ran") == 2).then_some(()));
    assert_each_once(&db.collection("abandoned").rows(), 0..20);
}
