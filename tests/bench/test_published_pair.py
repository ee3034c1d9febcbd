import random
import statistics

import pytest

from bench.published_pair import QUESTIONS, accepted_length


def test_the_standard_error_is_the_spread_between_runs():
    dice = random.Random(0)

    def reply(seed):
        steps = dice.randint(20, 60)
        return round(steps * (2 + seed % len(QUESTIONS) / 4 + dice.gauss(0, 0.3))), steps

    runs = [accepted_length([reply(seed) for seed in range(120)]) for _ in range(400)]
    spread = statistics.stdev(run["length"] for run in runs)
    assert statistics.fmean(run["error"] for run in runs) == pytest.approx(spread, rel=0.15)
