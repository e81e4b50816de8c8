"""Prints how many of each product were sold. Usage: units_sold.py mongodb://host"""

import sys
from typing import Any

from pymongo import MongoClient

client: MongoClient[dict[str, Any]] = MongoClient(sys.argv[1], appname="shop-app")
reply = client.shop.command(
    "mapReduce",
    "orders",
    query={"status": "paid"},
    map="function () { for (const item of this.items) emit(item.sku, item.qty); }",
    reduce="function (sku, quantities) { return Array.sum(quantities); }",
    out={"inline": 1},
)
for result in sorted(reply["results"], key=lambda result: result["_id"]):
    print(result["_id"], int(result["value"]))
