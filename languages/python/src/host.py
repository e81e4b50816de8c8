"""The process in which a worker runs one job's Python functions.

Requests come on standard input and replies go to standard output, each a BSON document. A request is
`{op, ...}`, where `op` names a method of `Host`. Before its reply, `{at}` may come any number of times.

Keys and values travel *frozen*: a number or a string as it is, and anything else as the bytes of `{"": value}`. So nothing that
job code does to an object later changes what it emitted, and reduce sees the same types on both sides of the shuffle.
"""

import array
import contextlib
import dis
import linecache
import os
import pickle
import socket
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Iterable
from typing import Any

try:
    import bson
    import cloudpickle  # noqa: F401 (the functions' pickle refers to it)
except ModuleNotFoundError as missing:
    sys.exit(
        f"it lacks the module {missing.name}; run: {sys.executable} -m pip install pymongo cloudpickle"
    )

Message = dict[str, Any]

ROLES = ("setup", "map", "reduce", "finalize")
FOLDS = ("sum", "min", "max")
# The types that are their own frozen form. True is an int too, so `type` is asked, not `isinstance`.
PLAIN = frozenset({int, float, str})
# A reply is due once it has this many pairs, or bytes of frozen ones.
FULL_PAIRS = 10_000
FULL_BYTES = 1024 * 1024
NO_PAIRS = "map must yield (key, value) pairs or return a list of them"
# A position past the end of any request.
NOWHERE = 2**31 - 1
REPORT_SECONDS = 0.05
MAX_TRACEBACK_CHARACTERS = 6000
# A document with a date past the year 9999, or with text that is not UTF-8, can still be mapped.
DECODING: "bson.CodecOptions[Message]" = bson.CodecOptions(
    datetime_conversion=bson.DatetimeConversion.DATETIME_AUTO,
    unicode_decode_error_handler="replace",
)


def unwrapped(value: Any) -> Any:
    """NumPy's scalars and arrays as Python's own."""
    if getattr(getattr(value, "dtype", None), "kind", None) == "M":
        # Any finer unit would give a bare number, and any coarser one a date without a time.
        value = value.astype("datetime64[ms]")
    return value.tolist() if hasattr(value, "tolist") else value


ENCODING: "bson.CodecOptions[Message]" = bson.CodecOptions(
    type_registry=bson.codec_options.TypeRegistry(fallback_encoder=unwrapped)
)


def freeze(value: Any) -> bytes:
    return bson.encode({"": value}, codec_options=ENCODING)


def thaw(values: list[Any]) -> list[Any]:
    kinds = set(map(type, values))
    if bytes not in kinds:
        return values.copy()
    if len(kinds) == 1:
        return [document[""] for document in bson.decode_all(b"".join(values), DECODING)]
    return [bson.decode(value, DECODING)[""] if type(value) is bytes else value for value in values]


def column(values: list[Any]) -> Message:
    """Many frozen values as bytes, in the cheapest form that holds them all."""
    first = type(values[0]) if values else None
    # An array of ints and a join each refuse any other type, which is quicker than looking.
    with contextlib.suppress(TypeError):
        if first is int:
            return {"ints": array.array("q", values).tobytes()}
        if first is str and (texts := "\0".join(values)).count("\0") == len(values) - 1:
            return {"texts": texts.encode()}
    if first is float and set(map(type, values)) == {float}:
        return {"doubles": array.array("d", values).tobytes()}
    return {"data": b"".join(value if type(value) is bytes else freeze(value) for value in values)}


def hashable(key: Any) -> Any:
    """Equal for two keys if MongoDB takes them for equal."""
    if isinstance(key, (dict, list, tuple)):
        return isinstance(key, dict), *((name, hashable(it)) for name, it in fields(key))
    return key if kind(key) in (float, str) else freeze(key)


def fields(value: Any) -> list[tuple[Any, Any]]:
    return list(
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, (list, tuple))
        else ()
    )


def kind(value: Any) -> type:
    return float if isinstance(value, (int, float)) and not isinstance(value, bool) else type(value)


