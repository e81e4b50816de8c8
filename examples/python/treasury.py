"""The mean ten-year yield of each year, from Python functions.

Usage: treasury.py mongodb://host/demo.yields
"""

import sys
from collections.abc import Iterator
from typing import Any

import shardmill


def by_year(day: dict[str, Any]) -> Iterator[tuple[int, list[float]]]:
    yield day["_id"].year, [day["bc10Year"], 1]


job = shardmill.run(
    input=sys.argv[1],
    map=by_year,
    reduce=lambda year, parts: [sum(column) for column in zip(*parts)],
    finalize=lambda year, totals: totals[0] / totals[1],
)
for row in sorted(job.results(), key=lambda row: row["_id"]):
    print(row["_id"], row["value"])
