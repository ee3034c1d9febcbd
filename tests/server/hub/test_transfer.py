"""Broken transfers, refusals, tokens and certificates."""

import resource
import signal
import ssl
import subprocess
import time

import pytest

from tests.server.hub.downloader import FILES, NEEDED, WEIGHTS, contents
from tests.server.hub.mock_hub import LISTING, MODEL, Fault, MockHub

TOKEN = "made-up-test-token"


def test_resumes_for_as_long_as_it_advances(hub, downloader):
    hub.faults[WEIGHTS] = [Fault(cut_after=1000)] * 6
    assert contents(downloader.folder()) == NEEDED
    assert hub.downloads(WEIGHTS) == [None] + [f"bytes={1000 * i}-" for i in range(1, 7)]
    assert "signed-secret" not in downloader.log


def test_starts_again_if_the_server_cannot_resume(hub, downloader):
    hub.faults[WEIGHTS] = [Fault(cut_after=1000), Fault(ignore_range=True)]
    assert contents(downloader.folder()) == NEEDED
    assert len(hub.downloads(WEIGHTS)) == 2


def test_retries_a_busy_hub_and_a_stalled_transfer(hub, downloader):
    downloader.environment["HF_HUB_DOWNLOAD_TIMEOUT"] = "1"
    hub.faults[LISTING] = [Fault(status=429)]
    hub.faults[WEIGHTS] = [Fault(cut_after=1000, stall=True)]
    assert contents(downloader.folder()) == NEEDED
    assert "sent nothing for 1 s" in downloader.log


def test_gives_up_and_a_later_run_resumes(hub, downloader):
    hub.faults[WEIGHTS] = [Fault(cut_after=1000)] + [Fault(status=502)] * 4
    assert "(HTTP 502); gave up after 5 tries" in downloader.error()
    downloader.assert_no_weights_entry()
    hub.requests.clear()
    assert contents(downloader.folder()) == NEEDED
    assert hub.downloads(WEIGHTS) == ["bytes=1000-"]
    assert not downloader.partial.exists()


def test_a_killed_download_is_resumed(hub, downloader):
    hub.faults[WEIGHTS] = [Fault(cut_after=1000, stall=True)]
    process = downloader.start()
    assert hub.stalled.wait(60)
    while [file.stat().st_size for file in downloader.cache.rglob("*.incomplete")] != [1000]:
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    downloader.finish(process, status=-signal.SIGKILL)
    assert contents(downloader.folder()) == NEEDED
    assert hub.downloads(WEIGHTS) == [None, "bytes=1000-"]
    assert not list(downloader.cache.rglob("*.incomplete"))


@pytest.mark.parametrize("headers", [{"RateLimit": '"api"; r=0; t=1'}, {"Retry-After": "1"}])
def test_waits_as_long_as_the_hub_asks(hub, downloader, headers):
    hub.faults[LISTING] = [Fault(status=429, headers=headers)]
    start_s = time.monotonic()
    assert contents(downloader.folder()) == NEEDED
    assert time.monotonic() - start_s >= 2
    assert "trying again in 2" in downloader.log


def test_does_not_wait_for_hours(hub, downloader):
    hub.faults[LISTING] = [Fault(status=429, headers={"Retry-After": "7200"})]
    assert "asks us to wait 7201 s" in downloader.error()


def test_a_public_model_comes_in_spite_of_an_expired_token(hub, downloader):
    hub.refused_token = downloader.environment["HF_TOKEN"] = TOKEN
    assert contents(downloader.folder()) == NEEDED
    assert downloader.log.count("the hub refuses the token") == 1
    assert "check that your token is valid" in downloader.error("owner/private")


def test_interruption(hub, downloader):
    hub.faults[WEIGHTS] = [Fault(cut_after=1000, stall=True)]
    process = downloader.start()
    assert hub.stalled.wait(60)
    process.send_signal(signal.SIGINT)
    downloader.finish(process, status=1)
    assert "interrupted" in downloader.log
    assert "trying again" not in downloader.log
    downloader.assert_no_weights_entry()


