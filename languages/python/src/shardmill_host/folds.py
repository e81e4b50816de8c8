"""Tells from a reducer's bytecode that it is a sum, a minimum or a maximum."""

import dis
import types
from typing import Any

FOLDS = ("sum", "min", "max")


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
