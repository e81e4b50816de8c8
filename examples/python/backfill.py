"""Scores each line that has no score yet, and sets the field in place.

Usage: backfill.py mongodb://host/demo.lines [LABEL]
With a label, only the workers that were started with that --label do the scoring.
"""

import sys
from collections.abc import Iterator
from typing import Any

import shardmill

Model = dict[str, float]


def load_model() -> Model:
    """Runs once in each process. A real one would read its weights from the worker's disk."""
    return {"mill": 1.0, "grain": 0.5, "flour": 0.5, "lost": -2.0}


def score(lines: list[dict[str, Any]], model: Model) -> Iterator[tuple[Any, dict[str, float]]]:
    for line in lines:
        yield line["_id"], {"score": sum(model.get(word, 0.0) for word in line["x"].split())}


uri, label = [*sys.argv[1:], None][:2]
job = shardmill.run(
    input=uri,
    query={"score": {"$exists": False}},
    setup=load_model,
    map=shardmill.batched(score, size=500),
    output=uri,
    settings={
        "mongo.output.mode": "set",
        "mongo.input.fields": {"x": 1},
        "shardmill.worker.label": label,
    },
)
print(job.receipt["output_documents"], "lines scored")
