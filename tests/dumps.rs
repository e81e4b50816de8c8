//! What the real `mongodump` writes.

use crate::support::*;

fn dump(db: &Db, flags: &[&str]) {
    Running::start("mongodump", &[&["--quiet", "--uri", &db.uri()], flags].concat())
        .wait()
        .succeeded();
}

#[test]
fn one_collection_can_be_read_from_an_archive_or_a_folder() {
    let (db, files) = (Db::standalone(), Files::new());
    let orders = db.collection("orders").numbered(20_000);
    db.collection("old.orders").numbered(15_000);
    db.create("empty", doc! {});
    db.create("view", doc! {"viewOn": "orders"});
    dump(&db, &[&format!("--archive={}", files.path("all.archive"))]);
    dump(&db, &[&format!("--archive={}", files.path("nightly")), "--gzip"]);
    dump(&db, &[&format!("--archive={}", files.path("one.gz")), "--gzip", "-c", "orders"]);
    dump(&db, &["--out", &files.path("folder"), "--gzip"]);

    let reading = |name: &str, collection: &str| {
        Job::copy()
            .flag("--input", &files.path(name))
            .set(&format!("shardmill.input.collection={collection}"))
    };
    for (name, collection) in [
        ("all.archive", "orders"),
        ("nightly", &orders.namespace()),
        ("one.gz", ""),
        ("folder", "orders"),
    ] {
        let outcome = reading(name, collection).run();
        assert!(as_bytes(&outcome.rows()) == as_bytes(&orders.rows()), "{name}");
        assert_eq!(outcome.warnings(), "");
    }
    assert_eq!(reading("nightly", "empty").run().rows(), []);
    reading("nightly", "").fails(2, &["shardmill.input.collection", "old.orders"]);
    reading("nightly", "view").fails(2, &["is a view"]);
    reading("folder", "order").fails(2, &["no collection order,", "old.orders"]);
    assert_mentions(
        &reading("folder", "").run().warnings(),
        &["mixes the collections", "old.orders"],
    );

    let whole = std::fs::read(files.path("all.archive")).unwrap();
    files.write("cut.archive", &whole[..whole.len() / 3]);
    reading("cut.archive", "orders").fails(1, &["cut.archive, byte"]);
}
