"""Backfills a field as one would with PyMongo, and prints the seconds that it took.

Usage: bulk_writes.py URI COLLECTION
"""

import sys
import time
from typing import Any

from pymongo import MongoClient, UpdateOne

BATCH = 1000

uri, name = sys.argv[1:]
client: MongoClient[dict[str, Any]] = MongoClient(uri, w="majority")
collection = client.get_default_database()[name]

started = time.perf_counter()
updates = []
for order in collection.find({}, {"price": 1, "quantity": 1}):
    total = order["price"] * order["quantity"]
    updates.append(UpdateOne({"_id": order["_id"]}, {"$set": {"total": total}}))
    if len(updates) == BATCH:
        collection.bulk_write(updates, ordered=False)
        updates = []
if updates:
    collection.bulk_write(updates, ordered=False)
print(time.perf_counter() - started)
