"""Groups the benchmark's table in Spark over the Cassandra connector, and prints the seconds.

Usage: spark_cassandra.py HOST PORT LEVEL ROWS
SPARK_CASSANDRA_JAR is the connector's assembly, which needs Spark 3.5. Starting Spark is not timed.
"""

import os
import sys
import time

from pyspark.sql import SparkSession


def main() -> None:
    host, port, level, rows = sys.argv[1:]
    settings: dict[str, bool | float | int | str | None] = {
        "spark.jars": os.environ["SPARK_CASSANDRA_JAR"],
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": False,
        "spark.cassandra.connection.host": host,
        "spark.cassandra.connection.port": port,
        "spark.cassandra.input.consistency.level": level,
    }
    with SparkSession.builder.master("local[*]").config(map=settings).getOrCreate() as spark:
        spark.range(100).groupBy("id").count().collect()
        started = time.monotonic()
        reader = spark.read.format("org.apache.spark.sql.cassandra")
        events = reader.load(keyspace="bench", table="events")
        total = sum(group[1] for group in events.groupBy("country").sum("amount").collect())
        seconds = time.monotonic() - started
    if total != sum(row % 997 for row in range(int(rows))):
        sys.exit(f"the amounts came to {total}")
    print(seconds)


if __name__ == "__main__":
    main()
