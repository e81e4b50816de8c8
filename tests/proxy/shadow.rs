//! With `--shadow` the server answers, and the log says whether a job would have agreed.

use super::*;

#[test]
fn inline_results_are_compared_and_nothing_is_written_twice() {
    let db = Db::standalone();
    db.collection("in").sentences();
    let proxy = Proxied::before(&db, &["--shadow"]);
    let run = |command| proxy.database(&db).run_command(command).run();

    assert_totals(&results(&run(map_reduce(WORDS)).unwrap()), &WORD_COUNTS);
    run(map_reduce("emit('dice', Math.random());")).unwrap();
    run(with(map_reduce(WORDS), doc! {"out": {"reduce": "out"}})).unwrap();
    assert_eq!(code(run(map_reduce("throw Error();"))), 139);

    let outcomes = ["shadow_same", "shadow_different", "shadow_skipped", "ran"];
    eventually("the verdicts", || {
        (outcomes.map(|it| proxy.count(it)) == [1, 1, 2, 0]).then_some(())
    });
    assert_mentions(
        &proxy.log(),
        &["are the same", "server_seconds=", "shardmill_seconds=", "dice"],
    );
    assert_totals(&db.collection("out").rows(), &WORD_COUNTS);
}
