from pathlib import Path

import pytest

from tests.server.chat.driver import Driver


@pytest.fixture
def driver(build_dir: Path) -> Driver:
    return Driver(build_dir / "tests" / "chat_driver")
