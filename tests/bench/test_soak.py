"""A short soak, and controls that show that its checks can fail."""

import pytest

from bench.results import Results
from bench.soak import crowd, memory, mixed
from bench.soak.failure import SoakFailure
from bench.soak.rig import Rig
from bench.soak.transcript import Choice, Transcript


@pytest.fixture(scope="module")
def rig(build_dir, device, tmp_path_factory):
    rig = Rig(build_dir=build_dir, models=tmp_path_factory.mktemp("soak"), device=device)
    rig.write_models()
    return rig


def test_mixed_traffic_gets_what_each_request_gets_alone(rig):
    results = Results()
    mixed.run(rig, requests=200, seed=1, results=results)
    assert results.number("clients that cancelled") == 40
    assert results.number("accepted_drafts") < results.number("verified_drafts")


@pytest.mark.parametrize("kind", ["is_hybrid", "has_window"])
def test_mixed_traffic_with_recurrent_or_sliding_layers(kind, build_dir, device, tmp_path):
    rig = Rig(build_dir=build_dir, models=tmp_path, device=device, **{kind: True})
    rig.write_models()
    results = Results()
    mixed.run(rig, requests=200, seed=1, results=results)
    assert results.number("prefix_hit_tokens") > 0


def test_stalls_that_would_outlast_the_servers_patience_end_early_and_are_counted(rig, monkeypatch):
    monkeypatch.setattr(mixed, "LONGEST_STALL_S", 0)
    results = Results()
    mixed.run(rig, requests=200, seed=1, results=results)
    assert results.number("stalls ended early") == 4


def test_one_wrong_token_fails_the_soak(rig, monkeypatch):
    ask_alone = mixed.ask_alone

    def ask_and_spoil(*arguments):
        references = ask_alone(*arguments)
        for reference in references.values():
            for choice in reference.choices.values():
                choice.token_ids[-1:] = [-1]
        return references

    monkeypatch.setattr(mixed, "ask_alone", ask_and_spoil)
    with pytest.raises(SoakFailure, match="and by itself"):
        mixed.run(rig, requests=20, seed=1, results=Results())


def test_open_streams_take_no_threads_and_a_full_queue_refuses(rig):
    results = Results()
    crowd.run(rig, streams=1000, results=results)
    assert results.number("threads added by 1000 http streams") <= 0


@pytest.mark.parametrize(
    ("received", "is_right"),
    [
        (Choice("a", [1]), True),
        (Choice("ab", [1, 2], [], "length"), True),
        (Choice("a", [2]), False),
        (Choice("b", [1]), False),
        (Choice("ab", [1, 2, 2]), False),
        (Choice("a", [1], [-0.5]), False),
        (Choice("a", [1], [], "length"), False),
    ],
)
def test_a_cancelled_reply_must_begin_the_whole_one(received, is_right):
    whole = Transcript({0: Choice("ab", [1, 2], [], "length")})
    assert Transcript({0: received}).begins(whole) == is_right


def test_memory_may_grow_only_while_warming_up():
    memory.check_flat([{"server": mib} for mib in (10, 50, 50, 51)], Results())
    with pytest.raises(SoakFailure, match="server"):
        memory.check_flat([{"server": 50 + round} for round in range(10)], Results())
