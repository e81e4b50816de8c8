"""What goes wrong in job code, as the worker is told of it."""

import dis
import importlib.util
import os
import sys
import traceback
import types
from typing import Any

MAX_TRACEBACK_CHARACTERS = 6000
WORKER = sys.argv[1]
HOST_FOLDER = os.path.dirname(__file__)


def describe(error: BaseException) -> str:
    """The exception in a line, and then its traceback without the frames of this package."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [it for it in report.stack if os.path.dirname(it.filename) != HOST_FOLDER]
    text = "".join(report.format_exception_only()).strip()[:MAX_TRACEBACK_CHARACTERS]
    if isinstance(error, ModuleNotFoundError):
        text += (
            f"; install it for {sys.executable} on the worker {WORKER} or, if it is your own, "
            "put it beside the job and name it in an import statement"
        )
    if report.stack:
        text += "\n" + "".join(report.format())[-MAX_TRACEBACK_CHARACTERS:].rstrip()
    return text.encode(errors="replace").decode()


def check_imports(function: Any) -> None:
    """Fails now if the function is sure to fail later, on a package that it imports in its first lines."""
    if not isinstance(function, types.FunctionType):
        return
    instructions = list(dis.get_instructions(function))
    if any(it.opname == "PUSH_EXC_INFO" for it in instructions):
        return
    for instruction in instructions:
        if instruction.opcode in dis.hasjrel:
            return
        if instruction.opname == "IMPORT_NAME":
            name = instruction.argval.partition(".")[0]
            is_known = not name or name in sys.modules or function.__globals__.get("__package__")
            if not is_known and importlib.util.find_spec(name) is None:
                raise ModuleNotFoundError(f"No module named {name!r}")
