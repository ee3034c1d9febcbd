"""Checks Outrider's table of vLLM's flags against vLLM's source, and counts the `vllm serve` lines
of vLLM's docs by what `outrider check --config-only` says of them. No model is fetched or started.
"""

import argparse
import ast
import json
import re
import shlex
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bench.paths import BUILD_DIR

_ARGUMENT_FILES = ("vllm/engine/arg_utils.py", "vllm/entrypoints/common/cli_args.py")
_PLACEHOLDER = re.compile(r"<[\w -]+>|\$\{?\w+\}?|/(path|home)/[\w./-]+")
_SHELL_WORDS = {"&", "&&", "|", ">", "2>&1", ";"}


def flags_of_vllm(source: Path) -> Iterator[str]:
    """Those named in add_argument(), and the fields of the front end's argument classes."""
    for file in _ARGUMENT_FILES:
        for node in ast.walk(ast.parse((source / file).read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".add_argument"):
                names = (str(name.value) for name in node.args if isinstance(name, ast.Constant))
                yield from (name for name in names if name.startswith("-"))
            elif isinstance(node, ast.ClassDef) and node.name.endswith("FrontendArgs"):
                fields = (field for field in node.body if isinstance(field, ast.AnnAssign))
                yield from (f"--{ast.unparse(field.target)}" for field in fields)


def launch_lines(page: str) -> Iterator[list[str]]:
    """The words after each `vllm serve` that begins a line. Placeholders become 1."""
    for start in re.finditer(r"(?m)^[ \t]*vllm serve\b", page):
        text = _PLACEHOLDER.sub("1", page[start.end() :].replace("\\\n", " ").replace("$'", "'"))
        lines = text.split("\n")
        for count in range(1, len(lines) + 1):  # a quoted value may go on over several lines
            try:
                words = shlex.split("\n".join(lines[:count]), comments=True)
            except ValueError:
                continue
            end = next((i for i, word in enumerate(words) if word in _SHELL_WORDS), len(words))
            words = [word for word in words[:end] if word.strip() not in ("", "...")]
            yield words if words and not words[0].startswith("-") else ["1", *words]
            break


def check(words: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    command = [str(BUILD_DIR / "outrider"), "check", "--config-only", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def verdict_of(result: subprocess.CompletedProcess[str]) -> str:
    if result.returncode == 0:
        return "without effect" if "has no effect here" in result.stdout else "honoured"
    if re.search(r" is not supported| must be one of ", result.stderr):
        return "unsupported"
    if re.search(r"is not a (folder|file)|cannot read", result.stderr):
        return "names a missing file"
    return "other error"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.launch_lines", description=__doc__)
    parser.add_argument("source", type=Path, help="vLLM's unpacked source package")
    source = parser.parse_args().source
    flags = sorted(set(flags_of_vllm(source)))
    unknown = [flag for flag in flags if "unknown flag" in check(["m", flag, "1"], source).stderr]
    verdicts: Counter[str] = Counter()
    for page in sorted((source / "docs").rglob("*.md")):
        for words in launch_lines(page.read_text()):
            result = check(words, source)
            verdict = verdict_of(result)
            verdicts[verdict] += 1
            if verdict in ("names a missing file", "other error"):
                print(f"{page.relative_to(source)}: {result.stderr.strip()}", file=sys.stderr)
    figures = {"flags": len(flags), "unknown flags": unknown, "lines": verdicts.total(), **verdicts}
    print(json.dumps(figures, indent=2))
    return 1 if unknown else 0


if __name__ == "__main__":
    sys.exit(main())
