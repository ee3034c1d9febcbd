"""The request log, the times that it shares with the metrics, and vLLM's prefix."""

import re
import time
from urllib.error import HTTPError

import pytest

from bench.server import serve
from tests.deploy.plain_http import complete, fetch, scrape
from tests.server.harness import failure_of, run_outrider, start_endless, wait_for_load

# What the dashboards in vLLM 0.35's examples/observability ask for, after "vllm:".
DASHBOARD_HISTOGRAMS = (
    *("e2e_request_latency_seconds", "inter_token_latency_seconds", "iteration_tokens_total"),
    *("request_decode_time_seconds", "request_prefill_time_seconds", "request_queue_time_seconds"),
    *("request_generation_tokens", "request_max_num_generation_tokens", "request_prompt_tokens"),
    *("request_time_per_output_token_seconds", "time_to_first_token_seconds"),
)
DASHBOARD_COUNTERS = ("generation_tokens_total", "prompt_tokens_total", "request_success_total")
DASHBOARD_GAUGES = ("kv_cache_usage_perc", "num_requests_running", "num_requests_waiting")


@pytest.fixture(scope="module")
def server(build_dir, model_flags):
    flags = ["--metrics-prefix", "vllm", "--enable-log-requests", "--max-num-seqs", 1]
    with serve(build_dir, [*model_flags, *flags]) as started:
        yield started


def total(server, series):
    values = re.findall(rf"(?m)^vllm:{series}(?:{{.*}})? (\S+)$", scrape(server.http_address))
    assert values, series
    return sum(map(float, values))


def logged(server, request_id):
    line = server.wait_for_log(rf"request (id={re.escape(request_id)} .*)\n")[1]
    return dict(field.split("=", 1) for field in line.split())


def test_every_series_of_vllms_dashboards_is_there(server):
    complete(server.http_address)
    for name in (*DASHBOARD_COUNTERS, *(f"{name}_sum" for name in DASHBOARD_HISTOGRAMS)):
        assert total(server, name) > 0 or "queue" in name, name
    assert all(total(server, name) >= 0 for name in DASHBOARD_GAUGES)
    assert "outrider:" not in scrape(server.http_address)


def test_waiting_counts_as_queue_time(server):
    first = start_endless(server.client, request_id="first")
    second = server.client.stream(request_id="second", prompt="a", stopping={"max_tokens": 2})
    wait_for_load(server, running=1, waiting=1)
    time.sleep(0.2)
    first.cancel()
    list(second)
    line = logged(server, "second")
    assert (
        200 <= float(line["queue_ms"]) <= float(line["first_token_ms"]) <= float(line["total_ms"])
    )
    assert total(server, "request_queue_time_seconds_sum") >= 0.2
    assert logged(server, "first")["end"] == "abort"


def test_a_line_has_the_usage_and_none_of_the_text(server):
    request = {"prompt": "Confidential. " * 9, "stopping": {"max_tokens": 20, "ignore_eos": True}}
    server.client.generate(**request)
    usage = server.client.generate(request_id="a\nb end=stop", **request).usage
    line = logged(server, "a?b?end=stop")
    assert line["end"] == "length"
    for kind in ("prompt", "cached", "completion", "draft", "accepted"):
        assert int(line[f"{kind}_tokens"]) == getattr(usage, f"{kind}_tokens")
    assert usage.cached_tokens > 0
    failure_of(lambda: server.client.generate(request_id="bad", sampling={"top_p": 7}, **request))
    assert logged(server, "bad") == {"id": "bad", "end": "refused", "reason": "invalid"}
    assert "Confidential" not in server.log()


def test_responses_are_counted_by_status(server):
    with pytest.raises(HTTPError, match="404"):
        fetch(server.http_address, "/nowhere")
    assert total(server, 'http_responses_total{status="404"}') == 1


def test_without_the_key_only_some_refusals_are_logged(build_dir, model_flags):
    with serve(build_dir, model_flags) as server:
        complete(server.http_address)
        start_s = time.monotonic()
        for _ in range(30):
            failure_of(lambda: server.client.generate(prompt="a", sampling={"top_p": 7}))
        seconds = time.monotonic() - start_s
        assert 1 <= server.log().count("end=refused") == server.log().count(" end=") <= seconds + 2


def test_a_prefix_that_prometheus_would_refuse(build_dir):
    result = run_outrider(build_dir, "check", "--config-only", "m", "--metrics-prefix", "my-llm")
    assert "metrics_prefix must be letters, digits and _" in result.stderr
