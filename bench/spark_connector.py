"""Runs one of the benchmark's jobs in Spark SQL over MongoDB's connector, and prints the seconds.

Usage: spark_connector.py JOB COLLECTION MONGOS[,MONGOS...]
SPARK_CONNECTOR_JARS is the folder of the connector and its driver. Starting Spark is not timed.
"""

import os
import sys
import time
from pathlib import Path

from pymongo import MongoClient
from pyspark.sql import SparkSession

# For each job, the fields that it reads and its query.
WORDS = (
    "x string",
    """SELECT word AS _id, count(*) AS value
    FROM (SELECT explode(split(x, ' ')) AS word FROM input) GROUP BY word""",
)
USERS = (
    "user string, bc10Year double",
    "SELECT input.user AS _id, sum(bc10Year) AS value FROM input GROUP BY input.user",
)
YEARS = (
    "at timestamp, bc10Year double",
    "SELECT year(at) AS _id, avg(bc10Year) AS value FROM input GROUP BY year(at)",
)


def main() -> None:
    job, collection, routers = sys.argv[1:]
    schema, query = {"words": WORDS, "users": USERS}.get(job, YEARS)
    jars = Path(os.environ["SPARK_CONNECTOR_JARS"]).glob("*.jar")
    settings: dict[str, bool | float | int | str | None] = {
        "spark.jars": ",".join(map(str, jars)),
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": False,
        "spark.sql.session.timeZone": "UTC",
        "spark.mongodb.read.connection.uri": f"mongodb://{routers}/bench.{collection}",
    }
    with SparkSession.builder.master("local[*]").config(map=settings).getOrCreate() as spark:
        spark.range(100).groupBy("id").count().collect()
        started = time.monotonic()
        spark.read.format("mongodb").schema(schema).load().createTempView("input")
        # The connector is built for Spark 3, so only its reader is relied on.
        rows = [row.asDict() for row in spark.sql(query).collect()]
        client: MongoClient[dict[str, object]] = MongoClient(f"mongodb://{routers}")
        client.bench.out.insert_many(rows, ordered=False)
        print(time.monotonic() - started)


if __name__ == "__main__":
    main()
