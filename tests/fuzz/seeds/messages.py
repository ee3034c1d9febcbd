"""Control messages. The fuzzer finds the larger ones, whose layouts change with the engine."""

import struct
from collections.abc import Iterator

_TO_RANK, _FROM_RANK, _TO_NODE, _FROM_NODE = range(4)


def _message(conversation: int, kind: int, fields: bytes) -> bytes:
    return struct.pack("<BI", conversation, kind) + fields


def _text(text: bytes) -> bytes:
    return struct.pack("<I", len(text)) + text


def control_messages() -> Iterator[bytes]:
    yield _message(_TO_RANK, 1, struct.pack("<iiiiI", 64, 8, 32, 128, 0))  # Start
    yield _message(_FROM_RANK, 4, b"\x01" + _text(b"out of memory"))  # Failure
    yield _message(_TO_NODE, 0, _text(b"rank 1 died"))  # Farewell
    yield _message(_FROM_NODE, 0, struct.pack("<iI", 1, 1) + _text(b"a") + _text(b"b"))  # Hello
