"""Runs a job to its end."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import bson
from pymongo.collection import Collection

from ._binary import local_engine
from ._client import Client, Receipt
from ._errors import Error, SettingsError
from ._functions import Batched, Combinable, Pairs, code_settings, scope_settings
from ._settings import Place, Settings, as_text, located

if TYPE_CHECKING:
    import pandas

Document = dict[str, Any]


@dataclass(frozen=True)
class _Engine:
    """Where jobs run."""

    coordinator: Client | str | None
    slots: int | None
    memory: str | None
    progress: bool | None

    @contextmanager
    def _client(self) -> Iterator[Client]:
        if isinstance(self.coordinator, Client):
            yield self.coordinator
        elif self.coordinator:
            with Client(self.coordinator) as client:
                yield client
        else:
            with (
                local_engine(self.slots, self.memory) as (url, token),
                Client(url, token=token) as client,
            ):
                yield client

    def run(self, settings: dict[str, str]) -> "Job":
        with self._client() as client:
            job_id = client.submit(settings)
            try:
                receipt = client.wait(job_id, progress=self.progress)
            except KeyboardInterrupt:
                try:
                    client.cancel(job_id)
                except Error:
                    # It has begun to publish, and a local engine must stay until that is done.
                    with suppress(Error):
                        client.wait(job_id, progress=False)
                raise
            # Others may be waiting for the results of a job that has a name.
            is_private = "shardmill.id" not in settings
            results = (
                client._raw_results(job_id, release=is_private)
                if receipt["has_results"]
                else iter(())
            )
            return Job(
                receipt, results, lambda: self.run({"mongo.input.uri": _output(settings, receipt)})
            )


class Job:
    """A job that has succeeded."""

    def __init__(
        self, receipt: Receipt, results: Iterator[bytes], read_output: Callable[[], "Job"]
    ) -> None:
        self.receipt = receipt
        self._read_output = read_output
        # On disk, since they may be more than fits in memory, and a coordinator does not keep them for long.
        descriptor, self._path = tempfile.mkstemp(prefix="shardmill-", suffix=".bson")
        weakref.finalize(self, os.remove, self._path)
        with open(descriptor, "wb") as file:
            file.writelines(results)

    def __repr__(self) -> str:
        return "<Job {job_id}: {input_documents} documents read, {output_documents} results>".format_map(
            self.receipt
        )

    def __iter__(self) -> Iterator[Document]:
        """The results one by one. For a job with an output, they are what that now holds."""
        if not self.receipt["has_results"]:
            yield from self._read_output()
        else:
            with open(self._path, "rb") as file:
                yield from bson.decode_file_iter(file)

    def results(self) -> list[Document]:
        """The results as PyMongo would give them, in no promised order."""
        return list(self)

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each result, and a column for each field, with dotted names for those of subdocuments."""
        import pandas

        return pandas.json_normalize(self.results())


def _output(settings: dict[str, str], receipt: Receipt) -> str:
    """The receipt has the output under whichever key it was set, but without its login."""
    return settings.get("mongo.output.uri", str(receipt["output"]))


def run(
    input: Place | Collection[Any] | Sequence[Place | Collection[Any]] | None = None,
    map: Callable[..., Pairs] | Batched | str | None = None,
    reduce: Callable[[Any, Any], Any] | Combinable | str | None = None,
    finalize: Callable[[Any, Any], Any] | str | None = None,
    output: Place | Collection[Any] | None = None,
    query: Mapping[str, Any] | str | None = None,
    coordinator: Client | str | None = None,
    settings: Settings | None = None,
    *,
    setup: Callable[[], Any] | None = None,
    scope: Mapping[str, Any] | None = None,
    slots: int | None = None,
    memory: str | None = None,
    progress: bool | None = None,
) -> Job:
    """Runs a job, and raises JobFailed unless it succeeds. Ctrl-C cancels it.

    `map(document)` yields `(key, value)` pairs, `reduce(key, values)` makes one value of a key's, and
    `finalize(key, value)` has the last word on it. They are all Python, or all the source of JavaScript functions,
    whose globals are in `scope`. A reduce that yields gets an iterator of values, and gives any number of documents.
    `setup()` runs once in each Python process, and what it returns, unless None, is map's second argument.

    With no `coordinator`, here or in SHARDMILL_COORDINATOR, the job runs on this machine within `slots` and `memory`.
    """
    coordinator = os.environ.get("SHARDMILL_COORDINATOR") if coordinator is None else coordinator
    if coordinator and (slots or memory):
        raise SettingsError(
            "slots and memory are for a job with no coordinator; give them to its workers instead"
        )
    inputs = [input] if isinstance(input, str | os.PathLike | Collection) else input or []
    roles = {"map": map, "reduce": reduce, "finalize": finalize, "setup": setup}
    functions = {name: function for name, function in roles.items() if function is not None}
    given = as_text(settings)
    # A local engine imports from where this process does.
    sends_modules = bool(coordinator) and "shardmill.python.modules" not in given
    own = {
        "mongo.input.uri": "\n".join(located(place) for place in inputs) or None,
        "mongo.output.uri": None if output is None else located(output),
        "mongo.input.query": query,
        **code_settings(functions, sends_modules),
        **scope_settings(functions, scope),
    }
    return _Engine(coordinator, slots, memory, progress).run(given | as_text(own))
