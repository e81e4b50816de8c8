"""Prints the column types of an export, and its revenue by product. Usage: read_export.py FOLDER"""

import sys

import duckdb

orders = duckdb.read_parquet(f"{sys.argv[1]}/*.parquet")
for name, kind in zip(orders.columns, orders.types):
    print(name, kind)

revenue = duckdb.sql("""
    SELECT item.sku, sum(item.qty * item.cents)
    FROM (SELECT unnest(items) AS item FROM orders)
    GROUP BY ALL ORDER BY ALL
""")
for sku, cents in revenue.fetchall():
    print(sku, cents)
