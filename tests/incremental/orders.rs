//! Orders that change at random, and jobs over them.

use fastrand::Rng;

use crate::support::*;

pub const COUNT: i32 = 3000;
pub const MAP: &str = "if (this.paid) this.tags.forEach(tag => emit(tag, {n: 1, cents: this.cents, most: this.cents}));";
pub const REDUCE: &str = "function reduce(key, parts) {
    var all = {n: 0, cents: 0, most: -Infinity};
    for (var part of parts) {
        all.n += part.n; all.cents += part.cents; all.most = Math.max(all.most, part.most);
    }
    return all;
}";
const FINALIZE: &str =
    "function finalize(key, all) { return {mean: all.cents / all.n, most: all.most}; }";

pub fn rollup() -> Job {
    Job::script(&format!("function map() {{ {MAP} }} {REDUCE} {FINALIZE}"))
}

fn order(random: &mut Rng) -> Document {
    doc! {
        "paid": random.u8(..10) > 0,
        "cents": random.i32(0..1_000_000),
        "region": random.i32(0..4),
        "tags": ["all", format!("t{}", random.i32(0..400)), random.choice(["odd", "Odd", "even"])],
    }
}

fn with_id(id: i32, order: Document) -> Document {
    doc! {"_id": id}.into_iter().chain(order).collect()
}

pub fn filled(collection: Collection) -> Collection {
    let mut random = Rng::with_seed(0);
    collection.fill((0..COUNT).map(|id| with_id(id, order(&mut random))))
}

pub fn in_halves(db: &Db) -> Collection<'_> {
    filled(db.collection("orders").shard(doc! {"_id": 1}, &[doc! {"_id": COUNT / 2}]))
}

/// One change of any kind. It may fail if the cluster is in trouble.
pub fn change(orders: &Collection, random: &mut Rng) -> mongodb::error::Result<()> {
    let handle = &orders.handle;
    // With its region, so that it can be changed whichever of the two is the shard key.
    let existing = |random: &mut Rng| -> mongodb::error::Result<Document> {
        let id = random.i32(0..COUNT);
        let found = handle.find_one(doc! {"_id": id}).projection(doc! {"region": 1}).run()?;
        Ok(found.unwrap_or(doc! {"_id": id, "region": 0}))
    };
    let one = existing(random)?;
    match random.u8(..16) {
        0..4 => drop(handle.update_one(one, doc! {"$set": order(random)}).run()?),
        4..6 => drop(handle.replace_one(one, order(random)).run()?),
        6..8 => drop(handle.update_one(one, doc! {"$set": {"unread": random.i32(..)}}).run()?),
        8..11 => _ = handle.delete_one(one).run()?,
        11..14 => drop(handle.insert_one(with_id(random.i32(COUNT..), order(random))).run()?),
        14 => _ = handle.delete_many(doc! {"tags": format!("t{}", random.i32(0..400))}).run()?,
        _ => {
            let others = [existing(random)?, existing(random)?];
            let mut session = orders.db.client.start_session().run()?;
            session.start_transaction().run()?;
            handle.delete_one(one).session(&mut session).run()?;
            for other in others {
                handle
                    .update_one(other, doc! {"$inc": {"cents": 1}})
                    .session(&mut session)
                    .run()?;
            }
            match random.bool() {
                true => session.commit_transaction().run()?,
                false => session.abort_transaction().run()?,
            }
        }
    }
    Ok(())
}

pub fn churn(orders: &Collection, seed: u64, changes: usize) {
    let mut random = Rng::with_seed(seed);
    for _ in 0..changes {
        match change(orders, &mut random) {
            Err(error) if error.contains_label("TransientTransactionError") => {}
            outcome => outcome.unwrap(),
        }
    }
}

pub fn incremental(job: &Job, target: &Collection) -> Job {
    job.clone().flag("--output", &target.uri()).switch("--incremental")
}

/// What an ordinary run of `job` gives now.
pub fn full_run(job: &Job, db: &Db) -> Vec<Vec<u8>> {
    let full = db.collection("full");
    job.clone().to(&full, "replace").run();
    as_bytes(&full.rows())
}

#[track_caller]
pub fn assert_current(job: &Job, target: &Collection) {
    let (found, expected) = (as_bytes(&target.rows()), full_run(job, target.db));
    let only_in = |one: &[Vec<u8>], other: &[Vec<u8>]| {
        let row = one.iter().find(|row| !other.contains(row));
        row.map(|row| Document::from_reader(&row[..]).unwrap())
    };
    assert_eq!((only_in(&found, &expected), only_in(&expected, &found)), (None, None));
    assert_eq!(found.len(), expected.len());
}
