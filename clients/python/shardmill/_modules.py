"""Finds the modules beside a job that its functions need, so that they can be sent along."""

import ast
import dis
import io
import sys
import sysconfig
import tokenize
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from ._errors import SettingsError

MAX_BYTES = 1024 * 1024
INSTALLED = {"site-packages", "dist-packages"}


class NotingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the modules that a pickle refers to, and those that the functions in it import."""

    def __init__(self) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file)
        self.names: set[str] = set()

    def reducer_override(self, it: Any) -> Any:
        if isinstance(it, types.ModuleType):
            self.names.add(it.__name__)
        elif isinstance(it, types.CodeType):
            steps = dis.get_instructions(it)
            self.names.update(step.argval for step in steps if step.opname == "IMPORT_NAME")
        reduced = super().reducer_override(it)
        if reduced is NotImplemented:
            self.names.add(str(getattr(it, "__module__", "")))
        return reduced


def modules_beside(functions: Iterable[Any], names: Iterable[str]) -> dict[str, str]:
    """The source of each that `names` lead to, by its path. A package is taken whole."""
    folders = _own_folders(functions)
    sources: dict[str, str] = {}
    wanted, tried = list(names), {"", "__main__", "shardmill"}
    while wanted:
        name = wanted.pop().partition(".")[0]
        if name in tried or not name.isidentifier():
            continue
        tried.add(name)
        for path, source in _read(name, folders):
            sources[path] = source
            wanted += _imported_names(source)
            if sum(map(len, sources.values())) > MAX_BYTES:
                raise SettingsError(
                    "the modules beside the job are over 1 MiB; install them on the workers, "
                    "and set shardmill.python.modules to {}"
                )
    return dict(sorted(sources.items()))


def _own_folders(functions: Iterable[Any]) -> list[Path]:
    """Those from which Python imports, if they are the script's, the current one or a function's."""
    files = [getattr(sys.modules["__main__"], "__file__", None)]
    files += [getattr(it, "__globals__", {}).get("__file__") for it in functions]
    near = {Path.cwd(), *(folder for it in files if it for folder in Path(it).resolve().parents)}
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    searched = dict.fromkeys(Path(folder).resolve() for folder in sys.path)
    return [it for it in searched if it in near and it != standard and not INSTALLED & {*it.parts}]


def _read(name: str, folders: list[Path]) -> Iterator[tuple[str, str]]:
    for folder in folders:
        paths = [
            it for it in [folder / f"{name}.py", *(folder / name).rglob("*.py")] if it.is_file()
        ]
        for path in paths:
            with tokenize.open(path) as file:
                yield path.relative_to(folder).as_posix(), file.read()
        if paths:
            return


def _imported_names(source: str) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except SyntaxError:
        # If anything imports it, the worker will say so.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
