"""The messages of `shardmill.v1.Jobs`, built from the program's own descriptors so that the two cannot differ."""

import functools
import subprocess
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.message import Message

from . import _binary

# In a receipt these are null where they have no value. Other fields are then left out.
NULLABLE = {"output"}
LEFT_OUT_IF_EMPTY = {"error_stack"}


@functools.cache
def service() -> Any:
    printed = subprocess.run(
        [_binary.path(), "descriptors"], capture_output=True, check=True
    ).stdout
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(printed).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool.FindServiceByName("shardmill.v1.Jobs")


def as_dict(message: Message) -> dict[str, Any]:
    """As the command line prints it with `--json`, where protobuf's own JSON has counts as text."""
    plain: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.has_presence and not message.HasField(field.name):
            if field.name in NULLABLE:
                plain[field.name] = None
        elif field.enum_type:
            plain[field.name] = field.enum_type.values_by_number[value].name.lower()
        elif isinstance(value, str | int | float):
            plain[field.name] = value
        elif isinstance(value, Message):
            plain[field.name] = as_dict(value)
        elif field.message_type and field.message_type.GetOptions().map_entry:
            plain[field.name] = dict(value)
        elif value or field.name not in LEFT_OUT_IF_EMPTY:
            plain[field.name] = [as_dict(item) if field.message_type else item for item in value]
    return plain
