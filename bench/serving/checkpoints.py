"""Writes constructed checkpoints: OUT/target, and the EAGLE-3 heads OUT/good and OUT/useless.

A shape that has room for it also gets the DFlash head OUT/constructed_dflash.
A Qwen3.5 shape gets a random target, and no heads.
"""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from bench.serving.block_head import BlockConstruction
from bench.serving.hybrid_weights import RandomHybrid
from bench.serving.shape import Shape
from bench.serving.tokenizer import write_tokenizer
from bench.serving.weights import Tensors

SHARDS = 14
STAGING_BYTES = 16 << 20
STORED_TYPES = {
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.bool: "BOOL",
    torch.float8_e4m3fn: "F8_E4M3",
}


def write_checkpoints(out: Path, shape: Shape, device: torch.device) -> None:
    shape.write_target_config(out / "target")
    if shape.is_hybrid:
        files = _plan_shards(out / "target", RandomHybrid(shape, device).target())
    else:
        construction = BlockConstruction(shape, device)
        files = _plan_shards(out / "target", construction.target())
        for name, head in (
            ("good", construction.good_head),
            ("useless", construction.useless_head),
        ):
            shape.write_head_config(out / name)
            files[out / name / "model.safetensors"] = head()
        if shape.fits_block_head:
            shape.write_block_head_config(out / "constructed_dflash", construction.mask_token)
            files[out / "constructed_dflash" / "model.safetensors"] = construction.block_head()
    with ThreadPoolExecutor(len(files)) as pool:
        writes = [pool.submit(_write_safetensors, *entry) for entry in files.items()]
        write_tokenizer(out / "target", shape.vocab_size)
        for write in writes:
            write.result()


def _plan_shards(folder: Path, tensors: Tensors) -> dict[Path, Tensors]:
    """Deals the tensors into files of about equal size, and writes their index."""
    shards: list[Tensors] = [{} for _ in range(min(SHARDS, len(tensors)))]
    for name in sorted(tensors, key=lambda name: -tensors[name].nbytes):
        min(shards, key=_total_bytes)[name] = tensors[name]
    files = {
        folder / f"model-{number:05}-of-{len(shards):05}.safetensors": shard
        for number, shard in enumerate(shards, start=1)
    }
    index = {
        "metadata": {"total_size": _total_bytes(tensors)},
        "weight_map": {name: file.name for file, shard in files.items() for name in shard},
    }
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    return files


def _total_bytes(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


def _write_safetensors(path: Path, tensors: Tensors) -> None:
    """Streams from the device. The safetensors package would first copy all to the host."""
    names = sorted(tensors, key=lambda name: -tensors[name].itemsize)  # keeps each one aligned
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name in names:
        tensor = tensors[name]
        header[name] = {
            "dtype": STORED_TYPES[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [offset, offset + tensor.nbytes],
        }
        offset += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    staging = torch.empty(STAGING_BYTES, dtype=torch.uint8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            for chunk in tensors[name].flatten().view(torch.uint8).split(STAGING_BYTES):
                file.write(staging[: len(chunk)].copy_(chunk).numpy().data)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.serving.checkpoints", description=__doc__
    )
    parser.add_argument("--shape", type=Path, required=True, help="holds a config.json")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    options = parser.parse_args()
    write_checkpoints(options.out, Shape.read(options.shape), torch.device(options.device))


if __name__ == "__main__":
    main()
