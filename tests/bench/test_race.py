"""The race, at a tiny shape."""

import json
import sys
from xml.etree import ElementTree

import pytest
from tokenizers import pre_tokenizers
from transformers import AutoTokenizer

from bench.paths import REPOSITORY
from bench.race import plot, race, servers, traffic
from bench.race.plan import ENTRANTS, LOADS, Load
from bench.results import Results
from bench.serving.rig import open_rig
from bench.serving.tokenizer import write_tokenizer
from tests.bench.test_serving import SHAPE, write_script
from tests.support.programs import output_of


@pytest.fixture(scope="module")
def rig(build_dir, device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("race")
    (folder / "config.json").write_text(json.dumps(SHAPE))
    with open_rig(build_dir, folder, device, folder, folder / "kept") as opened:
        opened.write_checkpoints()
        yield opened


def test_a_server_that_fails_costs_no_other_its_figures(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(race, "WARM_UP", [Load(1, 1, 8, 2)])
    monkeypatch.setattr(race, "LOADS", {"chat": Load(2, 3, 16, 48), "prefill": Load(1, 2, 32, 1)})
    write_script(tmp_path / "vllm", "exit 1")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert race.available_servers() == list(ENTRANTS)
    results = Results(tmp_path / "race.json")
    names = ["vllm", "outrider", "outrider_eagle3"]
    race.measure(rig, results, names, ["chat", "prefill"], ["--cpu-threads", "1"])
    found = json.loads((tmp_path / "race.json").read_text())
    assert found["failed"] == "vllm"
    assert found["outrider"].keys() == {"startup_seconds", "chat", "prefill"}
    assert found["outrider"]["prefill"].keys() == {"first_token_ms"}
    assert found["outrider"]["chat"]["tokens_per_second"] > 0
    assert found["outrider_eagle3"]["accepted_length"] > 1


def test_a_hybrid_shape_races_without_a_head(rig, tmp_path, monkeypatch):
    config = json.loads((REPOSITORY / "bench/shapes/qwen3.5-27b-fp8/config.json").read_text())
    config["text_config"] |= {"vocab_size": 1024, "hidden_size": 128, "intermediate_size": 128}
    config["text_config"] |= {"num_hidden_layers": 4, "max_position_embeddings": 256}
    config["text_config"] |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(race, "WARM_UP", [])
    monkeypatch.setattr(race, "LOADS", {"chat": Load(2, 2, 16, 8)})
    results = Results(tmp_path / "race.json")
    with open_rig(rig.build_dir, tmp_path, rig.device, tmp_path) as hybrid:
        race.measure(hybrid, results, ["outrider"], ["chat"], ["--cpu-threads", "1"])
    assert json.loads((tmp_path / "race.json").read_text())["outrider"]["chat"]["token_ms"] >= 0
    assert not results.failures


def test_the_constructed_dflash_head_has_its_accepted_length(rig, tmp_path, monkeypatch):
    wide = {"hidden_size": 1024, "num_attention_heads": 8, "num_hidden_layers": 8}
    (tmp_path / "config.json").write_text(json.dumps(SHAPE | wide))
    loads = {"greedy": Load(1, 1, 16, 384), "sampled": Load(1, 1, 16, 384, is_sampled=True)}
    monkeypatch.setattr(race, "WARM_UP", [])
    monkeypatch.setattr(race, "LOADS", loads)
    results, name = Results(), "outrider_fp8_constructed_dflash"
    flags = ["--cpu-threads", "1", "--max-num-seqs", "2", "--speculative-config.adaptive=false"]
    with open_rig(rig.build_dir, tmp_path, rig.device, tmp_path) as wider:
        race.measure(wider, results, [name], list(loads), flags)
    assert not results.failures
    for load in loads:
        assert 5 <= results.figures[name][load]["accepted_length"] <= 5.5


def test_a_sampled_load_has_prompts_of_its_own():
    greedy, sampled = (
        [
            json.loads(request.partition(b"\r\n\r\n")[2])
            for request in traffic.make_requests(load, 999)
        ]
        for load in (LOADS["one"], LOADS["one_sampled"])
    )
    assert greedy[0]["temperature"] == 0
    assert [sampled[0][key] for key in ("temperature", "top_k", "top_p")] == [0.7, 20, 0.95]
    assert len({tuple(body["prompt"][:16]) for body in greedy + sampled}) == 6


def test_the_plot_shows_a_loss_on_the_other_side():
    def figures(rate: float, wait_ms: float) -> dict:
        return {"one": {"tokens_per_second": rate}, "prefill2k": {"first_token_ms": wait_ms}}

    found = {"outrider_eagle3": figures(300, 50), "vllm_eagle3": figures(200, 40)}
    ratios = plot.speed_ratios(found | {"outrider": figures(1, 1)})
    assert ratios == {"one": {"_eagle3": 1.5}, "prefill2k": {"_eagle3": pytest.approx(0.8)}}
    _, *bars = ElementTree.fromstring(plot.draw(ratios, "A <GPU>")).findall("{*}rect")
    (win_x, win), (loss_x, loss) = ([float(bar.get(k)) for k in ("x", "width")] for bar in bars)
    assert (loss_x + loss, win / loss) == pytest.approx((win_x, 0.5 / 0.2), rel=0.01)


def test_both_programs_are_asked_for_the_same(rig):
    for name in ("outrider_fp8_eagle3", "vllm_fp8_eagle3"):
        line = " ".join(servers.launch_line(ENTRANTS[name], rig, 1))
        assert "--max-num-seqs 256 --max-model-len 512" in line
        assert '"num_speculative_tokens": 4' in line
        assert line.endswith("--quantization fp8")


def test_checkpoints_are_reused_only_for_their_own_shape(rig, tmp_path):
    written = rig.checkpoints.stat().st_ino
    rig.write_checkpoints()
    assert rig.checkpoints.stat().st_ino == written
    (tmp_path / "config.json").write_text(json.dumps(SHAPE | {"intermediate_size": 128}))
    with (
        open_rig(rig.build_dir, tmp_path, rig.device, tmp_path, rig.checkpoints) as other,
        pytest.raises(RuntimeError, match="another shape"),
    ):
        other.write_checkpoints()


def test_the_figures_of_known_arrivals():
    def exchange(*times_s):
        made = traffic.Exchange(b"")
        made.sent_s = 0
        made.arrivals = [(0.01, b"HTTP/1.1 200 OK\r\n\r\n")]
        made.arrivals += [(time_s, b'data: {"completion_tokens": 3}') for time_s in times_s]
        return made

    exchanges = [exchange(0.1, 0.2, 0.3), exchange(0.3, 0.4, 0.9)]
    assert traffic.summarize(Load(2, 2, 8, 3), exchanges, 2) == {
        "first_token_ms": 200,
        "tokens_per_second": 3,
        "token_ms": 200,
        "gap_p99_ms": 500,
    }
    with pytest.raises(RuntimeError, match="lacks its 4 tokens"):
        traffic.summarize(Load(2, 2, 8, 4), exchanges, 2)


def test_transformers_reads_the_tokenizer(tmp_path):
    write_tokenizer(tmp_path, 1024)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert len(tokenizer) == 1024
    bytes_in_order = tokenizer.convert_ids_to_tokens(list(range(1, 257)))
    assert bytes_in_order == sorted(pre_tokenizers.ByteLevel.alphabet())
    assert tokenizer.tokenize("ab cd") == ["ab", "Ġ", "cd"]


def test_the_race_needs_no_other_package_than_pytorch():
    barred = "dict.fromkeys(['grpc', 'google', 'tokenizers', 'transformers'])"
    program = f"import sys; sys.modules |= {barred}; import bench.suite, bench.serving.checkpoints"
    output_of(sys.executable, "-c", program, cwd=REPOSITORY)