@pytest.mark.parametrize("left_over", [b"wrong", FILES[WEIGHTS], FILES[WEIGHTS] + b"!"], ids=len)
def test_any_partial_file_ends_well(downloader, left_over):
    downloader.partial.parent.mkdir(parents=True)
    downloader.partial.write_bytes(left_over)
    assert contents(downloader.folder()) == NEEDED


@pytest.mark.parametrize("file", ["config.json", WEIGHTS])
@pytest.mark.parametrize(("extra", "message"), [(0, "wrong checksum"), (1, "longer than")])
def test_wrong_bytes_are_not_kept(hub, downloader, file, extra, message):
    hub.faults[file] = [Fault(body=bytes(len(FILES[file]) + extra))] * 2
    error = downloader.error()
    assert file in error
    assert message in error
    assert not list(downloader.cache.rglob(file))
    assert not list(downloader.cache.rglob("*.incomplete"))


def test_a_file_larger_than_the_disk_is_not_started(hub, downloader):
    hub.head_headers["X-Linked-Size"] = str(10**18)
    assert "model.safetensors needs 1000000000.00 GB" in downloader.error()
    assert not hub.downloads(WEIGHTS)


def test_a_write_that_fails_leaves_nothing(downloader):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    # Python ignores SIGXFSZ. A child that does too sees the write fail, as on a full disk.
    error = downloader.error(preexec_fn=limit_file_size, restore_signals=False)
    assert "cannot write model.safetensors" in error
    downloader.assert_no_weights_entry()
    assert not downloader.partial.exists()


def test_a_cache_that_cannot_be_written(downloader):
    (downloader.home / ".cache").write_text("a file")
    assert "Not a directory" in downloader.error()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (Fault(status=401, error_code="GatedRepo"), "gated (HTTP 401): accept its terms"),
        (Fault(status=403, error_code="GatedRepo"), "gated (HTTP 403)"),
        (Fault(status=403), "denies access (HTTP 403)"),
        (Fault(status=404, error_code="EntryNotFound"), "has no config.json"),
        (Fault(status=404), "no such model"),
        (Fault(status=451), "refuses the request for config.json (HTTP 451)"),
    ],
)
def test_refusals_are_explained_and_not_retried(hub, downloader, fault, message):
    hub.faults["config.json"] = [fault]
    assert message in downloader.error()


def test_unknown_names(downloader):
    error = downloader.error("owner/typo")
    assert all(part in error for part in ["owner/typo", "no such model", "set HF_TOKEN"])
    assert 'no revision "v9"' in downloader.error(MODEL, "v9")


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(hub, downloader, source):
    downloader.cache.parent.mkdir(parents=True)
    (downloader.cache.parent / "token").write_text(f"{TOKEN}\n" if source == "file" else "other")
    if source == "variable":
        downloader.environment["HF_TOKEN"] = TOKEN
    downloader.folder("owner/old-name")
    seen = {(request.server, request.authorization) for request in hub.requests}
    assert seen == {("hub", f"Bearer {TOKEN}"), ("storage", None)}
    assert TOKEN not in downloader.log
    assert "check that your token" in downloader.error("owner/private")
    assert TOKEN not in downloader.log


@pytest.mark.parametrize(
    ("name", "value"),
    [("HF_TOKEN", f"{TOKEN}\nmore"), ("HF_ENDPOINT", "no scheme"), ("HF_HUB_ETAG_TIMEOUT", "soon")],
)
def test_bad_settings_are_named(hub, downloader, name, value):
    downloader.environment[name] = value
    assert name in downloader.error()
    assert TOKEN not in downloader.log
    assert not hub.requests


def test_certificate_variables(downloader, tmp_path, request):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(
        [*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    secure_hub = MockHub(tls)
    request.addfinalizer(secure_hub.close)
    secure_hub.publish(FILES)
    plain = downloader.environment | {"HF_ENDPOINT": secure_hub.url}

    downloader.environment = plain
    assert "CURL_CA_BUNDLE" in downloader.error()
    for name in ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"]:
        downloader.environment = plain | {name: str(certificate), "HF_HOME": str(tmp_path / name)}
        assert contents(downloader.folder()) == NEEDED
