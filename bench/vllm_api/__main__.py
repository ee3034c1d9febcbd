"""Runs the tests of vLLM's OpenAI and Anthropic routes against Outrider. scripts/vllm-api-tests
fetches them and calls this. Further arguments go to pytest, such as `-k logprobs`.
"""

import argparse
import inspect
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from bench.vllm_api import stand_ins
from bench.vllm_api.exclusions import DIFFERENCES, EXCLUSIONS

GOAL = 0.9
_FOLDERS = ("openai", "anthropic")
_SERVER = stand_ins.RemoteOpenAIServer.__name__


def reason_for(test_id: str, patterns_by_reason: Mapping[str, list[str]]) -> str | None:
    for reason, patterns in patterns_by_reason.items():
        if any(fnmatchcase(f"{test_id}$", f"*{pattern}*") for pattern in patterns):
            return reason
    return None


def may_have_a_server(file: Path) -> bool:
    text = file.read_text()
    return _SERVER in text or "client: openai." in text


def has_a_server(test: pytest.Function) -> bool:
    """The others are unit tests of vLLM's Python classes."""
    fixtures = test.fixturenames
    return any("server" in name or name.endswith("client") for name in fixtures) or (
        _SERVER in inspect.getsource(test.function)
    )


class Tally:
    """The pytest plug-in that selects the tests and counts their results."""

    def __init__(self) -> None:
        self.excluded_files: Counter[str] = Counter()
        self.excluded: Counter[str] = Counter()
        self.passed: dict[str, bool] = {}

    def select(self, files: Iterable[Path]) -> Iterator[str]:
        for file in filter(may_have_a_server, files):
            if reason := reason_for(str(file), EXCLUSIONS):
                self.excluded_files[reason] += 1
            else:
                yield str(file)

    def pytest_collection_modifyitems(self, items: list[pytest.Function]) -> None:
        with_server = {
            test: reason_for(test.nodeid, EXCLUSIONS) for test in items if has_a_server(test)
        }
        self.excluded.update(filter(None, with_server.values()))
        items[:] = [test for test, reason in with_server.items() if reason is None]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.passed[report.nodeid] = self.passed.get(report.nodeid, True) and report.passed

    def report(self) -> bool:
        print("\nFiles Tests  Excluded, since they")
        for reason in EXCLUSIONS:
            print(f"{self.excluded_files[reason]:5} {self.excluded[reason]:5}  {reason}")
        failed = [test for test, passed in self.passed.items() if not passed]
        print("Failed:")
        for test in failed:
            print(f"  {test}\n      {reason_for(test, DIFFERENCES) or 'NOT A KNOWN DIFFERENCE'}")
        passes, total = len(self.passed) - len(failed), len(self.passed)
        print(f"{passes} of {total} pass ({passes / max(total, 1):.1%}), with {stand_ins.MODEL}")
        return total > 0 and passes >= GOAL * total


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="vLLM's unpacked source package")
    arguments, for_pytest = parser.parse_known_args()
    stand_ins.install()
    os.chdir(arguments.source / "tests/entrypoints")
    files = sorted(file for folder in _FOLDERS for file in Path(folder).rglob("test_*.py"))
    tally = Tally()
    status = pytest.main(
        [
            *tally.select(files),
            *("-c", os.devnull, "--rootdir=.", "--confcutdir=.", "-p", "no:cacheprovider"),
            *(
                "--disable-warnings",
                "--tb=short",
                "--show-capture=no",
                "-oasyncio_default_fixture_loop_scope=function",
                *for_pytest,
            ),
        ],
        plugins=[tally],
    )
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        return status
    return 0 if tally.report() else 1


if __name__ == "__main__":
    sys.exit(main())
