"""Runs one of the benchmark's jobs as Python functions, and prints the seconds it took.

Usage: python.py JOB COORDINATOR INPUT OUTPUT
The functions and fields are those of spark.py and, as there, starting up is not timed.
"""

import sys
import time
from typing import Any

import shardmill

job, coordinator, source, target = sys.argv[1:]
code: dict[str, Any] = {"reduce": lambda key, numbers: sum(numbers)}
if job == "words":
    fields = ["x"]
    code["map"] = lambda line: ((word, 1) for word in line["x"].split(" "))
elif job == "users":
    fields = ["user", "bc10Year"]
    code["map"] = lambda event: [(event["user"], event["bc10Year"])]
else:
    fields = ["at", "bc10Year"]
    code["map"] = lambda event: [(event["at"].year, (event["bc10Year"], 1))]
    code["reduce"] = lambda year, parts: [sum(column) for column in zip(*parts)]
    code["finalize"] = lambda year, total: total[0] / total[1]

settings = {"mongo.input.fields": dict.fromkeys(fields, 1) | {"_id": 0}}
started = time.monotonic()
shardmill.run(source, output=target, coordinator=coordinator, settings=settings, **code)
print(time.monotonic() - started)
