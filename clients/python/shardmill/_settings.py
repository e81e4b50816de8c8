"""Python values as the text of settings."""

import decimal
import os
import re
from collections.abc import Mapping
from typing import Any

from bson import Decimal128, json_util
from pymongo.collection import Collection

from ._collections import spelt, uri_of
from ._errors import SettingsError

Settings = Mapping[str, Any]
Place = str | os.PathLike[str]

JSON = json_util.CANONICAL_JSON_OPTIONS


def as_text(settings: Settings | None) -> dict[str, str]:
    """Leaves out those that are None."""
    return {name: _text(value) for name, value in (settings or {}).items() if value is not None}


def _text(value: Any) -> str:
    if isinstance(value, Mapping | list | tuple):
        try:
            return json_util.dumps(value, json_options=JSON, default=_decimal)
        except (TypeError, ValueError, decimal.DecimalException) as error:
            raise SettingsError(
                f"a query or a setting holds what PyMongo cannot send: {error}"
            ) from error
    return spelt(value)


def _decimal(value: Any) -> Any:
    return json_util.default(
        Decimal128(value) if isinstance(value, decimal.Decimal) else value, JSON
    )


def located(place: Place | Collection[Any]) -> str:
    """A URI as it is, and a path in full, since other processes have other working folders."""
    if isinstance(place, Collection):
        return uri_of(place)
    text = os.fspath(place)
    is_uri = isinstance(place, str) and re.match(r"\s*[^/.][^/]*:", text)
    return text if is_uri or not text else os.path.abspath(text)
