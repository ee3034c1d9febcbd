from pathlib import Path

import pytest

from tests.server.text.parity import Parity


@pytest.fixture
def parity(build_dir: Path, tmp_path: Path) -> Parity:
    return Parity(build_dir / "tests" / "text_driver", tmp_path)
