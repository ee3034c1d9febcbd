"""Model files that change while the server loads them."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from bench.server import serve
from tests.server.node.cluster import Cluster
from tests.server.processes import EXIT_SECONDS, wait_for_ranks

REFUSAL = "changed while the model was loading"


def replace(file: Path) -> None:
    Path(shutil.copy(file, file.with_name("new"))).replace(file)


def overwrite(file: Path) -> None:
    with file.open("r+b") as stream:
        stream.seek(-4, os.SEEK_END)
        stream.write(b"    ")


def truncate(file: Path) -> None:
    os.truncate(file, file.stat().st_size // 2)


@pytest.fixture
def copies(target, draft, tmp_path) -> list[object]:
    folders = [
        shutil.copytree(target, tmp_path / "target"),
        shutil.copytree(draft, tmp_path / "draft"),
    ]
    return ["--model", folders[0], "--speculative-config.model", folders[1]]


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("target/model.safetensors", replace),
        ("target/model.safetensors", truncate),
        ("draft/model.safetensors", overwrite),
        ("target/config.json", Path.unlink),
    ],
)
def test_a_file_that_changes_between_two_ranks_is_named(
    build_dir, config_file, device, copies, tmp_path, file, change
):
    gpus = ["--devices", "0,0"] if device == "cuda" else []
    flags = ["--config", config_file, *copies, "--tensor-parallel-size", 2, *gpus]
    # Measuring the costs of adaptive drafts keeps the ranks busy until one has been stopped.
    with serve(build_dir, [*flags, "--speculative-config.adaptive"], ready_timeout=None) as server:
        late = wait_for_ranks(server, 2)[1]
        os.kill(late, signal.SIGSTOP)
        if "loaded on" in server.log():
            pytest.skip("the ranks had loaded before one could be stopped")
        change(tmp_path / file)
        os.kill(late, signal.SIGCONT)
        assert server.process.wait(EXIT_SECONDS) == 1
        assert f"{tmp_path / file} {REFUSAL}" in server.log().splitlines()[-1]


@pytest.mark.parametrize(("change", "words"), [(replace, REFUSAL), (truncate, "is truncated")])
def test_a_file_that_changes_on_another_host_is_named(
    build_dir, config_file, device, copies, tmp_path, change, words
):
    with Cluster(build_dir, config_file, device, tmp_path) as cluster:
        node = cluster.start(1, *copies)
        node.wait_for_log("waiting for node 0")
        change(tmp_path / "target/model.safetensors")
        cause = f"on node 1.* {tmp_path}/target/model.safetensors.* {words}"
        cluster.start(0).assert_exits(1, cause)
        node.assert_exits(1, cause)


def test_a_file_may_change_once_it_is_loaded(build_dir, config_file, copies, tmp_path):
    with serve(build_dir, ["--config", config_file, *copies]) as server:
        request = {"prompt": "The", "stopping": {"max_tokens": 8}}
        before = server.client.generate(**request)
        truncate(tmp_path / "target/model.safetensors")
        assert server.client.generate(**request).token_ids == before.token_ids
