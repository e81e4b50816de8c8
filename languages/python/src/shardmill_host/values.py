"""Keys and values as they travel.

They are *frozen*: a number or a string as it is, and anything else as the bytes of `{"": value}`. So nothing that
job code does to an object later changes what it emitted, and reduce sees the same types on both sides of the shuffle.
"""

import array
import contextlib
import decimal
import types
from typing import Any

import bson

Message = dict[str, Any]

# The types that are their own frozen form. True is an int too, so `type` is asked, not `isinstance`.
PLAIN = frozenset({int, float, str})
DECIMAL_DIGITS = 34
# A reply is due once it has this many bytes of frozen values.
FULL_BYTES = 1024 * 1024


class StoredDecimal(decimal.Decimal):
    """A Decimal that also passes for PyMongo's Decimal128, for code that expects one."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return bson.Decimal128

    @property
    def bid(self) -> bytes:
        return bson.Decimal128(self.to_decimal()).bid

    def to_decimal(self) -> decimal.Decimal:
        return decimal.Decimal(self)


class DecimalDecoder(bson.codec_options.TypeDecoder):
    bson_type = bson.Decimal128

    def transform_bson(self, value: bson.Decimal128) -> StoredDecimal:
        return StoredDecimal(value.to_decimal())


# A document with a date past the year 9999, or with text that is not UTF-8, can still be mapped.
DECODING: "bson.CodecOptions[Message]" = bson.CodecOptions(
    datetime_conversion=bson.DatetimeConversion.DATETIME_AUTO,
    unicode_decode_error_handler="replace",
    type_registry=bson.codec_options.TypeRegistry([DecimalDecoder()]),
)


def unwrapped(value: Any) -> Any:
    """What PyMongo cannot encode as something that it can: a Decimal, and NumPy's scalars and arrays."""
    if isinstance(value, decimal.Decimal):
        try:
            return bson.Decimal128(value)
        except decimal.DecimalException:
            raise ValueError(f"{value} does not fit a decimal of 34 digits; round it") from None
    if isinstance(value, types.GeneratorType):
        raise TypeError("a generator is no value; to give rows, define reduce with def and yield")
    if getattr(getattr(value, "dtype", None), "kind", None) == "M":
        # Any finer unit would give a bare number, and any coarser one a date without a time.
        value = value.astype("datetime64[ms]")
    return value.tolist() if hasattr(value, "tolist") else value


ENCODING: "bson.CodecOptions[Message]" = bson.CodecOptions(
    type_registry=bson.codec_options.TypeRegistry(fallback_encoder=unwrapped)
)


def freeze(value: Any) -> bytes:
    return bson.encode({"": value}, codec_options=ENCODING)


def thaw(values: list[Any]) -> list[Any]:
    kinds = set(map(type, values))
    if bytes not in kinds:
        return values.copy()
    if len(kinds) == 1:
        return [document[""] for document in bson.decode_all(b"".join(values), DECODING)]
    return [bson.decode(value, DECODING)[""] if type(value) is bytes else value for value in values]


def column(values: list[Any]) -> Message:
    """Many frozen values as bytes, in the cheapest form that holds them all."""
    first = type(values[0]) if values else None
    # An array of ints and a join each refuse any other type, which is quicker than looking.
    with contextlib.suppress(TypeError):
        if first is int:
            return {"ints": array.array("q", values).tobytes()}
        if first is str and (texts := "\0".join(values)).count("\0") == len(values) - 1:
            return {"texts": texts.encode()}
    if first is float and set(map(type, values)) == {float}:
        return {"doubles": array.array("d", values).tobytes()}
    return {"data": b"".join(value if type(value) is bytes else freeze(value) for value in values)}


def hashable(key: Any) -> Any:
    """Equal for two keys if MongoDB takes them for equal."""
    if isinstance(key, (dict, list, tuple)):
        return isinstance(key, dict), *((name, hashable(it)) for name, it in fields(key))
    return key if kind(key) in (float, str) else freeze(key)


def fields(value: Any) -> list[tuple[Any, Any]]:
    return list(
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, (list, tuple))
        else ()
    )


def kind(value: Any) -> type:
    is_number = isinstance(value, (int, float, decimal.Decimal)) and not isinstance(value, bool)
    return float if is_number else type(value)
