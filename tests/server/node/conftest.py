from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.server.node.cluster import Cluster


@pytest.fixture
def cluster(build_dir: Path, config_file: Path, device: str, tmp_path: Path) -> Iterator[Cluster]:
    with Cluster(build_dir, config_file, device, tmp_path) as nodes:
        yield nodes
