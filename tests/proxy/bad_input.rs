//! A client that breaks the protocol loses its own connection, and nothing else happens.

use super::*;

fn ping() -> Document {
    doc! {"ping": 1, "$db": "admin"}
}

#[test]
fn a_malformed_oversized_or_stalled_message_closes_only_its_connection() {
    let db = Db::standalone();
    let proxy = Proxied::before(&db, &[]);
    let mut innocent = Wire::to(&proxy.address);
    innocent.run("admin", doc! {"ping": 1});

    let valid = Wire::message(0, &ping());
    let changed =
        |at: usize, number: u32| [&valid[..at], &number.to_le_bytes(), &valid[at + 4..]].concat();
    let nested = (0..300).fold(doc! {}, |inner, _| doc! {"a": inner});
    let messages = [
        (changed(0, 3), "shorter than a header"),
        (changed(0, 48_000_001), "over 48 MB"),
        (changed(12, 2002), "opcode"),
        (changed(16, 1), "checksum is wrong"),
        (changed(21, 1000), "beyond its end"),
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "not MongoDB's protocol"),
        (Wire::message(0, &doc! {"hello": 1, "nested": nested}), "not BSON"),
        (changed(0, 40_000_000), "stalled"),
        (Vec::new(), "stalled"),
    ];
    let senders = messages.each_ref().map(|(message, _)| {
        let mut sender = Wire::to(&proxy.address);
        sender.0.write_all(message).unwrap();
        sender
    });
    for (mut sender, (_, cause)) in senders.into_iter().zip(messages) {
        assert_eq!(sender.receive(), None, "{cause}");
        eventually(cause, || proxy.log().contains(cause).then_some(()));
        assert_eq!(innocent.run("admin", doc! {"ping": 1})["ok"], bson!(1.0));
    }
}

#[test]
fn damaged_commands_never_stop_it() {
    let launcher = Launcher::new().unwrap();
    let db = Db::at(&block_on(servers(&launcher).standalone("standalone", &host(0))), "");
    db.collection("in").numbered(3);
    let proxy = Proxied::before(&db, &[]);
    let in_database = |command| with(command, doc! {"$db": db.handle.name(), "maxTimeMS": 5000});
    let originals = [
        ping(),
        doc! {"hello": 1, "client": {}, "$db": "admin"},
        in_database(map_reduce("emit(1, 1);")),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for original in originals.iter().cycle().take(300) {
        let mut message = Wire::message(0, original);
        for _ in 0..random.u32(1..4) {
            let at = random.usize(..message.len());
            message[at] = random.u8(..);
        }
        let mut sender = Wire::to(&proxy.address);
        sender.0.write_all(&message).unwrap();
        sender.0.shutdown(std::net::Shutdown::Write).ok();
        sender.0.read_to_end(&mut Vec::new()).ok();
    }
    let bottomless = map_reduce(&format!("emit(1, {}", "(".repeat(500_000)));
    assert_eq!(Wire::to(&proxy.address).run(db.handle.name(), bottomless)["ok"], bson!(0.0));
    assert!(proxy.process.is_running() && !proxy.log().contains("panicked"), "{}", proxy.log());
}

#[test]
fn a_reply_to_something_else_is_not_taken_for_consent() {
    let db = Db::standalone();
    db.collection("in").numbered(3);
    let proxy = Proxied::before(&db, &[]);
    let mut client = Wire::to(&proxy.address);
    let version = client.run("admin", doc! {"hello": 1})["topologyVersion"].clone();
    client.send(
        1 << 16,
        &doc! {"hello": 1, "topologyVersion": version, "maxAwaitTimeMS": 100, "$db": "admin"},
    );
    client.send(0, &with(map_reduce("emit(1, 1);"), doc! {"out": "out", "$db": db.handle.name()}));
    while let Some(reply) = client.receive() {
        assert!(reply.contains_key("isWritablePrimary"), "{reply}");
    }
    assert_eq!(db.names(), ["in"]);
}

#[test]
fn connections_beyond_the_limit_are_closed() {
    let db = Db::standalone();
    let proxy = Proxied::before(&db, &["--max-connections", "1"]);
    let answered = || {
        let mut client = Wire::to(&proxy.address);
        client.0.write_all(&Wire::message(0, &ping())).ok()?;
        client.receive().map(|_| client)
    };
    let first = eventually("a place", answered);
    assert!(answered().is_none());
    drop(first);
    eventually("the place to be free again", answered);
}
