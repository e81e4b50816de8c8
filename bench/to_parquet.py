"""Exports a collection with PyMongoArrow, and prints the seconds that it took.

Usage: to_parquet.py URI COLLECTION FILE
"""

import sys
import time
from typing import Any

from pyarrow import parquet
from pymongo import MongoClient
from pymongoarrow.api import find_arrow_all

uri, name, path = sys.argv[1:]
client: MongoClient[dict[str, Any]] = MongoClient(uri)

started = time.perf_counter()
parquet.write_table(find_arrow_all(client.get_default_database()[name], {}), path)
print(time.perf_counter() - started)
