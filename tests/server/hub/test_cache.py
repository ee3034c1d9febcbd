"""What is downloaded, where it goes, and when the cache is enough."""

import json
import os
import pty
import shutil
import subprocess
import threading

import huggingface_hub
import pytest
from huggingface_hub.utils import WeakFileLock

from tests.server.hub.downloader import (
    FILES,
    NEEDED,
    SMALL_FILES,
    WEIGHTS,
    WEIGHTS_CHECKSUM,
    contents,
)
from tests.server.hub.mock_hub import LISTING, MODEL, Fault
from tests.support.programs import output_of

INDEX = "model.safetensors.index.json"


def sharded(*shards: str) -> dict[str, bytes]:
    index = {"weight_map": {f"tensor{i}": shard for i, shard in enumerate(shards)}}
    return SMALL_FILES | {INDEX: json.dumps(index).encode()} | {s: s.encode() for s in shards}


def reference_download(hub, downloader, **options) -> str:
    # huggingface_hub tells the storage host from the hub by name, not by port.
    hub.storage_url = hub.storage_url.replace("127.0.0.1", "localhost")
    return huggingface_hub.snapshot_download(
        MODEL, cache_dir=downloader.cache, endpoint=hub.url, token=False, **options
    )


def test_downloads_only_what_the_server_needs_and_only_once(hub, downloader):
    folder = downloader.folder()
    assert folder == downloader.model_cache / "snapshots" / hub.refs["main"]
    assert contents(folder) == NEEDED
    assert "downloading owner/model/model.safetensors (300.0 kB)" in downloader.log
    assert "\r" not in downloader.log
    hub.requests.clear()
    assert downloader.folder() == folder
    assert [request.file for request in hub.requests] == [LISTING]


def test_the_less_common_small_files_come_too(hub, downloader):
    files = NEEDED | {"added_tokens.json": b"{}", "hf_quant_config.json": b"{}"}
    hub.publish(files)
    assert contents(downloader.folder()) == files


def test_without_weights(downloader):
    assert contents(downloader.folder(MODEL, "main", "no-weights")) == SMALL_FILES


def test_a_download_without_weights_leaves_the_revision_at_the_whole_copy(hub, downloader):
    whole = downloader.folder()
    commit = hub.publish(FILES | {WEIGHTS: b"new"})
    assert downloader.folder(MODEL, "main", "no-weights").name == commit
    assert (downloader.model_cache / "refs/main").read_text() == whole.name

    downloader.environment["HF_HUB_OFFLINE"] = "1"
    assert downloader.folder() == whole


def test_a_first_download_without_weights_is_found_offline(downloader):
    folder = downloader.folder(MODEL, "main", "no-weights")
    downloader.environment["HF_HUB_OFFLINE"] = "1"
    assert downloader.folder(MODEL, "main", "no-weights") == folder


def test_shards_come_from_the_index(hub, downloader):
    files = sharded("one.safetensors", "more/two #2.safetensors")
    hub.publish(files | {"consolidated.safetensors": b"unused"})
    assert contents(downloader.folder()) == files


def test_revisions_and_renamed_models(hub, downloader):
    files = NEEDED | {"config.json": b"[]"}
    commit = hub.publish(files, "refs/pr/1")
    assert contents(downloader.folder(MODEL, "refs/pr/1")) == files
    assert (downloader.model_cache / "refs/refs/pr/1").read_text() == commit
    assert downloader.folder(MODEL, commit).name == commit
    assert contents(downloader.folder()) == NEEDED
    assert len(hub.downloads(WEIGHTS)) == 1
    assert contents(downloader.folder("owner/old-name")) == NEEDED


def test_huggingface_hub_uses_our_cache(hub, downloader):
    folder = downloader.folder()
    assert reference_download(hub, downloader, local_files_only=True) == str(folder)
    assert not huggingface_hub.scan_cache_dir(downloader.cache).warnings
    hub.publish(FILES)  # a new commit, whose files are found by their blobs' names
    reference_download(hub, downloader)
    assert len(hub.downloads(WEIGHTS)) == len(hub.downloads("config.json")) == 1


def test_we_use_the_cache_of_huggingface_hub(hub, downloader):
    folder = reference_download(hub, downloader)
    downloader.environment["HF_HUB_OFFLINE"] = "1"
    assert str(downloader.folder()) == folder
    del downloader.environment["HF_HUB_OFFLINE"]
    hub.publish(FILES)
    assert contents(downloader.folder()) == NEEDED
    assert len(hub.downloads(WEIGHTS)) == len(hub.downloads("config.json")) == 1


def test_waits_for_the_lock_of_huggingface_hub(hub, downloader):
    lock = downloader.cache / ".locks/models--owner--model" / f"{WEIGHTS_CHECKSUM}.lock"
    lock.parent.mkdir(parents=True)
    with WeakFileLock(lock):
        process = downloader.start()
        assert any("waiting for another download" in line for line in process.stderr)
        assert not hub.downloads(WEIGHTS)
    downloader.finish(process, status=0)


def test_simultaneous_downloads_share_the_work(hub, downloader):
    processes = [downloader.start() for _ in range(4)]
    assert len({downloader.finish(process, status=0) for process in processes}) == 1
    assert len(hub.downloads(WEIGHTS)) == 1


