"""Protobuf messages declared in a line each, so that no generated code is needed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def declare(messages: Mapping[str, str]) -> dict[str, Any]:
    """The class of each message. A field is ``name:number:type``, with ``*`` if it repeats.

    On the wire, a map is a repeated message of a key and a value.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="bigops.proto")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for label, number, kind in (spec.split(":") for spec in fields.split()):
            added = message.field.add(name=label, number=int(number))
            added.label = field.LABEL_REPEATED if kind.endswith("*") else field.LABEL_OPTIONAL
            if (kind := kind.rstrip("*")) in messages:
                added.type, added.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = field.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages
    }
