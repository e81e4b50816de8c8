import datetime
import decimal
import os
import statistics
import sys
import threading
import time
import types
import uuid
from collections import Counter
from functools import partial

import bson
import numpy
import pymongo
import pytest
import shardmill
from conftest import assert_treasury_means, eventually, example, filled, running, uri

SMALL_SPLITS = {"mongo.input.split_size": 0.02}


@pytest.fixture
def run(sandbox):
    return partial(shardmill.run, coordinator=sandbox.coordinator)


@pytest.fixture
def numbers(db):
    return filled(db.numbers, ({"_id": n, "n": n} for n in range(5000)), {"_id": 1}, {"_id": 2500})


def values(job):
    return {row["_id"]: row["value"] for row in job.results()}


def failure(run, *arguments, **options):
    with pytest.raises(shardmill.JobFailed) as caught:
        run(*arguments, **options)
    return str(caught.value)


def is_alive(pid):
    return os.path.exists(f"/proc/{pid}/fd/0")


def test_the_treasury_example_with_and_without_a_cluster(sandbox):
    for variables in [{}, {"SHARDMILL_COORDINATOR": sandbox.coordinator}]:
        assert_treasury_means(
            sandbox, example("treasury.py", f"{sandbox.mongos}/demo.yields", **variables)
        )


def test_the_backfill_example_runs_on_the_labelled_worker(sandbox, db):
    lines = filled(
        db.lines,
        ({"_id": n, "x": "mill " * (n % 3) + "lost"} for n in range(3000)),
        {"_id": "hashed"},
    )
    db.lines.update_one({"_id": 0}, {"$set": {"score": 9}})
    flags = [
        "--coordinator",
        sandbox.coordinator,
        "--host",
        "far",
        "--allow-exec",
        "--python",
        sys.executable,
    ]
    with (
        running("shardmill", "worker", *flags, "--label", "gpu"),
        shardmill.Client(sandbox.coordinator) as client,
    ):
        assert example("backfill.py", lines, "gpu", SHARDMILL_COORDINATOR=sandbox.coordinator) == [
            "2999 lines scored"
        ]
        assert client.list()[-1]["local_splits"] == 0
    assert {line["_id"]: line["score"] for line in db.lines.find({"x": {"$exists": True}})} == {
        n: n % 3 - 2 if n else 9 for n in range(3000)
    }


def test_word_count_equals_the_servers_and_is_local(sandbox, run):
    lines = sandbox.client.demo.lines
    job = run(
        uri(lines),
        lambda line: ((word, 1) for word in line["x"].split()),
        lambda word, counts: sum(counts),
    )
    words = [
        {"$project": {"w": {"$split": ["$x", " "]}}},
        {"$unwind": "$w"},
        {"$sortByCount": "$w"},
    ]
    assert values(job) == {row["_id"]: row["count"] for row in lines.aggregate(words)}
    assert (
        job.receipt["local_splits"] == job.receipt["splits"] and job.receipt["emitted"] == 1_200_000
    )
    assert job.receipt["state"] == "succeeded" and not job.receipt["warnings"]
    assert job.to_pandas().set_index("_id")["value"].to_dict() == values(job)


def test_documents_and_results_have_pymongos_types(run, db):
    document = {
        "_id": bson.ObjectId(),
        "at": datetime.datetime(1969, 1, 2, 3, 4, 5, 6000),
        "long": bson.Int64(5),
        "all": [
            1,
            1.0,
            True,
            None,
            "é",
            b"\0",
            bson.Decimal128("1.50"),
            bson.Timestamp(1, 2),
            bson.MinKey(),
        ],
        "more": {
            "uuid": bson.Binary.from_uuid(uuid.uuid4()),
            "regex": bson.Regex("a", "i"),
            "code": bson.Code("1"),
        },
    }
    source = filled(db.source, [document])
    job = run(
        source, lambda it: [(it["at"], it), (b"text", repr(it))], lambda key, values: values[0]
    )
    stored = db.source.find_one()
    assert repr(values(job)[document["at"]]) == repr(stored)
    assert values(job)[b"text"] == repr(stored).replace("Decimal128", "Decimal")


