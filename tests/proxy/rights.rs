//! With auth on, and TLS on both sides, a client can do through the proxy just what it can without.

use std::thread;

use super::{
    operations::{listings, running_operation},
    *,
};

const PASSWORD: &str = "sesame";

struct SecuredServer {
    db: Db,
    proxy: Proxied,
    deployed: Deployed,
    address: String,
    authority: Authority,
    _launcher: Launcher,
}

impl SecuredServer {
    /// The proxy logs in by its certificate, and may do anything.
    fn start() -> Self {
        let launcher = Launcher::new().unwrap();
        let authority = Authority::new(launcher.folder().join("tls"));
        let names = ["127.0.0.1".to_owned()];
        let server_pem = authority.issue("server", "/O=servers/CN=mongo", &names);
        let proxy_pem = authority.issue("proxy", "/O=clients/CN=proxy", &names);
        let ca = authority.certificate();
        let mut servers = servers(&launcher);
        let flags = [
            "--auth",
            "--tlsMode",
            "requireTLS",
            "--tlsAllowConnectionsWithoutCertificates",
            "--tlsCertificateKeyFile",
            &server_pem,
            "--tlsCAFile",
            &ca,
        ];
        servers.arguments.extend(flags.map(String::from));
        let address = block_on(servers.standalone("standalone", "127.0.0.1"));

        let tls = format!("tls=true&tlsCAFile={ca}");
        let first = Client::with_uri_str(format!("mongodb://{address}/?{tls}")).unwrap();
        let root = doc! {"createUser": "root", "pwd": PASSWORD, "roles": ["root"]};
        first.database("admin").run_command(root).run().unwrap();
        let db = Db::at(&format!("root:{PASSWORD}@{address}"), &tls);
        let by_certificate =
            doc! {"createUser": "CN=proxy,O=clients", "roles": [{"role": "root", "db": "admin"}]};
        db.client.database("$external").run_command(by_certificate).run().unwrap();
        db.collection("in").numbered(3);

        let deployed = Deployed::on(&[&host(0)], &[]);
        let upstream = format!(
            "mongodb://{address}/?{tls}&authMechanism=MONGODB-X509&tlsCertificateKeyFile={proxy_pem}"
        );
        let [certificate, key] = ["proxy.crt", "proxy.key"].map(|file| authority.path(file));
        let flags =
            ["--tls-cert", &certificate, "--tls-key", &key, "--coordinator", &deployed.cluster.url];
        Self {
            proxy: Proxied::start(&upstream, &flags),
            db,
            deployed,
            address,
            authority,
            _launcher: launcher,
        }
    }

    fn add_user(&self, name: &str, roles: &[&str]) {
        let roles: Vec<_> =
            roles.iter().map(|role| doc! {"role": role, "db": self.db.handle.name()}).collect();
        self.db.admin(doc! {"createUser": name, "pwd": PASSWORD, "roles": roles});
    }

    /// An empty name is no login.
    fn connect(&self, address: &str, user: &str, options: &str) -> Client {
        let login = if user.is_empty() { String::new() } else { format!("{user}:{PASSWORD}@") };
        let ca = self.authority.certificate();
        Client::with_uri_str(format!(
            "mongodb://{login}{address}/?tls=true&tlsCAFile={ca}{options}"
        ))
        .unwrap()
    }

    fn through_proxy(&self, user: &str) -> Client {
        self.connect(&self.proxy.address, user, "")
    }

    fn jobs(&self) -> Vec<serde_json::Value> {
        self.deployed.ask(&["jobs"]).as_array().unwrap().clone()
    }
}

#[test]
fn the_server_decides_who_may_run_what() {
    let server = SecuredServer::start();
    let name = server.db.handle.name();
    server.add_user("stranger", &[]);
    server.add_user("reader", &["read"]);
    server.add_user("writer", &["readWrite"]);
    server.add_user("owner", &["dbOwner"]);
    let commands = [
        doc! {},
        doc! {"out": "out"},
        doc! {"out": {"reduce": "out"}},
        doc! {"out": {"merge": "out"}, "bypassDocumentValidation": true},
        doc! {"out": {"merge": "out", "db": "another"}},
    ];
    let commands = commands.map(|changes| with(map_reduce("emit(this.n, 1);"), changes));
    for (user, allowed) in [("", 0), ("stranger", 0), ("reader", 1), ("writer", 3), ("owner", 4)] {
        let clients = [server.connect(&server.address, user, ""), server.through_proxy(user)];
        let earlier = server.jobs().len();
        for (position, command) in commands.iter().enumerate() {
            for client in &clients {
                let outcome = client.database(name).run_command(command.clone()).run();
                if position < allowed {
                    outcome.unwrap();
                } else {
                    assert_eq!(code(outcome), 13, "{user}: {command}");
                }
            }
        }
        let jobs = server.jobs().split_off(earlier);
        assert_eq!(jobs.len(), allowed);
        assert!(jobs.iter().all(|job| job["user"] == format!("{user}@admin")));
    }

    let reader = server.connect(&server.proxy.address, "reader", "&maxPoolSize=1").database(name);
    let as_root = doc! {"query": {"$expr": {"$in": ["root", "$$USER_ROLES.role"]}}};
    let reply = reader.run_command(with(commands[0].clone(), as_root)).run();
    assert!(!reply.is_ok_and(|reply| !results(&reply).is_empty()));
    reader.run_command(commands[0].clone()).run().unwrap();
    server
        .db
        .admin(doc! {"revokeRolesFromUser": "reader", "roles": [{"role": "read", "db": name}]});
    assert_eq!(code(reader.run_command(commands[0].clone()).run()), 13);

    let as_the_proxy = server.connect(&server.proxy.address, "", "&authMechanism=MONGODB-X509");
    as_the_proxy.database(name).run_command(doc! {"count": "in"}).run().unwrap_err();
    assert_mentions(&server.proxy.log(), &["MONGODB-X509 cannot pass through"]);
    assert!(!server.proxy.log().contains(PASSWORD));
}

