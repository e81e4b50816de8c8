"""The mean ten-year yield of each year, in Spark SQL, from one table into another.

Usage: treasury_sql.py mongodb://host/demo.yields mongodb://host/demo.means
"""

import sys
import tempfile

import shardmill.spark
from pyspark.sql import SparkSession

TABLE = (
    "CREATE TABLE {} USING shardmill OPTIONS ('mongo.uri' = '{}', 'mongo.columns.mapping' = '{}')"
)
source, target = (uri.replace("\\", "\\\\").replace("'", "\\'") for uri in sys.argv[1:])

with tempfile.TemporaryDirectory() as warehouse:
    builder = SparkSession.builder.config("spark.jars", shardmill.spark.jar())
    spark = (
        builder.config("spark.sql.session.timeZone", "UTC")
        .config("spark.sql.warehouse.dir", warehouse)
        .getOrCreate()
    )
    spark.sql(
        TABLE.format(
            "yields (day TIMESTAMP, rate DOUBLE)", source, '{"day": "_id", "rate": "bc10Year"}'
        )
    )
    spark.sql(TABLE.format("means (year INT, mean DOUBLE)", target, '{"year": "_id"}'))
    spark.sql("INSERT OVERWRITE means SELECT year(day), avg(rate) FROM yields GROUP BY 1")
    for year, mean in spark.sql("SELECT * FROM means ORDER BY year").collect():
        print(year, mean)
