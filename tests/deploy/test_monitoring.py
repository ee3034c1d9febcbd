"""The metrics of a real server, as Prometheus and promtool see them."""

import json
import math
import re
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from bench.paths import REPOSITORY
from bench.server import Server, serve
from tests.deploy.plain_http import complete, fetch, scrape
from tests.support.programs import output_of, running, tool

MONITORING = REPOSITORY / "docker/monitoring"
# Its quotes, backslash and line break must survive as a label's value.
MODEL_NAME = 'a "tiny"\\\nmodel'
PROMPT = "A prompt that fills several pages of the prefix cache. " * 4

Query = Callable[[str], list[dict]]


@pytest.fixture(scope="module")
def server(build_dir: Path, model_flags: list) -> Iterator[Server]:
    with serve(build_dir, [*model_flags, "--served-model-name", MODEL_NAME]) as started:
        yield started


@pytest.fixture(scope="module")
def query(server: Server, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Query]:
    """Asks a Prometheus that has Compose's config, but scrapes `server`, and more often."""
    folder = tmp_path_factory.mktemp("prometheus")
    config = yaml.safe_load((MONITORING / "prometheus.yaml").read_text())
    config["global"]["scrape_interval"] = "200ms"
    config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [server.http_address]}]
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    flags = ("--config.file=config.yaml", "--storage.tsdb.path=data")
    with running(tool("prometheus"), *flags, "--web.listen-address=127.0.0.1:0", cwd=folder) as log:
        server.wait_for(lambda: "ready to receive web requests" in log())
        address = server.wait_for(lambda: re.search(r'"Listening on" address=(\S+)', log()))[1]

        def ask(expression: str) -> list[dict]:
            with fetch(address, "/api/v1/query?" + urlencode({"query": expression})) as response:
                return json.load(response)["data"]["result"]

        server.wait_for(lambda: ask("outrider:ready"))
        yield ask


def total(text: str, name: str) -> float:
    return sum(map(float, re.findall(rf"^outrider:{name}{{.*}} (\S+)$", text, re.MULTILINE)))


def families_of(text: str) -> dict[str, str]:
    return dict(re.findall(r"^# TYPE outrider:(\w+) (\w+)$", text, re.MULTILINE))


def test_promtool_objects_only_to_the_colon_of_vllms_names(server: Server):
    complete(server.http_address, model=MODEL_NAME)
    text = scrape(server.http_address)
    check = (tool("promtool"), "check", "metrics")
    remarks = subprocess.run(check, input=text, capture_output=True, text=True).stderr
    assert sorted(remarks.splitlines()) == sorted(
        f"outrider:{name} metric names should not contain ':'" for name in families_of(text)
    )
    output_of(*check, input=text.replace("outrider:", "outrider_"))


def test_the_manual_lists_every_metric_with_its_type(server: Server):
    manual = (REPOSITORY / "docs/monitoring.md").read_text()
    listed = re.findall(r"^\| `(\w+)`[ †]*\| (gauge|counter|histogram) \|", manual, re.MULTILINE)
    assert dict(listed) == families_of(scrape(server.http_address))


def test_counters_equal_the_usage_of_both_protocols(server: Server):
    before = scrape(server.http_address)
    grpc = server.client.generate(prompt=PROMPT, stopping={"max_tokens": 40, "ignore_eos": True})
    middle = scrape(server.http_address)
    http = complete(server.http_address, model=MODEL_NAME, prompt=PROMPT)["usage"]
    after = scrape(server.http_address)

    assert grpc.usage.accepted_tokens > 0
    for name, count in {
        "prompt_tokens_total": grpc.usage.prompt_tokens,
        "generation_tokens_total": 40,
        "spec_decode_num_draft_tokens_total": grpc.usage.draft_tokens,
        "spec_decode_num_accepted_tokens_total": grpc.usage.accepted_tokens,
        "spec_decode_num_accepted_tokens_per_pos_total": grpc.usage.accepted_tokens,
        "inter_token_latency_seconds_count": grpc.usage.steps - 1,
        "request_success_total": 1,
    }.items():
        assert total(middle, name) - total(before, name) == count, name
    for name, count in {
        "prompt_tokens_total": http["prompt_tokens"],
        "generation_tokens_total": http["completion_tokens"],
        "prefix_cache_hits_total": http["prompt_tokens_details"]["cached_tokens"],
        "request_success_total": 1,
    }.items():
        assert total(after, name) - total(middle, name) == count > 0, name


def test_every_dashboard_query_returns_numbers(server: Server, query: Query):
    # A new start makes this a prefill step, and its repetition a hit in the prefix cache.
    for _ in range(2):
        complete(server.http_address, model=MODEL_NAME, prompt="New. " + PROMPT, max_tokens=32)
    served = total(scrape(server.http_address), "request_success_total")
    server.wait_for(lambda: query(f"sum(outrider:request_success_total) == {served}"))

    dashboard = json.loads((MONITORING / "grafana/dashboard.json").read_text())
    expressions = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert expressions
    for expression in expressions:
        series = query(expression.replace("$__rate_interval", "5m").replace("$instance", ".+"))
        values = [float(one["value"][1]) for one in series]
        assert values, expression
        assert all(map(math.isfinite, values)), expression


def test_the_models_name_reaches_prometheus_unchanged(query: Query):
    (series,) = query("outrider:num_requests_running")
    assert series["metric"]["model_name"] == MODEL_NAME


def test_alerts_watch_series_that_exist(query: Query):
    alerts = (MONITORING / "alerts.yaml").read_text()
    selectors = re.findall(r"outrider:\w+(?:{.*?})?|up{.*?}", alerts)
    assert selectors
    assert [selector for selector in selectors if not query(selector)] == []


def test_each_alert_fires_for_its_fault_alone():
    output_of(tool("promtool"), "test", "rules", Path(__file__).with_name("alerts_test.yaml"))