def steps(code: types.CodeType) -> list[tuple[str, Any]]:
    """What the code does, whatever its variables are called."""
    found: list[tuple[str, Any]] = [("ARGUMENTS", (code.co_argcount, code.co_freevars))]
    for step in dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            found += steps(step.argval)
        elif step.opcode in dis.hasconst or step.opcode in dis.hasname:
            found.append((step.opname, step.argval))
        else:
            found.append((step.opname, step.arg))
    return found


def fold(reduce: Any) -> str | dict[str, str] | None:
    """The built-in that it applies to its values, or that it applies to each field, and no more.

    Its steps suggest a few functions, and it must have just the steps of one of those.
    """
    if not isinstance(reduce, types.FunctionType):
        return None
    own = steps(reduce.__code__)
    names = [name for step, name in own if step == "LOAD_GLOBAL"]
    if not names or any(name not in FOLDS or name in reduce.__globals__ for name in names):
        return None
    texts = [text for step, text in own if step == "LOAD_CONST" and isinstance(text, str)]
    by_field = dict(zip(dict.fromkeys(texts), names, strict=False))
    candidates: dict[str, str | dict[str, str]] = {f"{names[0]}(values)": names[0]}
    for form in ("{0!r}: {1}(v[{0!r}] for v in values)", "{0!r}: {1}([v[{0!r}] for v in values])"):
        candidates["{" + ", ".join(form.format(*it) for it in by_field.items()) + "}"] = by_field
    for body, described in candidates.items():
        module = compile(f"lambda key, values: {body}", "<fold>", "eval")
        if steps(module.co_consts[0]) == own:
            return described
    return None


def describe(error: BaseException) -> str:
    """The exception in a line, and then its traceback without the frames of this file."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if frame.filename != __file__]
    text = "".join(report.format_exception_only()).strip()[:MAX_TRACEBACK_CHARACTERS]
    if isinstance(error, ModuleNotFoundError):
        text += (
            f"; install it for {sys.executable} on {socket.gethostname()} or, if it is your own, "
            "send it along with cloudpickle.register_pickle_by_value"
        )
    if report.stack:
        text += "\n" + "".join(report.format())[-MAX_TRACEBACK_CHARACTERS:].rstrip()
    return text.encode(errors="replace").decode()


class Host:
    def __init__(self) -> None:
        # The position, in the request, of the document or key that job code has.
        self.at = 0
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
        return {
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
        for self.at, document in enumerate(bson.decode_all(documents, DECODING)):
            try:
                self.add(function([document] if is_batch else document, *state))
            except Exception as error:
                failures.append({"at": self.at, "error": describe(error)})
            if is_traced:
                ends.append(len(self.keys))
            if failures and len(failures) > may_fail:
                break
            if (len(self.keys) > FULL_PAIRS or self.frozen_bytes > FULL_BYTES) and of_batch is None:
                break
        if of_batch is not None and not failures:
            raise of_batch
        return self.pairs(self.at + 1) | {"failures": failures, "ends": ends}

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
        for self.at, (key, values) in enumerate(calls):
            value = reduce(thaw([key])[0] if type(key) is bytes else key, thaw(values))
            if type(value) not in PLAIN:
                value = freeze(value)
            results.append(freeze(finalize(*thaw([key, value]))) if finalize else value)
        return {"values": results}

    def answer(self, request: Message) -> bytes:
        try:
            reply = getattr(self, request.pop("op"))(**request)
            # What fails from here on is some number or text that BSON cannot hold, at any position.
            self.at = NOWHERE
            return bson.encode(reply)
        except Exception as error:
            return bson.encode({"error": describe(error), "failed_at": self.at})


def main() -> None:
    # Job code, and any library under it, prints to standard error and reads nothing.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    host, sending, is_working = Host(), threading.Lock(), threading.Event()

    def send(message: bytes) -> None:
        replies.write(message)
        replies.flush()

    def report() -> None:
        """Tells a long request that is getting on from one that hangs, and on what."""
        while is_working.wait():
            time.sleep(REPORT_SECONDS)
            with sending:
                if is_working.is_set():
                    send(bson.encode({"at": host.at}))

    threading.Thread(target=report, daemon=True).start()
    for request in bson.decode_file_iter(requests):
        host.at = 0
        is_working.set()
        reply = host.answer(request)
        sys.stderr.flush()
        with sending:
            is_working.clear()
            send(reply)


if __name__ == "__main__":
    main()
