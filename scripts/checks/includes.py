"""Checks that includes point one way, and that GPU headers stay under cuda/ folders."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each part may include itself and those before it. A file belongs to the longest path that fits.
LAYERS = (
    *("core/", "distributed/", "distributed/network/", "sampling/", "engine/grammar/"),
    *("engine/options.h", "engine/request.h", "engine/ops/", "engine/checkpoint/"),
    *("engine/cache/", "engine/model/", "engine/schedule/"),
    *("engine/draft/heads/", "engine/draft/", "engine/step/", "engine/nodes/", "engine/ranks/"),
    *("engine/", "proto/"),
    *("server/text/", "server/json/", "server/reply/", "server/chat/jinja/", "server/chat/"),
    *("server/hub/", "server/config/"),
    *("server/metrics/", "server/request/", "server/access/", "server/grpc/"),
    *("server/http/transport/", "server/http/api/"),
    *("server/http/openai/", "server/http/anthropic/", "server/http/"),
    *("server/commands/", "server/node/", "server/", "examples/", "bench/", "tests/"),
)

INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')
GPU_HEADER = re.compile(
    r"(cuda|cub|cute|cutlass|thrust|nvtx3|cooperative_groups)/"
    r"|(cuda|cublas|cudnn|curand|cusparse|nccl|nvml|nvrtc|cooperative_groups)\w*\.h(pp)?$"
    r"|(mma|math_constants|driver_types|vector_types)\.h$"
)


def layer_of(path: str) -> str | None:
    return max((layer for layer in LAYERS if path.startswith(layer)), key=len, default=None)


def objection(source: Path, header: str) -> str | None:
    """Why `source`, a path from the repository root, may not include `header`, if it may not."""
    if ".." in Path(header).parts:
        return "name headers from the repository root"
    if GPU_HEADER.match(header) and "cuda" not in source.parent.parts:
        return "CUDA and NCCL headers belong under a cuda/ folder"
    layer, included = layer_of(source.as_posix()), layer_of(header)
    if layer and included and LAYERS.index(included) > LAYERS.index(layer):
        return f"{layer} may not depend on {included}"
    return None


def violations(source: Path) -> Iterator[str]:
    for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), start=1):
        if (match := INCLUDE.match(line)) and (reason := objection(source, match[1])):
            yield f"{source}:{number}: {match[1]}: {reason}"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="paths from the repository root")
    found = [line for source in parser.parse_args(arguments).files for line in violations(source)]
    for line in found:
        print(line)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
