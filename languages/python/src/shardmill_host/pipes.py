"""The conversation with the worker.

Requests come on standard input and replies go to standard output, each a BSON document. Before a reply, `{at}` may
come any number of times.
"""

import os
import sys
import threading
import time
from typing import Any

import bson

REPORT_SECONDS = 0.05


class Pipes:
    def __init__(self) -> None:
        # Job code, and any library under it, prints to standard error and reads nothing.
        self._requests = bson.decode_file_iter(os.fdopen(os.dup(0), "rb"))
        self._replies = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        # The position, in the request, of the document or key that job code has.
        self.at = 0
        self._sending, self._is_working = threading.Lock(), threading.Event()
        threading.Thread(target=self._report, daemon=True).start()

    def receive(self) -> dict[str, Any]:
        """Ends the process if the worker has gone."""
        request = next(self._requests, None)
        if request is None:
            sys.exit()
        self._is_working.set()
        return request

    def reply(self, message: bytes) -> None:
        sys.stderr.flush()
        with self._sending:
            self._is_working.clear()
            self._send(message)

    def _send(self, message: bytes) -> None:
        self._replies.write(message)
        self._replies.flush()

    def _report(self) -> None:
        """Tells a long request that is getting on from one that hangs, and on what."""
        while self._is_working.wait():
            time.sleep(REPORT_SECONDS)
            with self._sending:
                if self._is_working.is_set():
                    self._send(bson.encode({"at": self.at}))
