"""Checkpoint files, as the reference libraries write them."""

import io
import zipfile
from collections.abc import Iterator
from unittest import mock

import safetensors.torch
import torch


def _states() -> list[dict[str, torch.Tensor]]:
    values = torch.arange(24.0).reshape(4, 6)
    return [
        {},
        {"weight": values, "mask": torch.ones(7, dtype=torch.bool)},
        {"half": values[:2].half(), "scalar": torch.tensor(3, dtype=torch.int16)},
        {"名前\n": values.bfloat16(), "empty": torch.zeros(0, 70000)},
    ]


def safetensors_files() -> Iterator[bytes]:
    for state in _states():
        file = safetensors.torch.save(state, metadata={"format": "pt"})
        yield file
        length = int.from_bytes(file[:8], "little")
        header, data = file[8 : 8 + length], file[8 + length :]
        yield bytes(8) + header.rstrip() + bytes(len(data))  # the target works out the length


def pytorch_archives() -> Iterator[bytes]:
    values = torch.arange(24.0).reshape(4, 6)
    views = {"rows": values[1:3], "parameter": torch.nn.Parameter(values)}
    for state in [*_states(), views, torch.nn.Linear(2, 2, bias=False).state_dict()]:
        for protocol in (2, 4):
            buffer = io.BytesIO()
            torch.save(state, buffer, pickle_protocol=protocol)
            yield buffer.getvalue()
            with zipfile.ZipFile(buffer) as archive:
                yield archive.read("archive/data.pkl")
                yield _as_zip64(archive)


def _as_zip64(archive: zipfile.ZipFile) -> bytes:
    buffer = io.BytesIO()
    with mock.patch("zipfile.ZIP64_LIMIT", 0), zipfile.ZipFile(buffer, "w") as wide:
        for name in archive.namelist():
            wide.writestr(zipfile.ZipInfo(name), archive.read(name))
    return buffer.getvalue()
