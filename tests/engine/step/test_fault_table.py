"""docs/faults.md names a test for each fault. They must all still exist."""

import re

from bench.paths import REPOSITORY


def defined_tests() -> set[str]:
    names = set()
    for file in (REPOSITORY / "tests").rglob("*_test.cc"):
        found = re.findall(r"^TEST(?:_[FP])?\((\w+),\s+(\w+)\)", file.read_text(), re.MULTILINE)
        names.update(".".join(parts) for parts in found)
    for file in (REPOSITORY / "tests").rglob("test_*.py"):
        names.update(re.findall(r"^def (test_\w+)", file.read_text(), re.MULTILINE))
    return names


def test_every_test_in_the_table_of_faults_exists():
    table = (REPOSITORY / "docs" / "faults.md").read_text().partition("\n## ")[0]
    rows = [line for line in table.splitlines() if line.startswith("|")]
    named = {name for row in rows for name in re.findall(r"`(.+?)`", row.split("|")[-2])}
    assert named
    assert named - defined_tests() == set()
