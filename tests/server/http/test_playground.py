"""The playground, in a real browser."""

import json
import shutil

import pytest

from bench.server import serve
from bench.tiny_models import TOKENIZER_SIZE
from tests.server.harness import update_json, wait_for_load
from tests.server.http.browser import Playground, chromium

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def test_comparing_speculation_on_and_off(browser, chat_server, model):
    page = Playground(browser, chat_server.http_url)
    assert page.wait_for_text("#model", other_than="connecting…") == model
    page.fill(prompt=MARKUP, temperature=1, seed=3, max_tokens=60)
    assert page.run("compare").startswith("The texts are identical, with seed 3.")

    expected = chat_server.client.generate(
        chat={"messages": [{"role": "user", "content": MARKUP}]},
        sampling={"temperature": 1, "seed": 3},
        stopping={"max_tokens": 60},
    )
    usage = expected.usage
    assert page.texts(".reply") == [expected.text] * 2
    assert len(page.texts(".pane:first-child .draft")) == usage.accepted_tokens
    assert len(page.texts(".pane:last-child .target")) == usage.completion_tokens
    lengths = [float(text) for text in page.texts(".accepted-length")]
    assert lengths == pytest.approx([usage.completion_tokens / usage.steps, 1], abs=0.006)
    assert (
        len({page.colour_of(f".reply .{kind}") for kind in ("draft", "correction", "target")}) == 3
    )
    assert page.texts("img, b") == []
    assert browser.get_log("browser") == []  # where a breach of the page's policy would show


def test_the_ratio_rule_may_differ_and_a_key_is_asked_for(browser, build_dir, chat_flags):
    flags = [*chat_flags, "--api-key", "sesame", "--speculative-config.verification", "ratio"]
    with serve(build_dir, flags, api_key="sesame") as server:
        page = Playground(browser, server.http_url)
        assert "API key is missing or wrong" in page.run("generate")
        page.fill(api_key="sesame", mode="raw", temperature=1, seed=3, max_tokens=60)
        assert page.run("compare").startswith("The texts differ")


def test_markup_in_a_reply_stays_text_and_stop_cancels(
    browser, build_dir, target, device, tmp_path
):
    """This model's tokens are pieces of markup, and none ends a reply."""
    folder = shutil.copytree(target, tmp_path / "model")
    tags = {f"<img/src={i}/onerror=document.title=1><b>": i for i in range(1, TOKENIZER_SIZE)}
    file = folder / "tokenizer.json"
    bpe = json.loads(file.read_text())["model"] | {"vocab": {"a": 0} | tags, "merges": []}
    update_json(file, model=bpe, added_tokens=[])
    update_json(folder / "config.json", eos_token_id=None)
    for name in ("generation_config.json", "tokenizer_config.json"):
        (folder / name).unlink()

    with serve(build_dir, ["--model", folder, "--device", device]) as server:
        page = Playground(browser, server.http_url)
        page.wait_for_text("#model", other_than="connecting…")
        page.fill(prompt="a", temperature=1, max_tokens=100_000)
        page.click("generate")
        assert "<img" in page.wait_for_text(".reply")
        assert page.run("stop") == "Stopped."
        wait_for_load(server, running=0)
        assert page.texts("img, b") == []
        assert browser.title == "Outrider playground"


def test_the_page_allows_nothing_from_outside(http):
    policy = http.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    sources = {word for directive in policy.split(";") for word in directive.split()[1:]}
    assert sources == {"'none'", "'self'", "data:", "'script'"}
