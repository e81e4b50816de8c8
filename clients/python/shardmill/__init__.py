"""Map/reduce beside the shards of a MongoDB cluster."""

from ._client import Client, Receipt
from ._errors import Error, JobFailed, SettingsError, Unavailable
from ._functions import batched, combinable
from ._job import Job, run

__all__ = [
    "Client",
    "Error",
    "Job",
    "JobFailed",
    "Receipt",
    "SettingsError",
    "Unavailable",
    "batched",
    "combinable",
    "run",
]
