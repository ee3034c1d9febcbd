"""Fixtures for every Python test."""

import os
from pathlib import Path

import pytest

from bench.paths import BUILD_DIR

for variable in ("OUTRIDER_API_KEY", "VLLM_API_KEY"):
    os.environ.pop(variable, None)  # servers would inherit it, and the clients would not

# PyTorch's threads otherwise spin while they wait for each other, and on a busy machine the tiny
# models then take many times as long. It is read when PyTorch is imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(scope="session")
def build_dir() -> Path:
    """The CMake build folder that holds the programs under test."""
    return BUILD_DIR


@pytest.fixture(scope="session")
def device() -> str:
    """The back end under test: "cpu" or "cuda"."""
    name = os.environ.get("OUTRIDER_TEST_DEVICE") or "cpu"
    if name not in ("cpu", "cuda"):
        pytest.exit(f"OUTRIDER_TEST_DEVICE must be cpu or cuda, not {name!r}", returncode=4)
    return name
