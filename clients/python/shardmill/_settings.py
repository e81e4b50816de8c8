"""Python values as the text of settings."""

import os
import re
from collections.abc import Mapping
from typing import Any

from bson import json_util

from ._errors import SettingsError

Settings = Mapping[str, Any]
Place = str | os.PathLike[str]


def as_text(settings: Settings | None) -> dict[str, str]:
    """Leaves out those that are None."""
    return {name: _text(value) for name, value in (settings or {}).items() if value is not None}


def _text(value: Any) -> str:
    if isinstance(value, Mapping | list | tuple):
        try:
            return json_util.dumps(value, json_options=json_util.CANONICAL_JSON_OPTIONS)
        except (TypeError, ValueError) as error:
            raise SettingsError(
                f"a query or a setting holds what PyMongo cannot send: {error}"
            ) from error
    return str(value).lower() if isinstance(value, bool) else str(value)


def located(place: Place) -> str:
    """A URI as it is, and a path in full, since other processes have other working folders."""
    text = os.fspath(place)
    is_uri = isinstance(place, str) and re.match(r"\s*[^/.][^/]*:", text)
    return text if is_uri or not text else os.path.abspath(text)
