"""These run on a standalone Spark cluster, with an executor on each shard's address."""

import datetime
import json
import os
import socket
import sys
import urllib.request
import uuid
from collections import Counter
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path

import bson
import pyspark
import pytest
import shardmill.spark
from conftest import assert_treasury_means, eventually, example, filled, running, uri
from pyspark.sql import SparkSession
from shardmill.spark import read, write

SMALL_SPLITS = {"mongo.input.split_size": 0.05}


@pytest.fixture(scope="module")
def spark(sandbox, tmp_path_factory):
    folder, home = tmp_path_factory.mktemp("spark"), Path(pyspark.__file__).parent
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    master = f"spark://127.0.0.1:{port}"
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "SPARK_LOCAL_IP": "127.0.0.1",
            "PYSPARK_PYTHON": sys.executable,
            "TZ": "UTC",
        }.items():
            patch.setenv(name, value)

        def daemon(kind, host, *flags):
            command = [
                home / "bin" / "spark-class",
                f"org.apache.spark.deploy.{kind}",
                "--host",
                host,
            ]
            variables = {
                "SPARK_LOCAL_IP": host,
                "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
            }
            stack.enter_context(
                running(*command, "--webui-port", 0, *flags, env=os.environ | variables, cwd=folder)
            )

        daemon("master.Master", "127.0.0.1", "--port", port)
        for host in sandbox.hosts.values():
            daemon(
                "worker.Worker",
                host,
                "--cores",
                1,
                "--memory",
                "1g",
                "--work-dir",
                folder / host,
                master,
            )
        settings = {
            "spark.jars": shardmill.spark.jar(),
            "spark.cores.max": 2,
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.scheduler.maxRegisteredResourcesWaitingTime": "180s",
            "spark.locality.wait": "120s",
            "spark.task.maxFailures": 2,
            "spark.sql.shuffle.partitions": 2,
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.warehouse.dir": str(folder / "warehouse"),
            "spark.ui.port": 0,
            "spark.ui.showConsoleProgress": False,
        }
        with SparkSession.builder.master(master).config(map=settings).getOrCreate() as session:
            yield session


def task_records(spark, group):
    context = spark.sparkContext
    [job] = context.statusTracker().getJobIdsForGroup(group)
    [stage] = context.statusTracker().getJobInfo(job).stageIds
    address = f"{context.uiWebUrl}/api/v1/applications/{context.applicationId}/stages/{stage}/0/taskList?length=1000"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as reply:
        return json.load(reply)


def test_tasks_run_on_the_hosts_of_their_shards(sandbox, spark, db):
    source = filled(
        db.source, ({"_id": n, "pad": "x" * 50} for n in range(6000)), {"_id": 1}, {"_id": 2000}
    )
    frame = read(spark, source, "_id long", SMALL_SPLITS)
    spark.sparkContext.setJobGroup("local", "local")
    assert sorted(row._id for row in frame.collect()) == list(range(6000))
    spark.sparkContext.setJobGroup("later", "later")

    def rows_by_host():
        counts = Counter()
        for task in task_records(spark, "local"):
            assert task["taskLocality"] == "NODE_LOCAL"
            counts[task["host"]] += (
                task.get("taskMetrics", {}).get("inputMetrics", {}).get("recordsRead", 0)
            )
        return counts if counts.total() == 6000 else None

    assert eventually("Spark's records", rows_by_host) == {
        sandbox.hosts["shard0"]: 2000,
        sandbox.hosts["shard1"]: 4000,
    }
    assert len(task_records(spark, "local")) >= 6


@pytest.mark.parametrize(
    ("key", "middle"),
    [({"k": "hashed"}, None), ({"k": 1}, {"k": "m"}), ({"k": 1, "n": 1}, {"k": 7, "n": 500})],
)
@pytest.mark.parametrize("direct", [False, True])
def test_every_document_is_read_once_whatever_its_key(spark, db, key, middle, direct):
    keys = [
        None,
        7,
        2**40,
        "a",
        "z",
        {"a": 1},
        bson.ObjectId(),
        True,
        datetime.datetime(2000, 1, 1),
    ]
    source = filled(
        db.source, ({"k": keys[n % len(keys)], "n": n} for n in range(4000)), key, middle
    )
    frame = read(
        spark, source, settings=SMALL_SPLITS | {"mongo.input.split.read_from_shards": direct}
    )
    assert sorted(row.n for row in frame.collect()) == list(range(4000))
    assert frame.rdd.getNumPartitions() > 2 and dict(frame.dtypes) == {
        "_id": "string",
        "k": "string",
        "n": "bigint",
    }


