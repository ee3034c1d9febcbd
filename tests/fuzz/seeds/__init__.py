"""Sound inputs for each fuzz target to start from."""

from collections.abc import Callable, Iterator
from pathlib import Path

from tests.fuzz.seeds import checkpoints

SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "safetensors": checkpoints.safetensors_files,
    "pytorch_archive": checkpoints.pytorch_archives,
}


def write_seeds(target: str, folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    files = {folder / f"seed-{index}": seed for index, seed in enumerate(SEEDS[target]())}
    for file, seed in files.items():
        file.write_bytes(seed)
    return list(files)
