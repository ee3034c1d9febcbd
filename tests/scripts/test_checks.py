"""The project's own linters must fail on what they exist to catch."""

import subprocess
from pathlib import Path

import pytest

from scripts.checks import includes, tidy, type_names


@pytest.mark.parametrize(
    ("source", "line", "reason"),
    [
        ("engine/a.cc", '#include "core/error.h"', None),
        ("tests/core/a.cc", '#include "server/config.h"', None),
        ("core/cuda/a.cu", "#include <cuda_runtime.h>", None),
        ("core/a.cc", '#include "core/cuda/device.h"', None),
        ("core/a.h", '#include "distributed/shard.h"', "core/ may not depend on distributed/"),
        (
            "engine/ops/a.cc",
            "#  include <server/config.h>",
            "engine/ops/ may not depend on server/",
        ),
        ("engine/ranks/a.h", '#include "engine/nodes/wiring.h"', None),
        ("engine/ranks/a.h", '#include "engine/options.h"', None),
        ("engine/nodes/a.h", '#include "engine/ranks/messages.h"', "not depend on engine/ranks/"),
        ("engine/schedule/a.h", '#include "engine/engine.h"', "may not depend on engine/"),
        ("bench/a.cc", '#include "tests/support/errors.h"', "bench/ may not depend on tests/"),
        ("server/a.cc", '#include "tests/support/errors.h"', "server/ may not depend on tests/"),
        ("core/a.cc", '#include "../engine/engine.h"', "from the repository root"),
        ("distributed/cuda.cc", "#include <nccl.h>", "under a cuda/ folder"),
        ("engine/a.h", "#include <cublasLt.h>", "under a cuda/ folder"),
        ("bench/a.cc", "#include <cub/cub.cuh>", "under a cuda/ folder"),
    ],
)
def test_include_rules(source, line, reason, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path(source).parent.mkdir(parents=True)
    Path(source).write_text(f"#include <vector>\n{line}\n")
    assert includes.main([source]) == (1 if reason else 0)
    output = capsys.readouterr().out
    assert (f"{source}:2: " in output and reason in output) if reason else output == ""


def test_a_type_name_may_be_defined_once(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("a.h").write_text("struct Row {\n  struct Part {};\n};\n")
    Path("b.h").write_text("struct Row;\nstruct Part {};\n")
    Path("c.h").write_text("class Row final : public Part {};\n")
    assert type_names.main(["a.h", "b.h"]) == 0
    assert type_names.main(["a.h", "c.h"]) == 1
    assert capsys.readouterr().out == "c.h: Row is also defined in a.h\n"


CLEAN = "inline int* {name}() {{ return nullptr; }}\n"
FLAWED = "inline int* {name}() {{ return 0; }}\n"
PROJECT = {
    ".clang-tidy": "Checks: -*,modernize-use-nullptr,bugprone-*\nWarningsAsErrors: '*'\n",
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.25)
        project(sample CXX)
        set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
        include_directories(${PROJECT_SOURCE_DIR})
        add_library(plain core/plain.cc)
        add_library(batched tests/first.cc tests/second.cc)
        set_target_properties(batched PROPERTIES UNITY_BUILD ON)
    """,
    "core/header.h": CLEAN.format(name="header"),
    "core/plain.cc": '#include "core/header.h"\n',
    "core/unbuilt.cc": "",
    "tests/first.cc": CLEAN.format(name="first"),
    "tests/second.cc": CLEAN.format(name="second"),
}


@pytest.fixture
def run_tidy(tmp_path, monkeypatch, capsys):
    """Enters a small configured project, and returns a function that lints it."""
    root = tmp_path / "c++ project"
    for name, text in PROJECT.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    monkeypatch.chdir(root)
    subprocess.run(["cmake", "-B", "build", "-G", "Ninja"], check=True, capture_output=True)

    def run():
        status = tidy.main(["--build-dir=build", f"--cache-dir={tmp_path / 'cache'}", *PROJECT])
        return status, capsys.readouterr().out

    return run


@pytest.mark.parametrize("changed", ["core/header.h", "tests/second.cc"])
def test_tidy_remembers_a_pass_until_an_input_changes(run_tidy, changed):
    status, output = run_tidy()
    assert status == 0
    assert "2 passed, 0 unchanged" in output
    assert "SKIPPED" in output
    assert "unbuilt.cc" in output
    assert "0 passed, 2 unchanged" in run_tidy()[1]

    Path(changed).write_text(FLAWED.format(name="flawed"))
    for _ in range(2):  # a failure is never remembered as a pass
        status, output = run_tidy()
        assert status == 1
        assert f"{changed}:1:" in output
        assert "1 unchanged since they passed, 1 failed" in output
