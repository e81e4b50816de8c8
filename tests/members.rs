//! Shards and replica sets with several members.

use crate::support::*;

fn member(host_number: usize, options: Document) -> Member {
    Member { options, ..Member::on(host_number) }
}

#[test]
fn workers_beside_secondaries_leave_every_primary_unread() {
    let launcher = Launcher::new().unwrap();
    let tagged = |host, name: &str| member(host, doc! {"tags": {"use": "batch", "node": name}});
    let three = vec![Member::on(0), tagged(1, "b"), tagged(2, "c")];
    let untagged = vec![Member::on(0), member(1, doc! {"tags": {"use": "batch"}}), Member::on(2)];
    let cluster = block_on(servers(&launcher).sharded(&[three, untagged]));
    let db = Db::at(&cluster.routers[0], "");
    let source = db.collection("in").in_halves(6000);
    let members: Vec<_> = cluster.shards.iter().flat_map(|shard| shard.members.clone()).collect();
    let reading = |job: Job, options: &str| {
        job.flag("--input", &format!("{}?{options}", source.uri()))
            .set("shardmill.locality.wait=unlimited")
    };
    let deployed = Deployed::on(&[&host(1)], &[]);

    // Planning samples up to a thousand documents, on any member that the read preference allows.
    for (options, route) in [
        "readPreference=secondary&maxStalenessSeconds=120",
        "readPreference=nearest&readPreferenceTags=use:batch",
    ]
    .into_iter()
    .zip(ROUTES)
    .chain([("readPreference=secondary&readPreferenceTags=use:batch", ROUTES[0])])
    {
        let job =
            reading(by_number().set("mongo.input.split_size=8"), options).set(route).on(&deployed);
        let (outcome, examined) = db.examined(&members, || job.run());
        assert_each_once(&outcome.rows(), 0..6000);
        outcome.assert_all_local();
        let is_beside_the_worker = |count: u64| count >= 3000;
        assert!(
            examined
                .chunks(3)
                .all(|shard| shard[0] == 0 && is_beside_the_worker(shard[1]) && shard[2] < 1000),
            "{options}: {examined:?}"
        );
    }

    let plan = reading(by_number(), "readPreference=secondary").explain();
    assert_mentions(
        &plan,
        &[&format!(r#"add tags: {{"member": "{}"}}"#, cluster.shards[1].members[2])],
    );

    // A write that the secondaries do not have yet when the job starts.
    let secondaries = [&cluster.shards[1].members[1], &cluster.shards[1].members[2]]
        .map(|member| connect_directly(member));
    let replicate = |mode: &str| {
        let command = doc! {"configureFailPoint": "rsSyncApplyStop", "mode": mode};
        for member in secondaries.iter() {
            member.database("admin").run_command(command.clone()).run().unwrap();
        }
    };
    replicate("alwaysOn");
    std::thread::sleep(std::time::Duration::from_millis(1500));
    let through_another_mongos = connect_directly(&cluster.routers[2]).database(db.handle.name());
    through_another_mongos
        .run_command(doc! {"insert": "in", "documents": [{"_id": 6000, "n": 6000}], "writeConcern": {"w": 1}})
        .run()
        .unwrap();
    let running = ROUTES.map(|route| {
        reading(by_number(), "readPreference=secondary").set(route).on(&deployed).start()
    });
    std::thread::sleep(std::time::Duration::from_secs(2));
    replicate("off");
    for job in running {
        assert_each_once(&job.wait().succeeded().rows(), 0..6001);
    }

    // A secondary deletes a range that has migrated, even under an open cursor.
    let large = db.collection("large").shard(doc! {"_id": 1}, &[doc! {"_id": 0}]);
    let large = large.fill((0..6000).map(|n| doc! {"_id": n, "more": "x".repeat(3000)}));
    for (route, shard) in ROUTES.into_iter().zip(["shard0", "shard1"]) {
        let job = slowly_by_number().set("mongo.input.split_size=100").set(route);
        let running = job
            .flag("--input", &format!("{}?readPreference=secondary", large.uri()))
            .on(&deployed)
            .start();
        deployed.mapped(1);
        large.move_chunk(&doc! {"_id": 0}, shard, true);
        assert_each_once(&running.wait().succeeded().rows(), 0..6000);
    }
}

#[test]
fn a_replica_set_is_read_at_the_member_beside_the_worker_or_at_a_hidden_one() {
    let launcher = Launcher::new().unwrap();
    let set =
        block_on(servers(&launcher).replica_set(
            "three",
            &[Member::on(0), Member::on(1), member(2, doc! {"hidden": true})],
        ));
    let db = Db::at(&set.members[0], "replicaSet=three&w=3");
    let source = db.collection("in").numbered(4000);

    let secondary =
        by_number().flag("--input", &format!("{}&readPreference=secondary", source.uri()));
    let (outcome, examined) =
        db.examined(&set.members, || secondary.on(&Deployed::on(&[&host(1)], &[])).run());
    outcome.assert_all_local();
    assert!(examined[0] == 0 && examined[1] >= 4000, "{examined:?}");

    let hidden = by_number().flag(
        "--input",
        &format!("mongodb://{}/{}?directConnection=true", set.members[2], source.namespace()),
    );
    let (outcome, examined) = db.examined(&set.members, || hidden.run());
    assert_each_once(&outcome.rows(), 0..4000);
    assert!(examined[..2] == [0, 0] && outcome.count("splits") > 4, "{examined:?}");
}
