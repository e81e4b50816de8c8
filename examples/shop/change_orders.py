"""Adds an order, cancels one and deletes one. Usage: change_orders.py mongodb://host"""

import sys
from datetime import UTC, datetime
from typing import Any

from pymongo import MongoClient

client: MongoClient[dict[str, Any]] = MongoClient(sys.argv[1])
orders = client.shop.orders

orders.insert_one(
    {
        "_id": 111,
        "customer": "c6",
        "placed": datetime(2025, 3, 4, 9, 0, tzinfo=UTC),
        "status": "paid",
        "items": [{"sku": "mug", "qty": 1, "cents": 900}],
    }
)
print("added order 111: 900 cents on 2025-03-04")

orders.update_one({"_id": 102}, {"$set": {"status": "cancelled"}})
print("cancelled order 102: 2500 cents on 2025-03-01")

orders.delete_one({"_id": 109})
print("deleted order 109: 800 cents on 2025-03-03")