#[test]
fn a_client_cannot_have_its_job_carry_out_a_decision_of_its_own_making() {
    let db = Db::standalone();
    for name in ["in", "ledger", "mine"] {
        db.collection(name).numbered(if name == "ledger" { 3 } else { 1 });
    }
    let uuid = |name: &str| {
        let listed = db.handle.list_collections().filter(doc! {"name": name}).run();
        listed.unwrap().next().unwrap().unwrap().info.uuid
    };
    let decision = doc! {
        "run": "made-up", "mode": "replace", "documents": 1, "batchDocuments": 10,
        "staging": {"collection": "mine", "uuid": uuid("mine")},
        "target": "ledger", "targetUuid": uuid("ledger"), "routingFields": [], "isCollated": false,
    };
    let entry = doc! {"_id": "out", "version": 1, "epoch": 1, "offset": 0, "decision": decision};
    db.collection("shardmill.journal").insert([entry]);

    let proxy = Proxied::before(&db, &[]);
    let command = with(map_reduce("emit(1, 1);"), doc! {"out": "out"});
    proxy.database(&db).run_command(command).run().unwrap();
    assert_eq!(db.collection("ledger").rows().len(), 3);
    assert_mentions(&proxy.log(), &["has no right to finish"]);
}

#[test]
fn one_login_serves_each_command_from_its_own_database() {
    let databases = [Db::standalone(), Db::standalone(), Db::standalone()];
    let [home, ..] = &databases;
    home.run(
        doc! {"createUser": "mill", "pwd": PASSWORD, "roles": [{"role": "root", "db": "admin"}]},
    );
    let proxy = Proxied::start(&home.uri().replace("://", &format!("://mill:{PASSWORD}@")), &[]);
    for (count, db) in (1..).zip(&databases) {
        db.collection("in").numbered(count);
        proxy
            .database(db)
            .run_command(with(map_reduce("emit('all', 1);"), doc! {"out": "out"}))
            .run()
            .unwrap();
        assert_totals(&db.collection("out").rows(), &[("all", count)]);
    }
    assert_eq!(proxy.count("ran"), 3);
}

#[test]
fn only_its_owner_and_administrators_see_or_kill_a_job() {
    let server = SecuredServer::start();
    server.add_user("owner", &["readWrite"]);
    server.add_user("other", &["readWrite"]);
    let [owner, other, root] =
        ["owner", "other", "root"].map(|user| server.through_proxy(user).database("admin"));
    let start = || {
        let database = server.through_proxy("owner").database(server.db.handle.name());
        (thread::spawn(move || database.run_command(endless()).run()), running_operation(&owner))
    };

    let (running, entry) = start();
    let kill = doc! {"killOp": 1, "op": &entry["opid"]};
    let kill_users = doc! {"killAllSessions": [{"user": "owner", "db": "admin"}]};
    assert!(listings(&other, false).iter().all(Vec::is_empty));
    assert!(listings(&root, false).iter().all(Vec::is_empty));
    let refusal =
        other.aggregate([doc! {"$currentOp": {"allUsers": true}}]).run().unwrap_err().to_string();
    assert!(refusal.contains("not authorized") && !refusal.contains("sleep"), "{refusal}");
    for command in
        [&kill, &kill_users, &doc! {"currentOp": 1}, &doc! {"killSessions": [&entry["lsid"]]}]
    {
        assert_eq!(code(other.run_command(command.clone()).run()), 13, "{command}");
    }
    other.run_command(doc! {"killSessions": [{"id": &entry["lsid"]["id"]}]}).run().unwrap();
    for listed in listings(&root, true).iter().chain(&listings(&owner, false)) {
        assert!(listed.len() == 1 && !listed[0].contains_key("killPending"));
    }
    owner.run_command(kill).run().unwrap();
    assert_eq!(code(running.join().unwrap()), 11601);

    let (running, entry) = start();
    root.run_command(doc! {"killOp": 1, "op": &entry["opid"]}).run().unwrap();
    assert_eq!(code(running.join().unwrap()), 11601);
    let (running, _) = start();
    root.run_command(kill_users).run().unwrap();
    assert_eq!(code(running.join().unwrap()), 11601);
}

#[test]
fn it_listens_beyond_loopback_only_with_tls_or_by_request() {
    shardmill(&["proxy", "--listen", "0.0.0.0:0", "--upstream", "mongodb://127.0.0.1:1"])
        .failed(2, &["--tls-cert", "--insecure"]);
}