def test_keys_group_as_mongodb_groups_them(run, db):
    keys = [
        1,
        1.0,
        bson.Int64(1),
        True,
        "1",
        None,
        {"a": 1},
        {"a": True},
        {"a": 1.0},
        float("nan"),
        0,
        False,
    ]
    source = filled(db.source, ({"key": key} for key in keys * 40))
    job = run(source, lambda it: [(it["key"], 1)], lambda key, counts: sum(counts))
    expected = db.source.aggregate([{"$group": {"_id": "$key", "value": {"$sum": 1}}}])
    assert sorted(map(repr, job.results())) == sorted(map(repr, expected))


def test_changing_a_value_after_emitting_it_or_in_reduce_does_no_harm(run, numbers):
    def reuse(document):
        value = {"n": 0}
        for _ in range(3):
            value["n"] += 1
            yield 0, value

    def into_the_first(key, values):
        for value in values[1:]:
            values[0]["n"] += value["n"]
        return values[0]

    job = run(numbers, reuse, shardmill.combinable(into_the_first))
    assert values(job) == {0: {"n": 30_000}} and not job.receipt["warnings"]


@pytest.mark.parametrize(
    "reduce", [len, statistics.mean, statistics.median, lambda it: len(set(it)), sorted]
)
def test_a_reducer_that_cannot_combine_gets_all_its_values(run, numbers, reduce):
    job = run(
        numbers, lambda it: [(it["n"] % 2, it["n"] ** 2 % 1001)], lambda key, all: reduce(all)
    )
    assert values(job) == {
        key: reduce([n**2 % 1001 for n in range(key, 5000, 2)]) for key in (0, 1)
    }
    assert "was not combined" in job.receipt["warnings"][0]


def test_a_reducer_that_is_declared_combinable_is_given_its_own_results(run, numbers):
    job = run(numbers, lambda it: [(0, 1)], shardmill.combinable(lambda key, all: len(all)))
    assert values(job)[0] < 5000 and not job.receipt["warnings"]


def test_a_plain_sum_gives_the_same_with_and_without_the_shortcut(run, numbers):
    def terms(it):
        return [
            ("ints", 2**30),
            ("mixed", [1, 0.5, True, bson.Int64(2)][it["n"] % 4]),
            ("floats", 0.25),
        ]

    for settings in ({}, {"shardmill.shortcuts": False}):
        job = run(numbers, terms, lambda key, all: sum(all), settings=settings)
        assert values(job) == {"ints": 5000 * 2**30, "mixed": 1250 * 4.5, "floats": 1250}
        ones = run(
            numbers,
            lambda it: [(it["n"] % 2, [1, 1.0][it["n"] > 4990])],
            lambda key, all: sum(all),
            settings=settings,
        )
        assert (
            repr(sorted(values(ones).items())) == "[(0, 2500.0), (1, 2500.0)]"
            and ones.receipt["emitted"] == 5000
        )
    shadowed = eval("lambda key, all: sum(all)", {"sum": max})
    assert values(run(numbers, lambda it: [(0, it["n"])], shadowed)) == {0: 4999}


def test_a_mode_is_caught_though_each_map_sees_only_one_value(run, db):
    source = filled(db.source, ({"_id": n} for n in range(1100)), {"_id": 1}, {"_id": 100})
    for few, many in ["ab", "ba"]:
        job = run(
            source,
            lambda it, both=(few, many): [(0, both[it["_id"] >= 100])],
            lambda _, all: statistics.mode(all),
        )
        assert values(job) == {0: many}


def test_a_process_is_set_up_once_for_many_tasks_and_ends_with_its_job(run, numbers, capsys):
    def setup():
        print("loading")
        return os.getpid()

    job = run(
        numbers,
        lambda it, pid: [(pid, 1)],
        lambda pid, ones: sum(ones),
        setup=setup,
        settings=SMALL_SPLITS,
    )
    assert sum(values(job).values()) == 5000
    assert (
        capsys.readouterr().err.count("loading")
        == len(values(job))
        < job.receipt["phases"][1]["total"]
    )
    eventually("the processes to end", lambda: not any(map(is_alive, values(job))))


