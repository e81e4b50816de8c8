"""A client of the coordinator's gRPC service."""

import builtins
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import bson
import grpc
from google.protobuf.message_factory import GetMessageClass

from . import _messages
from ._errors import Error, JobFailed, SettingsError, Unavailable
from ._progress import Progress
from ._settings import Place, Settings, as_text

Receipt = dict[str, Any]

ENDED = {"succeeded", "failed", "cancelled"}
ANSWER_SECONDS = 30
RETRY_SECONDS = 0.25
# Longer than a standby needs to take over from a leader that has died.
ELECTION_SECONDS = 15
STANDING_BY = "it is standing by"
CHANNEL_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.max_receive_message_length", 128 * 1024 * 1024),
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 7000),
    ("grpc.http2.ping_timeout_ms", 7000),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # The command line ignores http_proxy too.
    ("grpc.enable_http_proxy", 0),
]
WRONG_SETTINGS = {
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.OUT_OF_RANGE,
}
_REFUSALS = (
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.PERMISSION_DENIED,
)


class Client:
    """Submits, watches, lists and cancels jobs.

    `coordinator` is an address, or several separated by commas. Each argument that is left out is taken from the
    variable that the command line reads, such as SHARDMILL_TOKEN or SHARDMILL_TLS_CA.
    """

    def __init__(
        self,
        coordinator: str | None = None,
        *,
        token: str | None = None,
        tls_ca: Place | None = None,
        tls_cert: Place | None = None,
        tls_key: Place | None = None,
        tls_name: str | None = None,
    ) -> None:
        urls = [
            url.strip()
            for url in _or_variable(coordinator, "COORDINATOR").split(",")
            if url.strip()
        ]
        if not urls or any("@" in url for url in urls):
            raise SettingsError(
                "expected a coordinator's address such as http://host:7070, or SHARDMILL_COORDINATOR"
            )
        token = _or_variable(token, "TOKEN").strip()
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        authority, key, certificate = (
            _pem(tls_ca, "CA"),
            _pem(tls_key, "KEY"),
            _pem(tls_cert, "CERT"),
        )
        if bool(key) != bool(certificate):
            raise SettingsError("tls_cert and tls_key go together")
        name = _or_variable(tls_name, "TLS_NAME")
        options = CHANNEL_OPTIONS + ([("grpc.ssl_target_name_override", name)] if name else [])
        self._channels: list[tuple[str, grpc.Channel]] = []
        for url in urls:
            scheme, _, address = url.rstrip("/").rpartition("://")
            if scheme == "https" or (not scheme and (authority or key)):
                credentials = grpc.ssl_channel_credentials(authority, key, certificate)
                self._channels.append((url, grpc.secure_channel(address, credentials, options)))
            elif scheme in ("http", ""):
                self._channels.append((url, grpc.insecure_channel(address, options)))
            else:
                raise SettingsError(f"expected an address such as http://host:7070, found {url!r}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for _, channel in self._channels:
            channel.close()

    def submit(self, settings: Settings, *, id: str | None = None) -> str:
        """Returns the job's id at once. A job that is given an `id` happens once, however often it is submitted."""
        return str(self._ask("Submit", settings=as_text(settings), id=id).job_id)

    def status(self, job_id: str) -> Receipt:
        return _messages.as_dict(self._ask("Get", job_id=job_id))

    def list(self) -> builtins.list[Receipt]:
        """The running jobs and the latest finished ones, oldest first."""
        return [_messages.as_dict(receipt) for receipt in self._ask("List").jobs]

    def cancel(self, job_id: str) -> Receipt:
        """Stops a job, and waits until it has cleaned up."""
        receipt = _messages.as_dict(self._ask("Cancel", job_id=job_id))
        for later in self.watch(job_id):
            receipt = later
        return receipt

    def watch(self, job_id: str) -> Iterator[Receipt]:
        """Gives the receipt a few times a second until the job ends, through a change of coordinator."""
        self._find_leader()
        while True:
            try:
                with self._translating():
                    for message in self._call("Watch", job_id=job_id):
                        receipt = _messages.as_dict(message)
                        yield receipt
                        if receipt["state"] in ENDED:
                            return
            except Unavailable:
                pass
            time.sleep(RETRY_SECONDS)
            self._find_leader(ELECTION_SECONDS)

    def wait(self, job_id: str, *, progress: bool | None = None) -> Receipt:
        """Returns the receipt of a job that succeeds, and raises JobFailed for any other.

        Meanwhile it shows what job code prints and, by default in terminals and notebooks, a progress bar.
        """
        lines_seen = 0
        with Progress(progress) as bar:
            for receipt in self.watch(job_id):
                bar.show(receipt)
                if receipt["printed_lines"] < lines_seen:
                    lines_seen = 0  # A new leader counts from 0.
                while lines_seen < receipt["printed_lines"]:
                    log = self._ask("Logs", job_id=job_id, **{"from": lines_seen})
                    lines_seen = log.next if log.lines else receipt["printed_lines"]
                    bar.say(log.lines)
        for warning in receipt["warnings"]:
            print(f"warning: {warning}", file=sys.stderr)
        if receipt["state"] != "succeeded":
            raise JobFailed(receipt)
        return receipt

    def results(self, job_id: str) -> Iterator[dict[str, Any]]:
        """The documents of a job that succeeded and had no output."""
        return map(bson.decode, self._raw_results(job_id, release=False))

    def _raw_results(self, job_id: str, *, release: bool) -> Iterator[bytes]:
        self._find_leader()
        with self._translating():
            for batch in self._call("Results", job_id=job_id, format="BSON", release=release):
                yield from batch.bson

    def _ask(self, method: str, **fields: Any) -> Any:
        self._find_leader()
        with self._translating():
            return self._call(method, **fields)

    def _find_leader(self, patience: float = 0) -> None:
        """Puts the coordinator that leads first, so that a request that is not safe to repeat is sent only once."""
        started = time.monotonic()
        while True:
            problems = []
            for _ in self._channels:
                try:
                    with self._translating():
                        self._call("ListWorkers")
                        return
                except Unavailable as problem:
                    problems.append(str(problem))
                    self._channels = self._channels[1:] + self._channels[:1]
            has_standby = any(STANDING_BY in problem for problem in problems)
            if time.monotonic() - started >= (ELECTION_SECONDS if has_standby else patience):
                advice = "check the address, whether it takes http:// or https://, and tls_ca"
                raise Unavailable(f"no coordinator answers: {'; '.join(problems)}; {advice}")
            time.sleep(RETRY_SECONDS)

    def _call(self, name: str, **fields: Any) -> Any:
        method, (_, channel) = _messages.service().methods_by_name[name], self._channels[0]
        request, reply = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
        kind: Any = channel.unary_stream if method.server_streaming else channel.unary_unary
        call = kind(
            f"/{method.containing_service.full_name}/{name}",
            request.SerializeToString,
            reply.FromString,
        )
        timeout = None if method.server_streaming else ANSWER_SECONDS
        return call(request(**fields), metadata=self._metadata, timeout=timeout)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            if error.code() in WRONG_SETTINGS:
                raise SettingsError(error.details()) from None
            if error.code() in _REFUSALS:
                raise Error(error.details()) from None
            raise Unavailable(f"{self._channels[0][0]}: {error.details()}") from None


def _or_variable(given: Place | None, name: str) -> str:
    return os.environ.get(f"SHARDMILL_{name}", "") if given is None else os.fspath(given)


def _pem(given: Place | None, part: str) -> bytes | None:
    path = _or_variable(given, f"TLS_{part}")
    return Path(path).read_text(encoding="utf-8-sig").encode() if path else None
