//! Logins, TLS, data centres, partitioners and named connections, on clusters of their own.

use std::process::Command;

use scylla::client::session_builder::SessionBuilder;

use super::*;

/// Two data centres of one node each. Clients must log in, and may use TLS.
fn start_guarded(launcher: &Launcher, authority: &Authority) -> (CassandraCluster, Session) {
    let nodes =
        [CassandraNode::on(0), CassandraNode { datacenter: "dc2".into(), ..CassandraNode::on(1) }];
    let identity = authority.issue("node", "/CN=node", &[host(0), host(1)]);
    let yaml = format!(
        "authenticator: PasswordAuthenticator
authorizer: CassandraAuthorizer
auth_read_consistency_level: ONE
auth_write_consistency_level: ONE
client_encryption_options:
  enabled: true
  optional: true
  require_client_auth: true
  ssl_context_factory: {{class_name: org.apache.cassandra.security.PEMBasedSslContextFactory}}
  keystore: {identity}
  truststore: {}
",
        authority.certificate()
    );
    let options = CassandraOptions { yaml, ..CassandraOptions::default() };
    let cluster = block_on(CassandraCluster::start(launcher, &nodes, &options));
    let builder =
        SessionBuilder::new().known_node(cluster.address(0)).user("cassandra", "cassandra");
    let session = eventually("both nodes", || {
        let session = block_on(async { Ok(builder.build().await.ok()) })?;
        let nodes = session.get_cluster_state().get_nodes_info().to_vec();
        (nodes.iter().filter(|node| node.is_connected()).count() == 2).then_some(session)
    });
    for statement in [
        "CREATE KEYSPACE IF NOT EXISTS shop WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': 1, 'dc2': 1}",
        "CREATE KEYSPACE IF NOT EXISTS east WITH replication = {'class': 'NetworkTopologyStrategy', 'dc2': 1}",
        "CREATE TABLE IF NOT EXISTS shop.sales (n int PRIMARY KEY)",
        "CREATE TABLE IF NOT EXISTS shop.report (n int PRIMARY KEY, total int)",
        "CREATE TABLE IF NOT EXISTS east.sales (n int PRIMARY KEY)",
        "CREATE ROLE IF NOT EXISTS mill WITH LOGIN = true AND PASSWORD = 'sesame@1'",
        "GRANT SELECT ON shop.sales TO mill",
    ] {
        eventually(statement, || {
            let done = block_on(async { Ok(sample_tables::run(&session, statement).await) });
            done.inspect_err(|failure| eprintln!("{failure}")).ok()
        });
    }
    let insert = "INSERT INTO shop.sales (n) VALUES (?)";
    let mut all = scylla::statement::Statement::new(insert);
    all.set_consistency(scylla::statement::Consistency::All);
    for n in 0..20 {
        block_on(async { session.query_unpaged(all.clone(), (n,)).await.map_err(Failure::data) });
    }
    (cluster, session)
}

#[test]
fn logins_certificates_data_centres_and_named_connections_are_honoured() {
    let launcher = Launcher::new().unwrap();
    let authority = Authority::new(launcher.folder().join("authority"));
    let (cluster, _session) = start_guarded(&launcher, &authority);
    let place =
        |login: &str, rest: &str| format!("cassandra://{login}{}/{rest}", cluster.address(0));
    let read = |login: &str, rest: &str| by_number().reading(&place(login, rest));
    let (mill, root) = ("mill:sesame%401@", "cassandra:cassandra@");

    assert_each_once(&read(mill, "shop.sales").run().rows(), 0..20);
    read("", "shop.sales").set("cassandra.username=mill").set("cassandra.password=sesame@1").run();
    read("", "shop.sales").fails(1, &["needs a login"]);
    let wrong = read("mill:sesame@", "shop.sales").fails(1, &["check the login"]);
    assert!(!(wrong.stdout + &wrong.stderr).contains("sesame"));
    read(mill, "shop.report").fails(1, &["no SELECT permission"]);
    let refused = read(mill, "shop.sales")
        .writing(&place(mill, "shop.report"))
        .fails(1, &["no MODIFY permission"]);
    assert_eq!(refused.count("input_documents"), 0);

    let client = authority.issue("client", "/CN=client", &[host(0)]);
    let with_tls = |authority: &Authority| {
        format!("shop.sales?tlsCAFile={}&tlsCertificateKeyFile={client}", authority.certificate())
    };
    assert_each_once(&read(mill, &with_tls(&authority)).run().rows(), 0..20);
    read(mill, &with_tls(&Authority::new(launcher.folder().join("other"))))
        .fails(1, &["certificate"]);

    let plan = read(root, "shop.sales?datacenter=dc2").explain();
    assert!(
        plan.contains(&format!("on {}", host(1))) && !plan.contains(&format!("on {}", host(0))),
        "{plan}"
    );
    read(root, "east.sales").fails(2, &["no replica in the data centre dc1"]);
    read(root, "east.sales?datacenter=dc2").run();

    check_named_connection(&place(root, ""));
}

fn check_named_connection(uri: &str) {
    let files = Files::new();
    files.write("token", "analyst");
    let config = format!(
        "[connection.events]\nuri = '{uri}'\n[client.analyst]\ntoken_file = 'token'\n\
         read = ['events/*']\nwrite = ['events/shop.report']\n"
    );
    let address = free_address("127.0.0.1").unwrap();
    let start =
        |token, command: &mut Command| Running::spawn(command.env("SHARDMILL_TOKEN", token));
    let config = files.write("cluster.toml", config);
    let _coordinator = start(
        "root",
        Command::new(BINARY).args(["coordinator", "--listen", &address, "--config", &config]),
    );
    let _worker = start(
        "root",
        Command::new(BINARY).args(["worker", "--coordinator", &address, "--listen", "127.0.0.1:0"]),
    );
    eventually("the coordinator", || std::net::TcpStream::connect(&address).ok());
    let run = |job: Job| {
        start("analyst", &mut job.flag("--coordinator", &address).command(&["run", "--json"]))
            .wait()
    };

    let job = by_number().reading("shardmill://events/shop.sales");
    let outcome = run(job.clone().writing("shardmill://events/shop.report")).succeeded();
    assert_eq!(outcome.count("output_documents"), 20);
    assert!(!outcome.stdout.contains("cassandra:"), "{}", outcome.stdout);
    for (job, expected) in [
        (job.clone().writing("shardmill://events/shop.sales"), "may not write"),
        (job.set("cassandra.input.native.port=1"), "cannot be used with a named connection"),
        (Job::copy().reading("shardmill://events/system_auth.roles"), "may not use"),
        (Job::copy().reading("shardmill://events/shop.shardmill_journal"), "may not use"),
        (Job::copy().reading(&format!("{uri}shop.sales")), "a URI of its own"),
    ] {
        assert_mentions(&run(job).stderr, &[expected]);
    }
}

#[test]
fn another_partitioner_is_refused() {
    let launcher = Launcher::new().unwrap();
    let yaml = "partitioner: org.apache.cassandra.dht.RandomPartitioner\n".into();
    let options = CassandraOptions { yaml, ..CassandraOptions::default() };
    let cluster = block_on(CassandraCluster::start(&launcher, &[CassandraNode::on(0)], &options));
    let job = Job::copy().reading(&format!("{}/system_auth.roles", cluster.uri()));
    job.fails(2, &["RandomPartitioner", "only Murmur3Partitioner"]);
}