def test_the_schema_covers_every_shard_and_types_survive_a_round_trip(spark, db):
    document = {
        "id": bson.ObjectId(),
        "uuid": bson.Binary.from_uuid(uuid.uuid4()),
        "at": datetime.datetime(1500, 1, 2, 3, 4, 5, 6000),
        "inner": {"rows": [{"x": 1.5}, None], "is": True, "grid": [[1], []]},
        "bytes": b"\0\1",
        "a.b": "é",
    }
    source = filled(
        db.source,
        [*({"_id": n} for n in range(3000)), {"_id": 9000, **document}],
        {"_id": 1},
        {"_id": 5000},
    )
    frame = read(spark, source)
    assert frame.count() == 3001
    write(frame.where("_id = 9000"), uri(db.copy))
    assert list(db.copy.find()) == list(db.source.find({"_id": 9000}))


def test_a_given_schema_converts_without_loss_or_names_the_misfit(spark, db):
    day = datetime.datetime(2020, 1, 2)
    good = {
        "_id": 1,
        "n": 19.0,
        "price": bson.Decimal128("1.50"),
        "day": day,
        "by": {"a": 1},
        "inner": {"n": 1},
    }
    source = filled(db.source, [good, {"_id": 2, "inner": {"n": 1.5}}])
    schema = "n int, price decimal(5,2), day date, by map<string,short>, inner struct<n:int>"
    with pytest.raises(Exception, match=r"the field inner\.n of the document with _id 2 is 1\.5"):
        read(spark, source, schema).collect()
    frame = read(spark, source, schema, {"shardmill.spark.misfits": "null"})
    assert frame.collect() == [
        (19, Decimal("1.50"), day.date(), {"a": 1}, (1,)),
        (None, None, None, None, (None,)),
    ]
    write(frame.where("n = 19"), uri(db.copy))
    assert db.copy.find_one({}, {"_id": 0}) | {"_id": 1} == good


@pytest.mark.parametrize("collation", [None, {"locale": "en", "strength": 1}])
def test_pushing_filters_down_changes_no_answer(spark, db, collation):
    texts = [
        "a",
        "B",
        "b",
        "5",
        5,
        5.5,
        True,
        ["b"],
        {"a": 1},
        None,
        "é",
        "$gt",
        bson.ObjectId("ab" * 12),
    ]
    numbers = [1, 2.5, float("nan"), -0.0, None, "text", [3], bson.Int64(7)]
    epoch = datetime.datetime(1970, 1, 1)
    rows = [
        {
            "_id": n,
            "s": texts[n % 13],
            "x": numbers[n % 8],
            "at": epoch + datetime.timedelta(milliseconds=n - 50),
        }
        for n in range(104)
    ]
    source = filled(db.create_collection("source", collation=collation), [*rows, {"_id": 104}])
    frame = read(
        spark,
        source,
        "_id int, s string, x double, at timestamp",
        {"shardmill.spark.misfits": "null"},
    )
    unpushed = frame.localCheckpoint()
    texts = [
        "s = '5'",
        "s IN ('5.5', 'true', '$gt', NULL)",
        f"s = '{'ab' * 12}'",
        "s = '[\"b\"]'",
        "s < 'a'",
        "s LIKE 'a%'",
    ]
    others = [
        "x > 2",
        "x <= 0",
        "x IS NULL",
        "x = 'NaN'",
        "s IS NOT NULL",
        "_id < 3 OR x = 7 AND s >= 'b'",
        "s != 'a'",
    ]
    times = [f"at {sign} TIMESTAMP '1969-12-31 23:59:59.9985'" for sign in ("<", ">=")]
    for condition in texts + others + times:
        ours, sparks = (
            sorted(row._id for row in it.where(condition).collect()) for it in (frame, unpushed)
        )
        assert ours == sparks != [], condition


def test_the_server_is_asked_for_only_what_the_query_needs(sandbox, spark, db):
    source = filled(db.source, ({"_id": n, "n": n, "pad": "x" * 1000} for n in range(5000)))
    frame = read(spark, source, "n long, pad string")

    def sent():
        return sandbox.client.admin.command("serverStatus")["network"]["bytesOut"]

    for query, rows in [(frame.select("n"), 5000), (frame.where("n < 10"), 10)]:
        before = sent()
        assert len(query.collect()) == rows and sent() - before < 1_000_000