def test_batches_are_bounded_and_numpy_values_pass(run, numbers):
    def vectorised(documents):
        yield "largest", numpy.int64(len(documents))
        yield "top", numpy.array([document["n"] for document in documents]).max()

    assert values(run(numbers, shardmill.batched(vectorised, 64), lambda key, all: max(all))) == {
        "largest": 64,
        "top": 4999,
    }


def test_an_exception_has_its_traceback_and_document(run, numbers):
    def invert(document):
        yield 0, 1 / (document["n"] - 1234)

    for map in [
        invert,
        shardmill.batched(lambda documents: [pair for it in documents for pair in invert(it)]),
    ]:
        message = failure(run, numbers, map)
        assert (
            "_id 1234: ZeroDivisionError" in message
            and "in invert" in message
            and "shardmill_host" not in message
        )
    message = failure(
        run, numbers, lambda it: [("k", 1)], lambda key, ones: sum(ones), lambda key, total: {}[key]
    )
    assert 'the key "k": KeyError' in message
    assert "must yield" in failure(run, numbers, lambda it: ("ab", "cd"))
    assert "is no pair" in failure(run, numbers, lambda it: [{"key": 1, "value": 2}])
    assert "cannot encode" in failure(run, numbers, lambda it: [(1, object())])


def test_a_document_that_fails_is_skipped_whole_on_request(run, numbers):
    def twice(document):
        yield "before", 1
        assert document["n"] % 2000
        yield "after", 1

    job = run(
        numbers, twice, lambda key, ones: sum(ones), settings={"shardmill.max_failed_documents": 3}
    )
    assert values(job) == {"before": 4997, "after": 4997}
    assert sorted(skipped["id"] for skipped in job.receipt["skipped"]) == ["0", "2000", "4000"]


def test_what_a_worker_lacks_is_named(sandbox, run, numbers, monkeypatch):
    module = types.ModuleType("only_here")
    monkeypatch.setitem(sys.modules, "only_here", module)
    assert "No module named 'only_here'; install it" in failure(
        run, numbers, lambda it: [(module.__name__, 1)]
    )
    with shardmill.Client(sandbox.coordinator) as client:
        settings = {
            "mongo.input.uri": numbers,
            "shardmill.python.functions": "AA==",
            "shardmill.python.version": "2.7",
        }
        message = failure(client.wait, client.submit(settings))
    assert "Python 2.7" in message and f"has Python 3.{sys.version_info.minor}" in message
    lock = threading.Lock()
    with pytest.raises(shardmill.SettingsError, match="in setup"):
        run(numbers, lambda it: [(lock.locked(), 1)])


@pytest.mark.parametrize("setting", ["mongo.job.mapper", "shardmill.worker.label"])
def test_with_no_coordinator_a_job_does_not_wait_for_another_worker(numbers, setting):
    with pytest.raises(shardmill.SettingsError, match="lacks .*elsewhere"):
        shardmill.run(numbers, settings={setting: "elsewhere"})


def test_code_that_hangs_hoards_or_dies_fails_only_its_job(run, numbers):
    def hang(document):
        time.sleep(3600 * (document["n"] == 77))

    def hoard(document):
        while True:
            yield os.urandom(1000), 1

    def die(document):
        print("last words")
        os._exit(3)

    assert "_id 77: it ran for longer" in failure(
        run, numbers, hang, settings={"mapreduce.task.timeout": "3s"}
    )
    assert "raise the worker's --memory" in failure(run, numbers, hoard)
    message = failure(run, numbers, die, settings={"mapreduce.map.maxattempts": 1})
    assert "exit status: 3" in message and "last words" in message
    assert values(run(numbers, lambda it: [(0, 1)], lambda key, ones: sum(ones))) == {0: 5000}


def test_more_counted_keys_than_fit_in_memory(numbers):
    def many(document):
        return [(f"{n} {document['n'] % 2500}" + "x" * 300, 1) for n in range(60)]

    job = shardmill.run(numbers, many, lambda key, ones: sum(ones), slots=1, memory="128MiB")
    assert Counter(row["value"] for row in job) == {2: 150_000}


