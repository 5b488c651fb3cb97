"""Protobuf classes for just the fields that a reader uses, with no generated code."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, message_factory


def message_classes(schema: Mapping[str, str], syntax: str = "proto2") -> Any:
    """By name. A message's fields are written as type, name and number: "string name 1, Blob[] blobs 7"."""
    file = descriptor_pb2.FileDescriptorProto(name="detect.proto", syntax=syntax)
    for name, fields in schema.items():
        message: Any = file.message_type.add(name=name)
        for kind, field, number in map(str.split, fields.split(",")):
            label = "LABEL_REPEATED" if kind.endswith("[]") else "LABEL_OPTIONAL"
            kind = kind.removesuffix("[]")
            typed = {"type_name": kind} if kind in schema else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field, number=int(number), label=label, **typed)
    return message_factory.GetMessages([file])
