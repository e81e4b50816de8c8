"""The `shardmill` program that came with this package."""

import functools
import importlib.metadata
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ._errors import Error, SettingsError

STOP_SECONDS = 30
SLOT_BYTES = 2 * 1024**3


@functools.cache
def path() -> Path:
    """Found by the record of the installation, since its folder need not be on PATH."""
    for file in importlib.metadata.files("shardmill") or []:
        if file.name == "shardmill":
            return Path(str(file.locate())).resolve()
    raise Error("the package was installed without its program; install it again with pip")


@contextmanager
def local_engine(slots: int | None, memory: str | None) -> Iterator[tuple[str, str]]:
    """Gives the address and token of a coordinator with one worker. They stop with this process, however it ends."""
    if memory is None and not os.environ.get("SHARDMILL_MEMORY"):
        # Python's libraries need far more than a worker's default, which is meant for a host that has a shard.
        machine_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        memory = str(min(SLOT_BYTES * (slots or os.cpu_count() or 1), machine_bytes // 2))
    command = [str(path()), "local", "--python", sys.executable]
    command += [
        f"--{flag}={value}"
        for flag, value in {"slots": slots, "memory": memory}.items()
        if value is not None
    ]
    # So that the functions find the modules that this process does, such as those beside its script.
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(os.path.abspath(folder) for folder in sys.path)
    }
    # In a session of its own it is spared Ctrl-C, and can still cancel its job.
    engine = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        text=True,
        start_new_session=True,
    )
    try:
        greeting = engine.stdout.readline().split() if engine.stdout else []
        if len(greeting) != 2:
            raise SettingsError(
                "Shardmill did not start, and said why on standard error; check slots and memory"
            )
        yield greeting[0], greeting[1]
    finally:
        try:
            engine.communicate("\n", timeout=STOP_SECONDS)
        finally:
            engine.kill()
