//! A cluster with auth on and TLS required, and logins with no more than the documented roles.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const PASSWORD: &str = "sesame";

fn create_user(client: &mongodb::sync::Client, name: &str, roles: Bson) {
    client
        .database("admin")
        .run_command(doc! {"createUser": name, "pwd": PASSWORD, "roles": roles})
        .run()
        .unwrap();
}

#[test]
fn each_feature_needs_only_its_documented_roles() {
    let launcher = Launcher::new().unwrap();
    let authority = Authority::new(launcher.folder().join("tls"));
    let addresses = ["127.0.0.1".into(), host(0), host(1)];
    let server_pem = authority.issue("server", "/O=servers/CN=mongo", &addresses);
    let client_pem = authority.issue("client", "/O=clients/CN=job", &addresses);
    let key_file = authority.path("cluster.key");
    std::fs::write(&key_file, "aSharedSecretForThisTest").unwrap();
    std::fs::set_permissions(&key_file, std::fs::Permissions::from_mode(0o600)).unwrap();
    let mut servers = servers(&launcher);
    let ca = authority.certificate();
    let tls = [
        "--tlsMode",
        "requireTLS",
        "--tlsCertificateKeyFile",
        &server_pem,
        "--tlsCAFile",
        &ca,
        "--tlsAllowConnectionsWithoutCertificates",
    ];
    servers.arguments.extend(tls.into_iter().chain(["--keyFile", &key_file]).map(String::from));
    servers.uri_options = format!("tls=true&tlsCAFile={ca}");
    let cluster = block_on(servers.sharded(&[vec![Member::on(0)], vec![Member::on(1)]]));

    let router = &cluster.routers[0];
    let options = format!("{}&authSource=admin", servers.uri_options);
    let connect = |login: &str, address: &str| {
        mongodb::sync::Client::with_uri_str(format!(
            "mongodb://{login}{address}/?{}&directConnection=true",
            servers.uri_options
        ))
        .unwrap()
    };
    let root = format!("root:{PASSWORD}@");
    create_user(&connect("", router), "root", bson!(["root"]));
    let db = Db::at(&format!("{root}{router}"), &options);
    db.admin(doc! {"balancerStop": 1});
    let role = |role: &str| doc! {"role": role, "db": db.handle.name()};
    let read_config = doc! {"role": "read", "db": "config"};
    let resharding = doc! {"resource": {"db": db.handle.name(), "collection": ""}, "actions": ["enableSharding"]};
    db.admin(doc! {"createRole": "resharding", "privileges": [resharding], "roles": []});
    create_user(&db.client, "reader", bson!([role("read")]));
    create_user(&db.client, "planner", bson!([&read_config]));
    create_user(&db.client, "writer", bson!([role("readWrite")]));
    create_user(&db.client, "replacer", bson!([role("readWrite"), &read_config, "resharding"]));
    let by_certificate =
        doc! {"createUser": "CN=job,O=clients", "roles": [role("read"), &read_config]};
    db.client.database("$external").run_command(by_certificate).run().unwrap();
    for shard in &cluster.shards {
        create_user(&connect("", &shard.members[0]), "root", bson!(["root"]));
        let direct = db.is_at_least(7).then(|| bson!("directShardOperations"));
        create_user(
            &connect(&root, &shard.members[0]),
            "direct",
            [role("read").into()].into_iter().chain(direct).collect(),
        );
    }

    let source = db.collection("in").in_halves(4000);
    let uri = |user: &str, of: &Collection| {
        format!("mongodb://{user}:{PASSWORD}@{router}/{}?{options}", of.namespace())
    };
    let login = |key: &str, user: &str| format!("{key}=mongodb://{user}:{PASSWORD}@{router}/admin");
    let deployed = Deployed::on(&cluster.hosts(), &[]);
    let job = |input: &str| {
        by_number().flag("--input", input).set("shardmill.locality.wait=unlimited").on(&deployed)
    };
    let exactly = |job: Job| {
        let outcome = job.run();
        assert_each_once(&outcome.rows(), 0..4000);
        assert!(outcome.count("splits") >= 8);
        outcome
    };

    let reader = job(&uri("reader", &source));
    assert_mentions(
        &exactly(reader.clone().set("mongo.input.consistency=snapshot")).warnings(),
        &[r#"{role: "read", db: "config"}"#],
    );
    let with_chunks = reader.clone().set(&login("mongo.auth.uri", "planner"));
    exactly(with_chunks.clone()).assert_all_local();
    if db.is_at_least(7) {
        assert_mentions(
            &exactly(with_chunks.clone().set(DIRECT)).warnings(),
            &["directShardOperations"],
        );
        assert_eq!(
            exactly(with_chunks.set(DIRECT).set(&login("shardmill.direct.auth.uri", "direct")))
                .warnings(),
            ""
        );
        assert_eq!(
            exactly(
                job(&uri("replacer", &source)).set(DIRECT).set(&login("mongo.auth.uri", "direct"))
            )
            .warnings(),
            ""
        );
    }
    let anonymous = format!("mongodb://{router}/{}?{}", source.namespace(), servers.uri_options);
    exactly(job(&anonymous).set(&login("mongo.auth.uri", "replacer"))).assert_all_local();
    exactly(job(&format!(
        "{anonymous}&authMechanism=MONGODB-X509&tlsCertificateKeyFile={client_pem}"
    )))
    .assert_all_local();
    for compressor in ["snappy", "zlib", "zstd"] {
        let compressed = || {
            number(
                &db.admin(doc! {"serverStatus": 1})["network"]["compression"][compressor]["compressor"]
                    ["bytesIn"],
            )
        };
        let before = compressed();
        exactly(
            job(&format!("{}&compressors={compressor}", uri("reader", &source)))
                .set("mongo.input.fields={n: 1, pad: 1}"),
        );
        assert!(compressed() > before + 500_000.0, "{compressor}");
    }
    let series = db
        .create("series", doc! {"timeseries": {"timeField": "at"}})
        .fill([doc! {"at": bson::DateTime::now()}]);
    assert_each_once(&job(&uri("reader", &series)).run().rows(), 0..1);
    job(&anonymous).fails(1, &["auth"]);
    job(&uri("reader", &source).replace(PASSWORD, "wrong")).fails(1, &["refused the login"]);

    let target = db.collection("out").shard(doc! {"_id": "hashed"}, &[]);
    let writing = |user: &str, mode: &str| {
        reader
            .clone()
            .flag("--output", &uri(user, &target))
            .set(&format!("mongo.output.mode={mode}"))
    };
    assert_eq!(
        writing("reader", "merge").fails(1, &["insert", "readWrite"]).count("input_documents"),
        0
    );
    writing("writer", "replace").fails(2, &["would unshard it"]);
    for (user, mode) in [("writer", "insert"), ("writer", "merge"), ("replacer", "replace")] {
        writing(user, mode).run();
        assert_each_once(&target.rows(), 0..4000);
    }
    assert_eq!(target.sharding()["key"], bson!({"_id": "hashed"}));

    let logs = deployed.launcher.processes(|all| {
        all.iter().map(|process| std::fs::read_to_string(&process.log).unwrap()).collect::<String>()
    });
    assert!(
        !format!("{logs}{}{}", deployed.ask(&["jobs"]), writing("writer", "merge").explain())
            .contains(PASSWORD)
    );
}
