"""Starts and stops the race's servers, and reads their health and metrics."""

import json
import os
import re
import signal
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException

from bench.process import LoggedProcess
from bench.race.plan import MAX_MODEL_LEN, Entrant
from bench.race.traffic import HOST, MODEL_NAME
from bench.server import Flags
from bench.serving.rig import MAX_DRAFTS, MAX_SEQUENCES, Rig, head_flags
from bench.serving.shape import BLOCK_SIZE

_READY_TIMEOUT_S = 900  # vLLM compiles for minutes
_STOP_TIMEOUT_S = 15


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def launch_line(entrant: Entrant, rig: Rig, port: int) -> list[str]:
    """Each program keeps its defaults, apart from the sequences and the context."""
    target, head = rig.checkpoints / "target", rig.checkpoints / "good"
    program: Flags
    if entrant.program == "vllm":
        program = ["vllm", "serve", target, "--port", port]
        config = {"method": "eagle3", "model": str(head), "num_speculative_tokens": MAX_DRAFTS}
        drafter: Flags = ["--speculative-config", json.dumps(config)]
    else:
        program = [rig.build_dir / "outrider", "serve", "--model", target, "--device", rig.device]
        program = [*program, "--http-port", port, "--grpc-port", 0]
        drafter = head_flags(head, adaptive=True)
    if entrant.constructed_dflash:
        head = rig.checkpoints / "constructed_dflash"
        drafter = head_flags(head, adaptive=True, method="dflash", drafts=BLOCK_SIZE)
    context = min(MAX_MODEL_LEN, rig.shape.max_positions)
    words = [
        *program,
        *("--host", HOST, "--served-model-name", MODEL_NAME),
        *("--max-num-seqs", MAX_SEQUENCES, "--max-model-len", context),
        *(drafter if entrant.eagle3 or entrant.constructed_dflash else ()),
        *(("--quantization", "fp8") if entrant.fp8 else ()),
    ]
    return [str(word) for word in words]


@contextmanager
def running(command: Sequence[str], rig: Rig, port: int) -> Iterator[LoggedProcess]:
    """Yields once the server is healthy. A clean stop gives the GPU's memory back at once."""
    log_file = rig.scratch / "server.log"
    with log_file.open("wb") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
    try:
        server = LoggedProcess(process, log_file)
        server.wait_for(lambda: _get(port, "/health") is not None, _READY_TIMEOUT_S)
        yield server
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_TIMEOUT_S)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # any workers that it left behind
        process.wait()


def draft_counts(port: int) -> tuple[float, float]:
    """The steps that drafted, and their accepted drafts, since the server started."""
    metrics = _get(port, "/metrics") or ""

    def total(name: str) -> float:
        pattern = rf"(?m)^\w+:spec_decode_num_{name}_total(?:\{{.*\}})? (\S+)$"
        return sum(float(value) for value in re.findall(pattern, metrics))

    return total("drafts"), total("accepted_tokens")


def accepted_length(port: int, earlier: tuple[float, float] = (0, 0)) -> float | None:
    """Tokens for each step that drafted, since the `earlier` draft_counts."""
    steps, accepted = (now - then for now, then in zip(draft_counts(port), earlier, strict=True))
    return round(1 + accepted / steps, 3) if steps else None


def _get(port: int, path: str) -> str | None:
    try:
        with closing(HTTPConnection(HOST, port, timeout=2)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read().decode() if response.status == HTTPStatus.OK else None
    except (OSError, HTTPException):
        return None
