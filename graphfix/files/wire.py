"""Just enough of protobuf's wire format to step over weights, which its own parser would copy."""

from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

from google.protobuf.message import DecodeError

MODEL_GRAPH, GRAPH_INITIALIZER, TENSOR_RAW_DATA = 7, 5, 9
_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5


class Field(NamedTuple):
    number: int
    start: int
    payload: int
    end: int


def fields(data: mmap, start: int, end: int) -> Iterator[Field]:
    """The fields of the message in data[start:end]."""
    while start < end:
        tag, payload = _varint(data, start, end)
        kind = tag & 7
        if kind == _SIZED:
            size, payload = _varint(data, payload, end)
        elif kind == _VARINT:
            size = _varint(data, payload, end)[1] - payload
        elif kind in (_FIXED64, _FIXED32):
            size = 8 if kind == _FIXED64 else 4
        else:
            raise DecodeError("unknown wire type")
        if payload + size > end or tag < 8:
            raise DecodeError("a field runs past the end")
        yield Field(tag >> 3, start, payload, payload + size)
        start = payload + size


def header(number: int, size: int) -> bytes:
    """What precedes `size` bytes of payload in field `number`."""
    encoded = bytearray([number << 3 | _SIZED])
    while size >= 0x80:
        encoded.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*encoded, size])


def _varint(data: mmap, start: int, end: int) -> tuple[int, int]:
    value = 0
    for position in range(start, min(start + 10, end)):
        value |= (data[position] & 0x7F) << 7 * (position - start)
        if data[position] < 0x80:
            return value, position + 1
    raise DecodeError("a number runs past the end")
