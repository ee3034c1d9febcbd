"""Runs each fuzz target on its seeds, and on damaged copies of them."""

import random
import subprocess

import pytest

from tests.fuzz.seeds import SEEDS


@pytest.fixture
def replay(build_dir, tmp_path):
    """Says for each input whether the target accepts it. A broken property ends the program."""

    def run(target, inputs):
        files = [tmp_path / str(index) for index in range(len(inputs))]
        for file, content in zip(files, inputs, strict=True):
            file.write_bytes(content)
        command = [build_dir / "tests" / f"fuzz_{target}", *files]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=120).stdout
        return output.decode(errors="replace").split("\0")[:-1]

    return run


@pytest.mark.parametrize("target", SEEDS)
def test_seeds_are_accepted(replay, target):
    assert set(replay(target, list(SEEDS[target]()))) == {"accepted"}


@pytest.mark.parametrize("target", SEEDS)
def test_damaged_seeds_are_refused_or_keep_the_properties(replay, target):
    generator = random.Random(0)
    inputs = [bytearray(seed) for seed in generator.choices(list(SEEDS[target]()), k=200)]
    for content in inputs:
        content[generator.randrange(len(content))] = generator.randrange(256)
    verdicts = replay(target, inputs)
    assert len(verdicts) == len(inputs)
    assert {verdict.partition(":")[0] for verdict in verdicts} == {"accepted", "refused"}
