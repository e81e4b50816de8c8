"""A job's functions as settings."""

import base64
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import bson

from ._errors import SettingsError
from ._modules import NotingPickler, modules_beside

Pairs = Iterable[tuple[Any, Any]] | None

# In base64, that leaves room for the other settings in a request of 4 MiB.
MAX_PICKLE_BYTES = 2560 * 1024


@dataclass(frozen=True)
class Batched:
    """A map function that takes a list of documents."""

    function: Callable[..., Pairs]
    size: int


def batched(function: Callable[..., Pairs], size: int = 1000) -> Batched:
    """Has `function` called with lists of at most `size` documents, rather than with each one."""
    if not callable(function) or not isinstance(size, int) or size < 1:
        raise SettingsError("batched takes a function, and a size of at least 1")
    return Batched(function, size)


@dataclass(frozen=True)
class Combinable:
    """A reduce function that can take its own results among its values."""

    function: Callable[[Any, list[Any]], Any] | str


def combinable(function: Callable[[Any, list[Any]], Any] | str) -> Combinable:
    """Has `function` also run on the map side, on some of a key's values. Nothing checks that it can."""
    return Combinable(function)


def code_settings(functions: Mapping[str, object], sends_modules: bool) -> dict[str, Any]:
    """`functions` has those of map, reduce, finalize and setup that the job has."""
    if not functions:
        return {}
    if "map" not in functions:
        raise SettingsError(f"the job has {' and '.join(functions)}, so it needs a map too")
    if "finalize" in functions and "reduce" not in functions:
        raise SettingsError("the job has a finalize, so it needs a reduce too")
    if isinstance(reducer := functions.get("reduce"), Combinable):
        settings = code_settings({**functions, "reduce": reducer.function}, sends_modules)
        return settings | {"shardmill.combine": "always"}
    if isinstance(functions["map"], str):
        return _javascript(functions)
    return _python(functions, sends_modules)


def scope_settings(
    functions: Mapping[str, object], scope: Mapping[str, Any] | None
) -> dict[str, Any]:
    """A script has one set of globals, so the scopes of its `Code`s join `scope`."""
    merged = dict(scope or {})
    for function in functions.values():
        code = function.function if isinstance(function, Combinable) else function
        own = code.scope if isinstance(code, bson.Code) else None
        for name, value in (own or {}).items():
            if merged.setdefault(name, value) != value:
                raise SettingsError(f"two scopes give {name} different values; keep one")
    if merged and not isinstance(functions.get("map"), str):
        raise SettingsError(
            "scope is for JavaScript; a Python function brings the variables that it uses"
        )
    return {"shardmill.scope": merged or None}


def _javascript(functions: Mapping[str, object]) -> dict[str, str]:
    if "setup" in functions or not all(isinstance(source, str) for source in functions.values()):
        raise SettingsError(
            "map is JavaScript, so reduce and finalize must be too, and there is no setup"
        )
    return {
        "shardmill.script": "".join(
            f"var {name} = {source}\n;" for name, source in functions.items()
        )
    }


def _python(functions: Mapping[str, object], sends_modules: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "shardmill.python.version": f"{sys.version_info.major}.{sys.version_info.minor}",
        "shardmill.python.reduces": str("reduce" in functions).lower(),
    }
    if isinstance(mapper := functions["map"], Batched):
        functions = {**functions, "map": mapper.function}
        settings["shardmill.python.batch"] = str(mapper.size)
    for name, function in functions.items():
        if not callable(function):
            raise SettingsError(
                f"{name} is a {type(function).__name__}; all of a job's code is Python, or none"
            )
    pickler = NotingPickler()
    try:
        pickler.dump(dict(functions))
    except Exception as error:  # Any object that they refer to has a say in this.
        raise SettingsError(
            f"the functions cannot be sent to the workers: {error}; open connections, files and locks in setup"
        ) from error
    pickled = pickler.file.getvalue()
    if len(pickled) > MAX_PICKLE_BYTES:
        raise SettingsError(
            "the functions, with the data that they use, are over 2.5 MiB; load the data in setup"
        )
    if sends_modules:
        modules = modules_beside(functions.values(), pickler.names)
        settings["shardmill.python.modules"] = modules or None
    return settings | {"shardmill.python.functions": base64.b64encode(pickled).decode()}
