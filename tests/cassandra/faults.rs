//! A node is killed or frozen. These are one test, since each takes the whole cluster.

use shardmill_sandbox::Process;

use super::*;

const ROWS: i32 = 3000;

fn node(number: usize) -> Process {
    NODES.launcher.find(&NODES.cluster.process_name(number)).unwrap()
}

/// Brings a node back when it is dropped, even if the test fails.
struct Outage(usize);

impl Outage {
    fn of(number: usize, fault: &str) -> Self {
        signal(node(number).id, fault);
        Self(number)
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        let mut process = node(self.0);
        if process.is_running() {
            signal(process.id, "CONT");
        } else {
            process = NODES.launcher.restart(&process.name).unwrap();
        }
        block_on(process.until_listening(&NODES.cluster.address(self.0)));
        block_on(NODES.cluster.until_whole(&NODES.launcher));
        let state = NODES.session.get_cluster_state();
        eventually("the session", || {
            state.get_nodes_info().iter().all(|it| it.is_connected()).then_some(())
        });
    }
}

#[test]
fn jobs_are_exact_or_fail_while_a_node_is_killed_or_frozen() {
    let unreplicated = Keyspace::new(1).numbered(100);
    let keyspace = Keyspace::alone(3);
    let source = keyspace.numbered(ROWS);
    keyspace.run("CREATE TABLE $k.t (n int PRIMARY KEY, l list<int>)");
    let deployed = beside_the_nodes();
    let reading =
        by_number().reading(&source).set("cassandra.input.page.row.size=50").on(&deployed);
    let slowly =
        reading.clone().set("mongo.input.rate=1000").set("shardmill.locality.wait=unlimited");
    let writing = map_only("emit(this.n, [1, 2]);").reading(&source).writing(&keyspace.uri("t"));

    // One job reads and another writes as a node freezes.
    let writer = writing.set("mongo.output.rate=600").start();
    eventually("some rows", || (keyspace.count("t") > 0).then_some(()));
    let reader = slowly.start();
    deployed.mapped(200);
    let frozen = Outage::of(1, "STOP");
    assert_each_once(&reader.wait().succeeded().rows(), 0..ROWS);
    writer.wait().succeeded();
    drop(frozen);
    assert_eq!(keyspace.lines("SELECT l FROM $k.t"), vec!["[1,2]"; ROWS as usize]);

    // The node that the URI names is killed. These nodes log no change of schema.
    block_on(NODES.cluster.nodetool(&["flush", "system_schema"]));
    let reader = slowly.start();
    deployed.mapped(200);
    let killed = Outage::of(0, "KILL");
    let outcome = reader.wait().succeeded();
    assert_each_once(&outcome.rows(), 0..ROWS);
    assert_mentions(&outcome.json()["not_local"].to_string(), &["the usual route failed"]);

    // It then misses some rows, and some others have no replica left.
    let by_another = |uri: &str| uri.replace(&NODES.cluster.hosts[0], &NODES.cluster.hosts[2]);
    let lost =
        by_number().reading(&by_another(&unreplicated)).set("mapreduce.map.maxattempts=1").start();
    let more = map_only(&format!("emit(['new', this.n, this.n + {ROWS}], {{}});"));
    more.reading(&by_another(&source)).writing(&by_another(&source)).run();
    lost.wait().failed(1, &["LOCAL_QUORUM", "0 are alive"]);
    drop(killed);
    assert_each_once(&reading.run().rows(), 0..2 * ROWS);
}
