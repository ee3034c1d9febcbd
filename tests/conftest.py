"""Fixtures for every Python test."""

import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[1]

os.environ.pop("OUTRIDER_API_KEY", None)  # servers would inherit it, and the clients would not


@pytest.fixture(scope="session")
def build_dir() -> Path:
    """The CMake build folder that holds the programs under test."""
    return Path(os.environ.get("OUTRIDER_BUILD_DIR") or REPOSITORY / "build").resolve()


@pytest.fixture(scope="session")
def device() -> str:
    """The back end under test: "cpu" or "cuda"."""
    name = os.environ.get("OUTRIDER_TEST_DEVICE") or "cpu"
    if name not in ("cpu", "cuda"):
        pytest.exit(f"OUTRIDER_TEST_DEVICE must be cpu or cuda, not {name!r}", returncode=4)
    return name
