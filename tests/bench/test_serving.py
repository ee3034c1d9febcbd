"""bench/run and the serving benchmarks, at a tiny shape."""

import dataclasses
import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import torch
from transformers import AutoModelForCausalLM

from bench import suite
from bench.paths import REPOSITORY
from bench.results import Results
from bench.serving import figures, peers, plot, promise, throughput
from bench.serving.rig import open_rig
from bench.serving.weights import Construction
from bench.tiny_models import write_draft, write_model
from tests.support.programs import output_of

SHAPE = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "vocab_size": 1024,
    "hidden_size": 256,
    "intermediate_size": 64,
    "num_hidden_layers": 7,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "max_position_embeddings": 512,
}
LOADS = {1: 256, 4: 96}


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture(scope="module")
def rig(build_dir, device, tmp_path_factory):
    shape = tmp_path_factory.mktemp("shape")
    (shape / "config.json").write_text(json.dumps(SHAPE))
    with open_rig(build_dir, shape, device, tmp_path_factory.mktemp("scratch")) as opened:
        opened.write_checkpoints()
        yield opened


def test_transformers_follows_the_targets_cycle(rig):
    cycle = Construction(rig.shape, torch.device(rig.device)).cycle.cpu()
    model = AutoModelForCausalLM.from_pretrained(rig.checkpoints / "target")
    tokens = torch.randperm(SHAPE["vocab_size"], generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        predicted = model(tokens.view(8, -1)).logits.argmax(-1).flatten()
    successor = predicted[tokens.argsort()]
    assert torch.equal(successor[cycle], cycle.roll(-1))
    assert torch.isin(successor, cycle).all()


def test_the_heads_are_accepted_as_constructed(rig, monkeypatch):
    monkeypatch.setattr(promise, "REQUESTS", 8)
    results = Results()
    figures.measure(rig, dataclasses.replace(figures.full_plan(LOADS), footprint=False), results)
    assert results.failures == []
    found = results.figures
    assert found["promise_same_replies"] == 8
    assert 2.8 <= found["spec_b1_accepted_length"] <= 3.2
    assert found["fixed1_b4_accepted_length"] == pytest.approx(1.75, abs=0.1)
    assert found["useless_b1_accepted_length"] < 1.05
    rates = [found[f"{case}_b1_tokens_per_second"] for case in ("fixed4", "plain")]
    assert found["spec_b1_speedup"] == rates[0] / rates[1]
    assert {"adaptive_worst_over_plain", "adaptive_worst_over_best_fixed"} <= found.keys()


def test_overhead_is_what_weights_and_pool_leave(rig, tmp_path, monkeypatch):
    # Two GPUs, of which one gains 100 GiB between the first call and the second.
    write_script(
        tmp_path / "nvidia-smi", 'echo 7; [ -f "$0.used" ] && echo 102405 || echo 5; : >"$0.used"'
    )
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(figures.footprint, "TRAFFIC", ["--max-tokens", 2, "--prompt-tokens", 2])
    results = Results()
    figures.measure(rig, figures.plans_by_figure(throughput.LOADS)["overhead_gib"], results)
    assert results.failures == []
    found = results.figures
    assert found["startup_seconds"] > 0
    assert found["overhead_gib"] + found["weights_gib"] + found["kv_pool_gib"] == pytest.approx(100)


def test_the_peer_is_timed_beside_outrider(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "REPLY_TOKENS", 40)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    write_draft(tmp_path / "draft", write_model(tmp_path / "target"))
    (tmp_path / "held_out.json").write_text(json.dumps(["The rider went\nahead"]))
    results = Results()
    peers.measure(rig, tmp_path, tmp_path / "held_out.json", results)
    peers.compare(rig, results)
    assert results.failures == []
    for name in ("transformers_plain", "transformers_assisted", "plain", "speculative"):
        assert results.figures[f"pair_{name}_tokens_per_second"] > 0
    assert results.figures["plain_b1_over_transformers"] > 0


def test_the_worst_case_is_against_each_concurrencys_best_length():
    rates = {"plain": (100, 900), "fixed2": (250, 800), "adaptive": (245, 810)}
    results = Results()
    for case in throughput.CASES:
        for concurrency, rate in zip(LOADS, rates.get(case, (1, 1)), strict=True):
            results.add({f"{case}_b{concurrency}_tokens_per_second": rate})
    assert throughput.DERIVATIONS["adaptive_worst_over_best_fixed"](results, LOADS) == {
        "adaptive_b1_over_best_fixed": 0.98,
        "adaptive_b4_over_best_fixed": 0.9,
        "adaptive_worst_over_best_fixed": 0.9,
    }


def test_each_figure_finds_its_part():
    assert suite.part_of("verify8_over_plain") == suite.part_of("plain_b1_over_cublas") == "step"
    assert suite.part_of("verify_topp_b64_speedup") == "sampling"
    assert suite.part_of("served_over_engine") == suite.part_of("spec_b1_speedup") == "serving"


def test_a_failed_part_loses_no_other_figure(tmp_path):
    write_script(tmp_path / "prebuilt/bench/step_bench", "echo no GPU >&2; exit 1")
    write_script(tmp_path / "prebuilt/bench/sampling_bench", """echo '{"gpu": "G", "x": 2}'""")
    result = subprocess.run(
        [REPOSITORY / "bench/run", "--json", "out.json", "--parts", "step,sampling"],
        cwd=tmp_path,
        env=os.environ | {"OUTRIDER_BUILD_DIR": "prebuilt", "OUTRIDER_COMMIT": "abc"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 1
    assert "no GPU" in result.stderr
    expected = {"commit": "abc", "gpu": "G", "x": 2, "failed": "step"}
    assert json.loads((tmp_path / "out.json").read_text()) == json.loads(result.stdout) == expected


@pytest.mark.parametrize("flag", ["--help", "-h"])
def test_help_needs_no_package_and_no_build(flag, tmp_path):
    write_script(tmp_path / "bin/python3", f'exec "{sys.executable}" -S "$@"')  # no site-packages
    for name in ("apt-get", "sudo", "cmake"):
        write_script(tmp_path / "bin" / name, "exit 1")
    bare = {
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "OUTRIDER_BUILD_DIR": str(tmp_path / "build"),
    }
    assert "--parts" in output_of(REPOSITORY / "bench/run", flag, env=bare)
    assert [path.name for path in tmp_path.iterdir()] == ["bin"]


def test_the_plot_has_a_line_for_each_case():
    found = {f"{case}_b{n}_speedup": 2 - n / 200 for case in plot.SERIES for n in throughput.LOADS}
    svg = ElementTree.fromstring(plot.draw(found | {"gpu": "A <GPU>"}))
    lines = svg.findall("{*}polyline")
    assert len(lines) == len(plot.SERIES)
    heights = [float(point.split(",")[1]) for point in lines[0].get("points").split()]
    assert plot.TOP <= heights[0] < heights[-1] <= plot.BOTTOM
