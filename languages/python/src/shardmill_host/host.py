"""Answers the worker's requests. Each is `{op, ...}`, where `op` names a method of `Host`."""

import decimal
import linecache
import os
import pickle
import sys
import types
from collections.abc import Callable, Iterable
from inspect import isgeneratorfunction
from typing import Any

import bson

from .errors import check_imports, describe
from .folds import fold
from .pipes import Pipes
from .rows import reduce_to_rows
from .values import (
    DECIMAL_DIGITS,
    DECODING,
    FULL_BYTES,
    PLAIN,
    Message,
    column,
    freeze,
    hashable,
    thaw,
)

ROLES = ("setup", "map", "reduce", "finalize")
# A reply is due once it has this many pairs.
FULL_PAIRS = 10_000
NO_PAIRS = "map must yield (key, value) pairs or return a list of them"
# A position past the end of any request.
NOWHERE = 2**31 - 1


class Host:
    def __init__(self, pipes: Pipes) -> None:
        self.pipes = pipes
        self.functions: dict[str, Callable[..., Any]] = {}
        self.state: tuple[Any, ...] | None = None
        self.tables: dict[str, dict[Any, bytes]] = {}
        # What map has emitted for this request.
        self.keys: list[Any] = []
        self.values: list[Any] = []
        self.frozen_bytes = 0

    def unpickle(self, pickled: bytes) -> Message:
        self.functions = pickle.loads(pickled)
        return {}

    def load(self, name: str, source: str) -> Message:
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        module = sys.modules["job"] = types.ModuleType("job")
        vars(module)["lookup"] = self.lookup
        exec(compile(source, name, "exec"), vars(module))  # noqa: S102
        self.functions = {role: vars(module)[role] for role in ROLES if role in vars(module)}
        return {}

    def inspect(self) -> Message:
        reduce = self.functions.get("reduce")
        gives_rows = isgeneratorfunction(reduce)
        if gives_rows and "finalize" in self.functions:
            raise TypeError("reduce yields its results, so the job can have no finalize")
        for function in self.functions.values():
            check_imports(function)
        return {
            "gives_rows": gives_rows,
            "has_reduce": "reduce" in self.functions,
            "is_declared_combinable": getattr(reduce, "combinable", None) is True,
            "fold": fold(reduce),
        }

    def table(self, name: str, documents: bytes, is_first: bool) -> Message:
        table = self.tables[name] = {} if is_first else self.tables[name]
        table.update(
            (hashable(it["_id"]), freeze(it)) for it in bson.decode_all(documents, DECODING)
        )
        return {}

    def lookup(self, name: str, key: Any) -> Any:
        if name not in self.tables:
            raise LookupError(f"{name!r} is not in the stage's lookup")
        return thaw([self.tables[name].get(hashable(key))])[0]

    def setup(self) -> Message:
        if "map" not in self.functions:
            raise NameError("the module must define a function named map")
        if self.state is None:
            state = self.functions["setup"]() if "setup" in self.functions else None
            self.state = () if state is None else (state,)
        return {}

    def map(self, documents: bytes, is_batch: bool, is_traced: bool, may_fail: int) -> Message:
        """It stops early once more than `may_fail` documents have failed, or it is full."""
        function, state, failures = self.functions["map"], self.state or (), []
        self.keys, self.values, self.frozen_bytes = [], [], 0
        ends, of_batch = [], None
        if is_batch and not is_traced:
            try:
                batch = bson.decode_all(documents, DECODING)
                count = len(batch)
                self.add(function(batch, *state))
                return self.pairs(count)
            except Exception as error:
                # One by one, the documents show which of them are to blame.
                of_batch = error
        for self.pipes.at, document in enumerate(bson.decode_all(documents, DECODING)):
            try:
                self.add(function([document] if is_batch else document, *state))
            except Exception as error:
                failures.append({"at": self.pipes.at, "error": describe(error)})
            if is_traced:
                ends.append(len(self.keys))
            if failures and len(failures) > may_fail:
                break
            if (len(self.keys) > FULL_PAIRS or self.frozen_bytes > FULL_BYTES) and of_batch is None:
                break
        if of_batch is not None and not failures:
            raise of_batch
        return self.pairs(self.pipes.at + 1) | {"failures": failures, "ends": ends}

    def pairs(self, mapped: int) -> Message:
        return {"mapped": mapped, "keys": column(self.keys), "values": column(self.values)}

    def add(self, pairs: Iterable[tuple[Any, Any]] | None) -> None:
        """Adds all of the pairs or, if making them fails, none."""
        if isinstance(pairs, dict) or (
            type(pairs) is tuple and not all(type(it) is tuple for it in pairs)
        ):
            raise TypeError(f"{NO_PAIRS}, not a {type(pairs).__name__}")
        keys, values, before = self.keys, self.values, len(self.keys)
        try:
            for pair in () if pairs is None else pairs:
                # Two letters, or a dict of two fields, would unpack as well.
                if type(pair) is not tuple and not isinstance(pair, (tuple, list)):
                    raise TypeError(f"{NO_PAIRS}, and a {type(pair).__name__} is no pair")
                key, value = pair
                # `is` takes half the time of `in`, so the commonest types are tried first.
                keys.append(key if type(key) is str or type(key) in PLAIN else self.frozen(key))
                values.append(
                    value if type(value) is int or type(value) in PLAIN else self.frozen(value)
                )
        except Exception:
            del keys[before:], values[before:]
            raise

    def frozen(self, value: Any) -> bytes:
        frozen = freeze(value)
        self.frozen_bytes += len(frozen)
        return frozen

    def reduce(self, calls: list[list[Any]], is_final: bool) -> Message:
        """Each call is a key and some of its values."""
        reduce = self.functions["reduce"]
        finalize = self.functions.get("finalize") if is_final else None
        results = []
        for self.pipes.at, (key, values) in enumerate(calls):
            value = reduce(thaw([key])[0] if type(key) is bytes else key, thaw(values))
            if type(value) not in PLAIN:
                value = freeze(value)
            results.append(freeze(finalize(*thaw([key, value]))) if finalize else value)
        return {"values": results}

    def rows(self) -> Message:
        return reduce_to_rows(self.functions["reduce"], self.pipes)

    def answer(self, request: Message) -> bytes:
        try:
            reply = getattr(self, request.pop("op"))(**request)
            # What fails from here on is some number or text that BSON cannot hold, at any position.
            self.pipes.at = NOWHERE
            return bson.encode(reply)
        except Exception as error:
            return bson.encode({"error": describe(error), "failed_at": self.pipes.at})


def main() -> None:
    sys.path.insert(0, os.path.abspath("modules"))
    # Python's default of 28 digits would round some sums that the server gets exactly.
    decimal.getcontext().prec = DECIMAL_DIGITS
    pipes = Pipes()
    host = Host(pipes)
    while True:
        request = pipes.receive()
        pipes.at = 0
        pipes.reply(host.answer(request))
