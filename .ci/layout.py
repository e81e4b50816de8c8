"""Checks the layout that docs/architecture.md describes.

Crates depend only on the folders that they may use, no modules import each other in a circle, no
name stands for two types, and the scheduler and the task loops name no database or language.
"""

import graphlib
import re
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
BASE = {"proto", "common"}
# Folders that are not listed may use any other.
MAY_USE = {
    "proto": set(),
    "common": set(),
    "rpc": BASE,
    "connectors": BASE | {"connectors"},
    "languages": BASE | {"languages"},
    "coordinator": BASE | {"connectors", "languages", "rpc"},
    "worker": BASE | {"connectors", "languages", "rpc"},
}
NEUTRAL_FOLDERS = ["coordinator/src/core", "worker/src/task", "worker/src/shuffle"]
# The names of settings, such as mongo.output.mode, are fixed, and messages must give them.
STORE_OR_LANGUAGE = re.compile(r"(?i)mongo(?!\.[a-z])|gridfs|javascript|python|\bpig\b|quickjs")
# Released names.
MAY_REPEAT = {"Args", "Config", "Functions", "Result"}

Module = tuple[str, ...]


def crates() -> Iterator[tuple[Path, list[str]]]:
    """Each crate's folder, and the folders of the crates that it depends on."""
    workspace = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]
    declared = workspace["dependencies"]
    for member in workspace["members"]:
        manifest = tomllib.loads((ROOT / member / "Cargo.toml").read_text())
        ours = [name for name in manifest["dependencies"] if name.startswith("shardmill")]
        yield Path(member), [declared[name]["path"] for name in ours]


def code_of(file: Path) -> str:
    """Without its comments and its tests."""
    text = re.split(r"#\[cfg\(test\)\]\nmod \w+ \{", file.read_text())[0]
    return re.sub(r"(?m)^\s*//.*", "", text)


def modules_of(crate: Path) -> dict[Module, str]:
    modules = {}
    for file in sorted((ROOT / crate / "src").rglob("*.rs")):
        path = file.relative_to(ROOT / crate / "src").with_suffix("").parts
        if "tests" not in path:
            modules[path[:-1] if path[-1] in ("mod", "lib", "main") else path] = code_of(file)
    return modules


def expand(tree: str) -> list[list[str]]:
    """The paths of a `use` tree, such as a::{b, c::d}."""
    tree = re.sub(r"\s+", "", re.sub(r" as \w+", "", tree))
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        members = ",".join(group[1] + member for member in group[2].split(",") if member)
        tree = tree[: group.start()] + members + tree[group.end() :]
    return [path.removesuffix("::self").split("::") for path in tree.split(",") if path]


def definer(path: list[str], start: Module, modules: dict[Module, str]) -> Module | None:
    """The module that defines what `path` names, if it is in this crate."""
    if path[0] not in ("crate", "super", "self") and (*start, path[0]) not in modules:
        return None
    module = start
    for name in path:
        if name == "crate":
            module = ()
        elif name == "super":
            module = module[:-1]
        elif (*module, name) in modules:
            module = (*module, name)
        elif name != "self":
            for tree in re.findall(r"\buse ([^;]+);", modules[module]):
                for imported in expand(tree):
                    if imported[-1] == name and imported != path:
                        return definer(imported, module, modules)
            break
    return module


def imports(module: Module, modules: dict[Module, str]) -> set[Module]:
    code = modules[module]
    rest = re.sub(r"\buse [^;]+;", "", code)
    paths = [path.split("::") for path in re.findall(r"(?<![\w:])\w+(?:::\w+)+", rest)]
    for tree in re.findall(r"\buse ([^;]+);", code):
        # What is only passed on is no dependency, nor is a module whose name is only shortened.
        paths += [path for path in expand(tree) if re.search(rf"\b{re.escape(path[-1])}\b", rest)]
    found = {definer(path, module, modules) for path in paths}
    return {other for other in found if other is not None and other != module}


def unit_of(crate: Path, module: Module) -> Module:
    """An interpreter's values, its machine and its built-ins are defined in terms of each other."""
    interpreter = {
        ("compiled", name) for name in ("library", "machine", "program", "regex", "values")
    }
    is_part = crate == Path("languages/js") and module[:2] in interpreter
    return ("compiled", "machine") if is_part else module


def problems() -> Iterator[str]:
    types = defaultdict(list)
    for crate, dependencies in crates():
        allowed = MAY_USE.get(crate.parts[0])
        for dependency in dependencies:
            if allowed is not None and Path(dependency).parts[0] not in allowed:
                yield f"{crate} may not depend on {dependency}"

        modules = modules_of(crate)
        graph: dict[Module, set[Module]] = defaultdict(set)
        for module in modules:
            others = {unit_of(crate, other) for other in imports(module, modules)}
            graph[unit_of(crate, module)] |= others - {unit_of(crate, module)}
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            names = ["::".join(module) or "the root" for module in reversed(error.args[1])]
            yield f"{crate} has a circle of imports: {' -> '.join(names)}"

        for module, code in modules.items():
            for name in re.findall(r"(?m)^(?:pub\S* )?(?:struct|enum|trait|type) (\w+)", code):
                types[name].append("::".join((str(crate), *module)))

    for name, places in types.items():
        if len(places) > 1 and name not in MAY_REPEAT:
            yield f"{name} names several types: {', '.join(places)}"

    for folder in NEUTRAL_FOLDERS:
        for file in sorted((ROOT / folder).rglob("*.rs")):
            if word := STORE_OR_LANGUAGE.search(file.read_text()):
                yield f"{file.relative_to(ROOT)} names {word[0]}"


if __name__ == "__main__":
    sys.exit("\n".join(problems()) or None)