def test_more_pairs_than_fit_in_memory(numbers):
    def many(document):
        for n in range(60):
            yield f"{document['n']} {n}", 1
            yield "hot", {"n": 1}

    def add(key, all):
        return {"n": sum(it["n"] for it in all)} if key == "hot" else sum(all)

    found = values(shardmill.run(numbers, many, add, slots=1, memory="128MiB"))
    assert found.pop("hot") == {"n": 300_000} and Counter(found.values()) == {1: 300_000}


def test_javascript_a_query_and_an_output_that_is_reduced_into(run, db, numbers):
    options = {
        "query": {"n": {"$lt": 100}},
        "output": uri(db.out),
        "settings": {"mongo.output.mode": "reduce"},
    }
    script = (
        "function () { emit(this.n % 2, 1); } // parity",
        "function (key, ones) { return Array.sum(ones); }",
    )
    assert values(run(numbers, *script, **options)) == {0: 50, 1: 50}
    job = run(numbers, lambda it: [(it["n"] % 3, 1)], lambda key, ones: sum(ones), **options)
    assert (
        values(job) == {0: 84, 1: 83, 2: 33} == {row["_id"]: row["value"] for row in db.out.find()}
    )
    with pytest.raises(shardmill.SettingsError, match="must be too"):
        run(numbers, script[0], lambda key, ones: sum(ones))
    with pytest.raises(shardmill.SettingsError, match="did you mean mongo.input.query"):
        run(numbers, settings={"mongo.input.querry": {}})


def test_files_and_a_module_beside_the_script(tmp_path, monkeypatch):
    (tmp_path / "beside.py").write_text("def lengths(row):\n    yield len(row['line']), 1\n")
    (tmp_path / "a:b.txt").write_text("one\ntwo\nthree\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    job = shardmill.run(
        tmp_path / "a:b.txt",
        __import__("beside").lengths,
        lambda key, ones: sum(ones),
        output="out",
    )
    assert values(job) == {3: 2, 5: 1} and (tmp_path / "out" / "_SUCCESS").exists()


def test_a_cluster_is_sent_the_modules_beside_the_script(run, numbers, tmp_path, monkeypatch):
    (tmp_path / "pricing").mkdir()
    (tmp_path / "pricing" / "__init__.py").write_text("from .rules import double")
    (tmp_path / "pricing" / "rules.py").write_text(
        "import factors\ndouble = lambda n: n * factors.TWO"
    )
    (tmp_path / "factors.py").write_text("TWO = 2")
    (tmp_path / "adding.py").write_text("def total(key, all):\n    return sum(all)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)

    def doubled(document):
        import pricing

        yield 0, pricing.double(document["n"])

    assert values(run(numbers, doubled, __import__("adding").total)) == {0: 4999 * 5000}


def test_a_decimal_is_a_decimal_and_still_passes_for_pymongos(run, db):
    source = filled(db.source, ({"price": bson.Decimal128(it)} for it in ["0.10", "0.20", "9"]))

    def priced(document):
        price = document["price"]
        assert isinstance(price, bson.Decimal128) and price == bson.Decimal128(str(price))
        yield 0, price * 2 + price.to_decimal()

    job = run(
        source, priced, lambda key, all: sum(all), query={"price": {"$lt": decimal.Decimal(1)}}
    )
    assert values(job) == {0: bson.Decimal128("0.90")}


def test_pymongos_collections_and_code_are_taken_as_they_are(sandbox, run, db, numbers):
    db.command("createUser", "a@b", pwd="p/w%", roles=["dbOwner", {"role": "root", "db": "admin"}])
    map = bson.Code("function () { if (this.n < below) emit('all', weight); }", {"weight": 2})
    reduce = bson.Code("function (key, all) { return Array.sum(all); }")
    with pymongo.MongoClient(
        f"{sandbox.mongos}/{db.name}", username="a@b", password="p/w%"
    ) as client:
        target = client[db.name]["out put"]
        job = run(client[db.name].numbers, map, reduce, output=target, scope={"below": 10})
        assert job.results() == list(target.find()) == [{"_id": "all", "value": 20}]
    with pytest.raises(shardmill.SettingsError, match="two scopes"):
        run(db.numbers, map, reduce, scope={"weight": 3})
    with pytest.raises(shardmill.SettingsError, match="scope is for JavaScript"):
        run([db.numbers], lambda it: [], scope={"weight": 3})