def test_a_deleted_blob_is_fetched_again(downloader):
    (downloader.folder() / WEIGHTS).resolve().unlink()
    assert contents(downloader.folder()) == NEEDED


def test_cache_variables_in_order_of_precedence(downloader):
    for name, below in [
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HF_HOME", "hub"),
        ("HF_HUB_CACHE", ""),
    ]:
        downloader.environment[name] = f"~/{name}"
        assert downloader.folder().parents[2] == downloader.home / name / below


def test_offline_needs_a_complete_copy(hub, downloader):
    hub.publish(sharded("one.safetensors", "two.safetensors"))
    folder = downloader.folder()
    hub.requests.clear()
    downloader.environment["HF_HUB_OFFLINE"] = "True"
    assert downloader.folder() == folder
    (folder / "two.safetensors").unlink()
    assert "HF_HUB_OFFLINE is set" in downloader.error()
    assert downloader.folder(MODEL, "main", "no-weights") == folder
    assert not hub.requests


def test_pickled_weights_are_taken_where_there_are_no_safetensors(hub, downloader):
    files = SMALL_FILES | {"pytorch_model.bin": b"weights"}
    hub.publish(files | {"training_args.bin": b"other"})
    assert contents(downloader.folder()) == files


@pytest.mark.parametrize("fault", [Fault(status=503), Fault(cut_after=1), Fault(body=b"<html>")])
def test_falls_back_to_the_cache(hub, downloader, fault):
    folder = downloader.folder()
    hub.publish(FILES)
    hub.faults[LISTING] = [fault]
    assert downloader.folder() == folder
    assert "using the cached copy" in downloader.log


@pytest.mark.parametrize(
    "fault", [Fault(status=401), Fault(status=503, headers={"Retry-After": "200"})]
)
def test_a_broken_update_leaves_the_old_copy(hub, downloader, fault):
    folder = downloader.folder()
    hub.publish(FILES | {WEIGHTS: b"new"})
    hub.faults[WEIGHTS] = [fault]
    assert downloader.folder() == folder
    assert "using the cached copy" in downloader.log
    assert f"HTTP {fault.status}" in downloader.log
    downloader.environment["HF_HUB_OFFLINE"] = "1"
    assert downloader.folder() == folder


def test_a_read_only_cache_serves_its_copy(hub, downloader):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*own_mounts, "true"], check=False).returncode != 0:
        pytest.skip("mount namespaces are not permitted, so no folder can be made read-only")
    folder = downloader.folder()
    hub.publish(FILES | {WEIGHTS: b"new"})
    script = 'mount --bind -o ro "$0" "$0" && "$@" 2>&1'
    command = [*own_mounts, "sh", "-c", script, downloader.cache, downloader.driver, MODEL]
    output = output_of(*command, env=downloader.environment)
    assert "Read-only file system" in output
    assert output.endswith(str(folder))


def test_two_downloads_whose_locks_do_not_exclude(hub, downloader):
    gate = threading.Event()
    hub.faults[WEIGHTS] = [Fault(cut_after=1000, gate=gate)]
    slow = downloader.start()
    assert hub.stalled.wait(60)
    shutil.rmtree(downloader.cache / ".locks")  # so the next one's lock is another file
    folder = downloader.folder()
    gate.set()
    assert downloader.finish(slow, status=0) == str(folder)
    assert contents(folder) == NEEDED
    assert not list(downloader.cache.rglob("*.incomplete"))


def test_a_blob_of_the_wrong_size_is_not_linked_again(hub, downloader):
    (downloader.folder() / WEIGHTS).write_bytes(2 * FILES[WEIGHTS])
    hub.publish(FILES)
    assert contents(downloader.folder()) == NEEDED


def test_a_group_can_share_the_locks(downloader):
    downloader.finish(downloader.start(umask=0o022), status=0)
    assert {lock.stat().st_mode & 0o777 for lock in downloader.cache.rglob("*.lock")} == {0o664}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({WEIGHTS: b""}, "no config.json"),
        (SMALL_FILES | {"model.gguf": b""}, "neither model.safetensors nor"),
        (SMALL_FILES | {INDEX: b"{}"}, "lists no tensors"),
        (SMALL_FILES | {INDEX: sharded("gone.safetensors")[INDEX]}, "lacks the shard gone"),
        (sharded("../../../../escaped.safetensors"), "not a file inside the model's folder"),
    ],
)
def test_unusable_models(hub, downloader, files, message):
    hub.publish(files)
    assert message in downloader.error()
    assert not any(request.server == "storage" for request in hub.requests)


def test_commits_and_checksums_cannot_leave_the_cache(hub, downloader):
    hub.faults[LISTING] = [Fault(body=b'{"sha": "../../escaped", "siblings": []}')]
    assert "not a commit" in downloader.error()
    hub.head_headers["X-Linked-Etag"] = "../../escaped"
    assert "no checksum for model.safetensors" in downloader.error()
    assert not list(downloader.home.rglob("escaped*"))


def test_progress_bar_on_a_terminal(downloader):
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "wb") as stderr:
        downloader.finish(downloader.start(stderr=stderr), status=0)
        assert b"\r[####################] 100% of 300.0 kB" in shown.read(4096)
