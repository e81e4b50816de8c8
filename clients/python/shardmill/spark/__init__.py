"""Collections as Spark DataFrames, each partition read on the host that stores it. Install `shardmill[spark]`."""

from typing import TYPE_CHECKING

from .._errors import SettingsError
from .._settings import Place, Settings, as_text, located
from ._jar import jar

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType

__all__ = ["jar", "read", "write"]

MODES = {name: name for name in ("merge", "replace", "insert", "set")} | {
    "append": "insert",
    "overwrite": "replace",
}


def read(
    spark: "SparkSession",
    uri: Place,
    schema: "StructType | str | None" = None,
    settings: Settings | None = None,
) -> "DataFrame":
    """A DataFrame with a partition for each split. With no `schema`, it is inferred from a sample of every shard."""
    reader = (
        spark.read.format("shardmill")
        .options(**as_text(settings))
        .option("mongo.uri", located(uri))
    )
    return (reader if schema is None else reader.schema(schema)).load()


def write(
    frame: "DataFrame", uri: str, mode: str = "merge", settings: Settings | None = None
) -> None:
    """Stages every row, and then publishes them by `merge`, `replace` (`overwrite`), `insert` (`append`) or `set`."""
    if mode.lower() not in MODES:
        raise SettingsError(f"the mode is one of {', '.join(MODES)}, not {mode!r}")
    options = as_text(settings) | {"mongo.uri": uri, "mongo.output.mode": MODES[mode.lower()]}
    frame.write.format("shardmill").options(**options).mode("append").save()
