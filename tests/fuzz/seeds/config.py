"""The shipped config files, the same as YAML, and launch lines in vLLM's style."""

import json
import shlex
from collections.abc import Iterator

import yaml

from bench.paths import REPOSITORY

LINES = [
    "a/b --port 8001 -tp 2 --max-model-len 32K --trust-remote-code --dtype=half -O3",
    'a/b --speculative-config \'{"method": "ngram", "num_speculative_tokens": 3}\' --api-key k',
    "--model a/b --speculative-config.model c/d --no-enable-prefix-caching -cc.mode 3",
    "a/b --hf-overrides '{\"rope_theta\": 1e6}' --allowed-origins '[\"http://a\"]'",
]
SETTINGS = {
    "model": "a/b",
    "max-model-len": "8k",
    "enable-prefix-caching": False,
    "allowed-origins": ["http://a"],
    "speculative_config": {"model": "c/d", "adaptive": True},
    "default-chat-template-kwargs": {"enable_thinking": False, "levels": [1, None]},
}


def configs() -> Iterator[bytes]:
    for file in sorted((REPOSITORY / "configs").glob("*.json")):
        yield b"j" + file.read_bytes()
    yield f"j{json.dumps(SETTINGS)}".encode()
    for is_flow in (False, True):
        yield f"y{yaml.safe_dump(SETTINGS, default_flow_style=is_flow)}".encode()
    yield b"y---\nmodel: &name a/b  # an alias\nserved_model_name: *name\n"
    for line in LINES:
        yield ("l" + "\0".join(shlex.split(line))).encode()