def test_modes(spark, db):
    def rows(*values):
        return spark.sql(f"SELECT * FROM VALUES {', '.join(map(str, values))} AS t(_id, a)")

    filled(db.out, [{"_id": 1, "b": 0}, {"_id": 2, "b": 0}], {"_id": "hashed"})
    write(rows((1, 1)), uri(db.out), "set")
    write(rows((2, 2), (3, 3)), uri(db.out), "merge")
    write(rows((4, 4)), uri(db.out), "append")
    expected = [
        {"_id": 1, "b": 0, "a": 1},
        {"_id": 2, "a": 2},
        {"_id": 3, "a": 3},
        {"_id": 4, "a": 4},
    ]
    with pytest.raises(Exception, match="_id"):
        write(rows((5, 5), (4, 0)), uri(db.out), "insert")
    with pytest.raises(Exception, match="same _id"):
        write(rows((6, 1), (6, 2)), uri(db.out), "merge")
    assert list(db.out.find().sort("_id")) == expected
    write(rows((9, 9)), uri(db.out), "overwrite")
    assert list(db.out.find()) == [{"_id": 9, "a": 9}]


def test_a_string_id_stands_for_the_type_that_the_target_has(spark, db):
    id = bson.ObjectId()
    frame = read(spark, filled(db.source, [{"_id": id, "n": 1}]), "_id string, n int").selectExpr(
        "_id", "n + 1 AS n"
    )
    write(frame, uri(db.source))
    assert list(db.source.find()) == [{"_id": id, "n": 2}]
    with pytest.raises(Exception, match="would not match"):
        write(frame, filled(db.mixed, [{"_id": id}, {"_id": 1}]))


def test_a_task_that_is_retried_writes_once_and_a_job_that_fails_writes_nothing(spark, db):
    def stumbling(attempts):
        def rows(numbers):
            for n in numbers:
                assert n != 4000 or pyspark.TaskContext.get().attemptNumber() >= attempts, (
                    "stumbled"
                )
                yield (n,)

        return spark.createDataFrame(
            spark.sparkContext.parallelize(range(5000), 2).mapPartitions(rows), "n int"
        )

    write(stumbling(1), uri(db.out))
    with pytest.raises(Exception, match="stumbled"):
        write(stumbling(99), uri(db.out), "replace")
    assert sorted(row["n"] for row in db.out.find()) == list(range(5000))
    assert set(db.list_collection_names()) <= {"out", "shardmill.journal"}


def test_hive_style_tables_select_join_and_insert(spark, db):
    ids = [bson.ObjectId() for _ in range(3)]
    filled(
        db.mail,
        (
            {"_id": id, "headers": {"From": desk}}
            for id, desk in zip(ids, ["audit", "press", "audit"])
        ),
    )
    filled(
        db.desks, [{"_id": "audit", "Place": {"floor": 3}}, {"_id": "press", "Place": {"floor": 1}}]
    )
    object_id = "STRUCT<oid: STRING, bsontype: INT>"
    for table, columns, clause, mapping in [
        (
            db.mail,
            f"id {object_id}, h STRUCT<sender: STRING>",
            "OPTIONS",
            {"id": "_id", "h.sender": "headers.From"},
        ),
        (
            db.desks,
            "desk STRING, floor INT",
            "TBLPROPERTIES",
            {"Desk": "_id", "floor": "Place.floor"},
        ),
        (db.sent, f"id {object_id}, floor INT", "OPTIONS", {"id": "_id", "floor": "from.floor"}),
    ]:
        options = f"'mongo.uri' = '{uri(table)}', 'mongo.columns.mapping' = '{json.dumps(mapping)}'"
        spark.sql(f"CREATE TABLE {table.name} ({columns}) USING shardmill {clause} ({options})")
    spark.sql(
        "INSERT INTO sent SELECT id, floor FROM mail JOIN desks ON h.sender = desk WHERE floor > 2"
    )
    spark.sql("DROP TABLE sent")
    assert list(db.sent.find().sort("_id")) == [
        {"_id": id, "from": {"floor": 3}} for id in ids[::2]
    ]
    assert spark.sql("SELECT h.sender FROM mail WHERE h.sender = 'press'").collect() == [("press",)]

    spark.sql(f"CREATE TABLE inferred USING shardmill OPTIONS ('mongo.uri' = '{uri(db.desks)}')")
    assert spark.sql("SELECT sum(Place.floor) FROM inferred").collect() == [(4,)]
    assert spark.read.option("mongo.input.query", "{_id: 'press'}").table("inferred").count() == 1
    with pytest.raises(Exception, match="has no column flor"):
        read(
            spark, uri(db.desks), "floor int", {"mongo.columns.mapping": {"flor": "Place.floor"}}
        ).collect()


def test_the_treasury_example(sandbox, db):
    lines = example(
        "treasury_sql.py",
        f"{sandbox.mongos}/demo.yields",
        uri(db.means),
        SPARK_LOCAL_IP="127.0.0.1",
    )
    assert_treasury_means(sandbox, lines)
    assert db.means.count_documents({}) == 20
