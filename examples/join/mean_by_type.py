"""The mean reading of each type of sensor, from the results of a join."""

from collections.abc import Iterator
from typing import Any


def map(reading: dict[str, Any]) -> Iterator[tuple[str, list[float]]]:
    yield reading["device"]["type"], [reading["log"], 1]


def reduce(kind: str, parts: list[list[float]]) -> list[float]:
    return [sum(column) for column in zip(*parts)]


def finalize(kind: str, totals: list[float]) -> float:
    return totals[0] / totals[1]
