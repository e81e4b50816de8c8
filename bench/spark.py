"""Runs one of the benchmark's jobs in PySpark, and prints the seconds it took.

Usage: spark.py JOB COLLECTION DOCUMENTS MONGOS...
It reads and writes with PyMongo. Starting Spark is not timed, since Shardmill is running too.
"""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

from pymongo import MongoClient
from pyspark import SparkConf, SparkContext

Document = dict[str, Any]
PARTITIONS = 4
FIELDS = {"words": ["x"], "users": ["user", "bc10Year"]}


def run(spark: SparkContext, job: str, collection: str, count: int, routers: list[str]) -> None:
    def read(part: int) -> Iterator[Document]:
        ids = {"$gte": count * part // PARTITIONS, "$lt": count * (part + 1) // PARTITIONS}
        fields = dict.fromkeys(FIELDS.get(job, ["at", "bc10Year"]), 1) | {"_id": 0}
        client: MongoClient[Document] = MongoClient(routers[part * len(routers) // PARTITIONS])
        with client:
            yield from client.bench[collection].find({"_id": ids}, fields)

    def write(results: Iterable[tuple[Any, float]]) -> None:
        client: MongoClient[Document] = MongoClient(routers[0])
        with client:
            if rows := [{"_id": key, "value": value} for key, value in results]:
                client.bench.out.insert_many(rows, ordered=False)

    documents = spark.parallelize(range(PARTITIONS), PARTITIONS).flatMap(read)
    if job == "words":
        words = documents.flatMap(lambda line: ((word, 1) for word in line["x"].split(" ")))
        words.reduceByKey(lambda a, b: a + b).foreachPartition(write)
    elif job == "users":
        rates = documents.map(lambda event: (event["user"], event["bc10Year"]))
        rates.reduceByKey(lambda a, b: a + b).foreachPartition(write)
    else:
        years = documents.map(lambda event: (event["at"].year, (event["bc10Year"], 1)))
        totals = years.reduceByKey(lambda a, b: (a[0] + b[0], a[1] + b[1]))
        totals.mapValues(lambda total: total[0] / total[1]).foreachPartition(write)


def main() -> None:
    job, collection, count, *routers = sys.argv[1:]
    settings = SparkConf().setMaster("local[*]").setAppName(job).set("spark.ui.enabled", "false")
    with SparkContext(conf=settings.set("spark.driver.host", "127.0.0.1")) as spark:
        spark.parallelize(range(PARTITIONS), PARTITIONS).count()
        started = time.monotonic()
        run(spark, job, collection, int(count), routers)
        print(time.monotonic() - started)


if __name__ == "__main__":
    main()
