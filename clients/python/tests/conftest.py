"""A real sharded cluster, from `shardmill sandbox`, for tests of the installed package."""

import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pymongo
import pytest

BIN = Path(sys.executable).parent
EXAMPLES = Path(__file__).parents[3] / "examples" / "python"
# Workers then take this interpreter for their own.
os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
for name in [name for name in os.environ if name.startswith("SHARDMILL_")]:
    del os.environ[name]


@contextmanager
def running(*command, **options):
    """The command stops when a pipe closes, so also when this process is killed."""
    leash = ["sh", "-c", '"$@" & trap "" TERM; read -r _; kill 0; wait', "sh", *map(str, command)]
    with subprocess.Popen(
        leash, stdin=subprocess.PIPE, start_new_session=True, text=True, **options
    ) as process:
        yield process


def eventually(what, probe, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return found


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    with running(
        "shardmill", "sandbox", stdout=subprocess.PIPE, cwd=tmp_path_factory.mktemp("root")
    ) as process:
        mongos, coordinator = (
            process.stdout.readline().strip().partition("=")[2] for _ in range(2)
        )
        assert coordinator, "the sandbox did not start"
        with pymongo.MongoClient(mongos) as client:
            hosts = {
                it["_id"]: it["host"].split("/")[1].split(":")[0]
                for it in client.config.shards.find()
            }
            yield SimpleNamespace(
                mongos=mongos, coordinator=coordinator, client=client, hosts=hosts
            )


@pytest.fixture
def db(sandbox):
    database = sandbox.client[f"test_{uuid.uuid4().hex}"]
    yield database
    sandbox.client.drop_database(database)


def uri(collection):
    [(host, port)] = collection.database.client.nodes
    return f"mongodb://{host}:{port}/{collection.full_name}"


def filled(collection, documents, key=None, middle=None):
    """With a `middle`, the documents from there on are on the other shard."""
    admin, name = collection.database.client.admin, collection.full_name
    if key:
        admin.command({"enableSharding": collection.database.name, "primaryShard": "shard0"})
        admin.command({"shardCollection": name, "key": key})
    if middle:
        admin.command({"split": name, "middle": middle})
        admin.command({"moveChunk": name, "find": middle, "to": "shard1"})
    collection.insert_many(documents)
    return uri(collection)


def example(name, *arguments, **variables):
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=False, cwd="/"
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def assert_treasury_means(sandbox, lines):
    by_year = {"$group": {"_id": {"$year": "$_id"}, "mean": {"$avg": "$bc10Year"}}}
    expected = {row["_id"]: row["mean"] for row in sandbox.client.demo.yields.aggregate([by_year])}
    assert {int(line.split()[0]): float(line.split()[1]) for line in lines} == pytest.approx(
        expected, rel=1e-12
    )
