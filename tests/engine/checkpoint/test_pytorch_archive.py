"""The engine reads what torch.save writes, and refuses any other pickle without running it."""

import io
import json
import math
import os
import random
import subprocess
import zipfile

import pytest
import torch

TYPES = {
    torch.float32: "F32",
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.float64: "F64",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}
TYPE_BYTES = {name: dtype.itemsize for dtype, name in TYPES.items()}


def saved(value, **options):
    buffer = io.BytesIO()
    torch.save(value, buffer, **options)
    return buffer.getvalue()


def repacked(archive, changes=None, compression=zipfile.ZIP_STORED):
    """The archive as Python's zipfile writes it, with entries replaced, or removed by None."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(buffer, "w") as new:
        for name in old.namelist():
            content = (changes or {}).get(name.partition("/")[2], old.read(name))
            if content is not None:
                new.writestr(name, content, compression)
    return buffer.getvalue()


def described(state):
    def entry(tensor):
        flat = tensor.detach().flatten().clone(memory_format=torch.contiguous_format)
        data = bytes(flat.view(torch.uint8).tolist())
        return [TYPES[tensor.dtype], list(tensor.shape), data.hex()]

    return {name: entry(tensor) for name, tensor in state.items()}


def sample_state():
    values = torch.arange(24.0).reshape(4, 6)
    return {name: (values % 5).to(dtype) for dtype, name in TYPES.items()} | {
        "whole": values,
        "tied": values,
        "rows": values[1:3],
        "one_row_turned": values[3:].T,
        "scalar": values[2, 1],
        "empty": values[4:],
        "parameter": torch.nn.Parameter(values + 1),
        "wide": torch.zeros(70000, dtype=torch.bool),
        "名前\n": torch.ones(1),
    }


@pytest.fixture
def dump(build_dir):
    def run(*folders):
        command = [build_dir / "tests" / "dump_tensors", *folders]
        output = subprocess.run(command, check=True, capture_output=True, timeout=120).stdout
        return [json.loads(line) for line in output.splitlines()]

    return run


@pytest.fixture
def read(dump, tmp_path):
    """For each archive, its tensors or the message that refuses it."""

    def run(*archives):
        folders = [tmp_path / str(index) for index in range(len(archives))]
        for folder, archive in zip(folders, archives, strict=True):
            folder.mkdir()
            (folder / "pytorch_model.bin").write_bytes(archive)
        return dump(*folders)

    return run


@pytest.mark.parametrize("protocol", [2, 4])
def test_types_views_and_shared_storages(read, protocol):
    assert read(saved(sample_state(), pickle_protocol=protocol)) == [described(sample_state())]


def test_a_module_with_many_tensors(read):
    state = torch.nn.Sequential(*(torch.nn.Linear(2, 3) for _ in range(600))).state_dict()
    assert read(saved(state)) == [described(state)]


def test_zip_and_zip64_from_another_writer(read, monkeypatch):
    archive = saved(sample_state())
    plain = repacked(archive)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)  # every size and offset moves to a zip64 record
    large = repacked(archive)
    assert b"PK\x06\x06" in large
    assert b"PK\x06\x06" not in plain
    assert read(plain, large) == [described(sample_state())] * 2


def test_shards(dump, tmp_path):
    state = {"a": torch.ones(2), "b": torch.arange(3)}
    for name, tensor in state.items():
        torch.save({name: tensor}, tmp_path / f"{name}.bin")
    index = {"weight_map": {name: f"{name}.bin" for name in state}}
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    assert dump(tmp_path) == [described(state)]


@pytest.mark.parametrize("protocol", [2, 4])
def test_an_unknown_global_is_refused_and_not_called(read, tmp_path, protocol):
    marker = tmp_path / "marker"

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    (message,) = read(saved({"a": torch.ones(1), "b": MakesAFolder()}, pickle_protocol=protocol))
    assert 'names "posix.mkdir"' in message
    assert not marker.exists()


def test_refusals_name_the_file_and_the_cause(read):
    sound = saved({"w": torch.ones(2, 3)})
    pickle = zipfile.ZipFile(io.BytesIO(sound)).read("archive/data.pkl")

    def with_pickle(content):
        return repacked(sound, {"data.pkl": content})

    def with_offset(opcode):
        return with_pickle(pickle.replace(b"QK\x00", b"Q" + opcode))

    cases = [
        (b"", "is not a zip archive"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (saved({"w": torch.ones(1)}, _use_new_zipfile_serialization=False), "before 1.6"),
        (sound[:-100], "is truncated"),
        (repacked(sound, compression=zipfile.ZIP_DEFLATED), "is compressed"),
        (repacked(sound, {"byteorder": b"big"}), "is not little-endian"),
        (repacked(sound, {"data.pkl": None}), 'has no entry "data.pkl"'),
        (repacked(sound, {"data/0": None}), 'has no entry "data/0"'),
        (repacked(sound, {"data/0": bytes(23)}), '"w" reaches past the end'),
        (with_offset(b"K\x01"), '"w" reaches past the end'),
        (with_offset(b"\x8a\x08" + (2**62).to_bytes(8, "little")), '"w" reaches past the end'),
        (with_offset(b"\x8a\x01\xff"), '"w" is not described as'),
        (with_offset(b"\x8a\x09" + bytes(9)), "more than 64 bits"),
        (saved({"w": torch.ones(2, 3).T}), '"w" is not contiguous'),
        (saved({"w": torch.ones(1).expand(5)}), '"w" is not contiguous'),
        (saved({"w": torch.ones(2)._neg_view()}), '"w" is a negated'),
        (saved({"w": torch.eye(2).to_sparse()}), "_rebuild_sparse_tensor"),
        (saved({"model": {"w": torch.ones(1)}}), '"model" is not a tensor'),
        (saved({1: torch.ones(1)}), "a key that is not a string"),
        (saved({"rate": 0.5}), "opcode 0x47"),
        (saved(torch.ones(1)), "does not hold a state dict"),
        (saved(torch.nn.Linear(1, 1)), 'names "torch.nn.modules.linear.Linear"'),
        (with_pickle(b"N" + b"\x85" * 500_000 + b"."), "does not hold a state dict"),
        (with_pickle(b"}q\x00X\x01\x00\x00\x00wh\x00s."), '"w" is not a tensor'),  # holds itself
        (with_pickle(b"(" * 3_000_000), "opcodes"),
        (with_pickle(b"X\xff\xff\xff\xff"), "a string of more than"),
    ]
    for (_, cause), message in zip(cases, read(*(archive for archive, _ in cases)), strict=True):
        assert "pytorch_model.bin" in message
        assert cause in message


def test_a_damaged_archive_is_refused_or_stays_in_bounds(read):
    values = torch.arange(12.0).reshape(3, 4)
    sound = saved({"a": values, "b": values[1:], "c": torch.nn.Parameter(values.half())})
    generator = random.Random(0)
    archives = []
    for _ in range(2000):
        archive = bytearray(sound)
        for _ in range(generator.randint(1, 3)):
            archive[generator.randrange(len(archive))] = generator.choice([*sound[:400], 255])
        archives.append(archive)
    results = read(*archives)
    accepted = [result for result in results if isinstance(result, dict)]
    assert 0 < len(accepted) < len(results) == len(archives)
    for tensors in accepted:
        for stored_type, shape, data in tensors.values():
            assert len(data) // 2 == math.prod(shape) * TYPE_BYTES[stored_type]
