"""scripts/run and scripts/test, in a copy of the scripts whose tools only log their calls."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from bench.paths import REPOSITORY

SYSTEM = platform.freedesktop_os_release()

on_a_supported_system = pytest.mark.skipif(
    (SYSTEM["ID"], SYSTEM.get("VERSION_ID")) not in (("debian", "12"), ("ubuntu", "24.04")),
    reason="packages are installed only on Debian 12 and Ubuntu 24.04",
)

CTEST_LOG = """\
1/2 Test: ops
/ops_test.cc:12: Skipped
needs a GPU
/ops_test.cc:12: Skipped
needs a GPU
[  PASSED  ] 5 tests.
[  SKIPPED ] 2 tests.
2/2 Test: text
[  PASSED  ] 9 tests.
"""


class Checkout:
    def __init__(self, root: Path):
        self.root = root
        shutil.copytree(REPOSITORY / "scripts", root / "scripts")
        (root / "requirements-dev.txt").write_text("pytest==1\n")
        for name in ("apt-get", "sudo", "cmake", "ctest", "nvidia-smi"):
            self.fake(f"bin/{name}")
        for path in ("build/outrider", "scripts/lint", "scripts/install-tools"):
            self.fake(path)
        for name in ("python", "pip"):
            self.fake(f"cache/outrider/venv/bin/{name}")
        self.fake("bin/dpkg-query", "echo installed")
        self.fake("bin/id", "echo 0")
        log = root / "build/Testing/Temporary/LastTest.log"
        log.parent.mkdir(parents=True)
        log.write_text(CTEST_LOG)

    def fake(self, path: str, body: str = ""):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f'#!/bin/sh\necho "{file.name} $*" >>"$CALLS"\n{body}\n')
        file.chmod(0o755)

    def run(self, script: str, *arguments: str) -> subprocess.CompletedProcess:
        (self.root / "calls").write_text("")
        environment = {
            "PATH": f"{self.root / 'bin'}:{os.environ['PATH']}",
            "XDG_CACHE_HOME": str(self.root / "cache"),
            "CALLS": str(self.root / "calls"),
        }
        command = [self.root / "scripts" / script, *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)

    def calls(self, program: str) -> list[str]:
        lines = (line.partition(" ") for line in (self.root / "calls").read_text().splitlines())
        return [arguments for name, _, arguments in lines if name == program]


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path / "a checkout")


def test_run_builds_only_the_server_and_serves_the_quick_start(checkout):
    assert checkout.run("run", "--grpc-port", "1").returncode == 0
    configure, build = checkout.calls("cmake")
    assert configure.endswith("-DOUTRIDER_TESTS=OFF")
    assert build.endswith("--target outrider")
    quickstart = checkout.root / "configs/quickstart.json"
    assert checkout.calls("outrider") == [f"serve --config {quickstart} --grpc-port 1"]
    assert checkout.calls("apt-get") == checkout.calls("python") == []


@pytest.mark.parametrize(
    "arguments", [["--config", "mine.json"], ["--config=mine.json"], ["--model", "mine"]]
)
def test_run_prefers_the_users_config(checkout, arguments):
    checkout.run("run", *arguments)
    assert checkout.calls("outrider") == [" ".join(["serve", *arguments])]


@on_a_supported_system
@pytest.mark.parametrize(("user_id", "program"), [(0, "apt-get"), (1000, "sudo")])
def test_only_missing_packages_are_installed(checkout, user_id, program):
    checkout.fake("bin/id", f"echo {user_id}")
    checkout.fake("bin/dpkg-query", 'case "$*" in *ccache) exit 1 ;; esac; echo installed')
    assert "apt-get: ccache\n" in checkout.run("run").stderr
    assert checkout.calls(program)[-1].endswith("install --yes --no-install-recommends ccache")


def test_a_gpu_that_the_build_cannot_use_is_announced(checkout):
    checkout.fake("bin/nvidia-smi", "echo 'GPU 0: NVIDIA H100'")
    assert "WARNING" not in checkout.run("run").stderr
    checkout.fake("bin/cmake", "echo '-- Building the CPU back end only: NCCL was not found'")
    warning = checkout.run("run").stderr
    assert all(words in warning for words in ("WARNING", "NCCL was not found", "libnccl-dev"))


def test_test_reports_skips_and_installs_python_packages_once(checkout):
    result = checkout.run("test")
    assert result.returncode == 0
    assert result.stdout == "SKIPPED in ops: 2, beside 5 passed (needs a GPU)\n"
    assert [call.split()[1] for call in checkout.calls("python")] == ["pip", "pytest"]
    checkout.run("test")
    assert checkout.calls("python") == ["-m pytest"]


@pytest.mark.parametrize(
    ("program", "failing_call", "message"),
    [
        ("bin/cmake", "-S*", "CMake could not configure"),
        ("bin/cmake", "--build*", "the build failed"),
        ("cache/outrider/venv/bin/python", "-m?pip*", "pip could not install"),
        ("scripts/lint", "*", "failed: lint"),
        ("bin/ctest", "*", "failed: C++ tests"),
        ("cache/outrider/venv/bin/python", "-m?pytest", "failed: Python tests"),
    ],
)
def test_test_fails_when_any_part_does(checkout, program, failing_call, message):
    checkout.fake(program, f'case "$*" in {failing_call}) exit 1 ;; esac')
    result = checkout.run("test")
    assert result.returncode != 0
    assert message in result.stderr
