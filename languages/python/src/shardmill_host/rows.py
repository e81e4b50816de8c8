"""Runs a reduce that yields rows on all of a task's keys, and asks for their values as it needs them."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from itertools import chain
from typing import Any

import bson

from .pipes import Pipes
from .values import FULL_BYTES, Message, freeze, thaw

# A key, some of its values, and whether those are its last.
Piece = list[Any]


class Values:
    """An iterator that refuses a second pass, which would silently find nothing."""

    def __init__(self, first: Piece, later: Iterator[Piece]) -> None:
        self._has_ended = False
        self._chunks = self._read(first, later)
        self._values = chain.from_iterable(map(thaw, self._chunks))

    def __iter__(self) -> Iterator[Any]:
        if self._has_ended:
            raise TypeError(
                "a reduce that yields gets its values only once; keep them with list(values)"
            )
        return self._values

    def __next__(self) -> Any:
        return next(self._values)

    def skip_rest(self) -> None:
        deque(self._chunks, maxlen=0)

    def _read(self, first: Piece, later: Iterator[Piece]) -> Iterator[list[Any]]:
        for _, values, is_last in chain([first], later):
            yield values
            if is_last:
                break
        self._has_ended = True


def reduce_to_rows(reduce: Callable[..., Any], pipes: Pipes) -> Message:
    rows = bytearray()

    def ask(wants: str) -> Message:
        pipes.reply(bson.encode({"rows": bytes(rows), "wants": wants}))
        rows.clear()
        return pipes.receive()

    def all_pieces() -> Iterator[Piece]:
        while pieces := ask("values")["pieces"]:
            for pipes.at, piece in enumerate(pieces):
                yield piece

    pieces = all_pieces()
    for piece in pieces:
        values = Values(piece, pieces)
        for row in _without_return(reduce(thaw([piece[0]])[0], values)):
            rows += freeze(row)
            if len(rows) > FULL_BYTES:
                ask("room")
        values.skip_rest()
    return {"rows": bytes(rows), "wants": "nothing"}


def _without_return(rows: Generator[Any, None, Any]) -> Iterator[Any]:
    if (yield from rows) is not None:
        raise TypeError("a reduce that yields must not return a value; yield it")
