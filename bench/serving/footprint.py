"""Start-up time and GPU memory of a server with EAGLE-3 and otherwise default settings."""

import time

from bench.probes import gpu_bytes_in_use
from bench.results import Results
from bench.server import Flags
from bench.serving.rig import MAX_SEQUENCES, Rig, head_flags

# Fills the batch and the prefill chunks, and drains through the smaller batches.
TRAFFIC: Flags = [
    *("--concurrency", f"1,{MAX_SEQUENCES}", "--requests", 1),
    *("--prompt-tokens", 16, "--max-tokens", 24, "--warmup-tokens", 0),
]


def measure(rig: Rig, results: Results) -> None:
    """Needs the GPU to itself."""
    target, head = rig.checkpoints / "target", rig.checkpoints / "good"
    idle_bytes = gpu_bytes_in_use()
    start_s = time.monotonic()
    flags = ["--max-num-seqs", str(MAX_SEQUENCES), *head_flags(head, adaptive=True)]
    with rig.serve(target, flags) as server:
        results.add({"startup_seconds": time.monotonic() - start_s})
        info = server.client.server_info()
        results.add({"gpu": info.device_name})
        rig.load(server, TRAFFIC)
        used_bytes = gpu_bytes_in_use() - idle_bytes
    files = [*target.glob("*.safetensors"), *head.glob("*.safetensors")]
    weight_bytes = sum(file.stat().st_size for file in files)
    kv_bytes = info.kv_cache_tokens * rig.shape.kv_bytes_per_token
    sizes = {
        "gpu_memory_gib": used_bytes,
        "weights_gib": weight_bytes,
        "kv_pool_gib": kv_bytes,
        "overhead_gib": used_bytes - weight_bytes - kv_bytes,
    }
    results.add({name: size / 2**30 for name, size in sizes.items()})
