"""Checks that no two headers of the product define a type of the same name.

All share one namespace, so the linker would silently merge the two types' inline functions.
"""

import argparse
import re
import sys
from pathlib import Path

# Only what starts in the first column is at namespace scope. A specialisation has a "<".
DEFINITION = re.compile(
    r"^(?:struct|class|enum class) (?:alignas\(\d+\) )?(\w+)(?: final)? [:{]", re.M
)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    homes: dict[str, Path] = {}
    status = 0
    for header in parser.parse_args(arguments).files:
        if header.suffix not in (".h", ".cuh") or header.parts[0] == "tests":
            continue
        for name in DEFINITION.findall(header.read_text(encoding="utf-8")):
            if homes.setdefault(name, header) != header:
                print(f"{header}: {name} is also defined in {homes[name]}")
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
