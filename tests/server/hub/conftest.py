from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.server.harness import program_environment
from tests.server.hub.downloader import FILES, Downloader
from tests.server.hub.mock_hub import MockHub


@pytest.fixture
def hub() -> Iterator[MockHub]:
    mock = MockHub()
    mock.publish(FILES)
    yield mock
    mock.close()


@pytest.fixture
def downloader(build_dir: Path, tmp_path: Path, hub: MockHub) -> Downloader:
    environment = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url} | program_environment()
    return Downloader(build_dir / "tests" / "hub_driver", tmp_path, environment)
