"""What a running server holds, seen from outside."""

import re
import subprocess
from http.client import HTTPConnection
from pathlib import Path

from bench.server import Server

_SCRAPE_TIMEOUT_S = 300


def thread_count(server: Server) -> int:
    return _status(server.process.pid, "Threads")


def descriptor_count(server: Server) -> int:
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))


def memory_mib(server: Server, device: str) -> dict[str, float]:
    """Resident memory without mapped files, whose pages come and go with the page cache."""
    pid = server.process.pid
    children = Path(f"/proc/{pid}/task").glob("*/children")
    ranks = [int(child) for file in children for child in file.read_text().split()]
    if not ranks:
        raise RuntimeError("the server's ranks were not found")
    memory = {
        "server": _status(pid, "RssAnon") / 1024,
        "ranks": sum(_status(rank, "RssAnon") for rank in ranks) / 1024,
    }
    return memory | ({"gpu": gpu_bytes_in_use() / 2**20} if device == "cuda" else {})


def gpu_bytes_in_use() -> int:
    """Of all GPUs together, since nvidia-smi may number them otherwise than CUDA."""
    command = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(command, text=True, timeout=30).split())) << 20


def metrics(server: Server) -> dict[str, float]:
    """By name and labels, without the prefix and the model's name."""
    connection = HTTPConnection(server.http_address, timeout=_SCRAPE_TIMEOUT_S)
    connection.request("GET", "/metrics")
    text = connection.getresponse().read().decode()
    connection.close()
    text = re.sub(r'model_name="[^"]*",?|,model_name="[^"]*"', "", text).replace("{}", "")
    return {name: float(value) for name, value in re.findall(r"(?m)^outrider:(\S+) (\S+)$", text)}


def await_idle(server: Server, timeout_s: float) -> None:
    """Waits until no request is left and every KV page is back in the pool."""

    def is_idle() -> bool:
        load = server.client.server_info().load
        return bool(load.running_requests == load.waiting_requests == load.kv_tokens_in_use == 0)

    server.wait_for(is_idle, timeout_s)


def _status(pid: int, field: str) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"(?m)^{field}:\s+(\d+)", status)[0])
