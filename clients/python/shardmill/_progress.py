"""A job's progress bar."""

import sys
import warnings
from collections.abc import Iterable
from typing import Any, Self

from tqdm import TqdmWarning

with warnings.catch_warnings():
    # A notebook without ipywidgets gets the text bar, which needs no apology.
    warnings.simplefilter("ignore", TqdmWarning)
    from tqdm.auto import tqdm


class Progress:
    def __init__(self, is_shown: bool | None) -> None:
        if is_shown is None:
            is_shown = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(desc="queued", disable=not is_shown, unit="", miniters=0)
        self._phase = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def show(self, receipt: dict[str, Any]) -> None:
        for phase in receipt["phases"][-1:]:
            if phase["name"] != self._phase:
                self._phase = phase["name"]
                self._bar.set_description(self._phase, refresh=False)
                self._bar.reset()
            self._bar.total = phase["total"] or None
            self._bar.set_postfix_str(
                f"waiting {receipt['waiting']}" if "waiting" in receipt else "", refresh=False
            )
            self._bar.update(phase["done"] - self._bar.n)

    def say(self, lines: Iterable[str]) -> None:
        for line in lines:
            # A document's text must not drive the terminal.
            self._bar.write(
                "".join(c if c.isprintable() or c == "\t" else "\ufffd" for c in line),
                file=sys.stderr,
            )
