"""What goes wrong, classed by what the caller can do about it."""

from typing import Any


class Error(Exception):
    """The base of Shardmill's exceptions."""


class SettingsError(Error, ValueError):
    """The arguments or settings are wrong, or the token is."""


class Unavailable(Error, ConnectionError):
    """No coordinator answers. A job that was submitted may still be running."""


class JobFailed(Error):
    """A job failed or was cancelled. Its `receipt` says how, and what reached the target."""

    def __init__(self, receipt: dict[str, Any]) -> None:
        super().__init__(receipt)
        self.receipt = receipt

    def __str__(self) -> str:
        return str(
            self.receipt.get("error") or f"job {self.receipt['job_id']} was {self.receipt['state']}"
        )
