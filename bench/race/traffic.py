"""Sends a load to /v1/completions and times it.

One Python thread follows 256 streams, so while the clock runs it only notes when bytes arrive.
The requests are encoded beforehand, and the replies are parsed afterwards.
"""

import asyncio
import itertools
import json
import random
import re
import statistics
import time
from collections.abc import Sequence

from bench.race.plan import SAMPLING, Load

HOST = "127.0.0.1"
MODEL_NAME = "m"
PROMPT_IDS = range(300, 32000)  # no special tokens, and within every vocabulary in use

_LOAD_TIMEOUT_S = 120


class Exchange(asyncio.Protocol):
    """One request on a connection of its own."""

    def __init__(self, request: bytes) -> None:
        self.request = request
        self.sent_s = time.perf_counter()
        self.arrivals: list[tuple[float, bytes]] = []
        self.closed = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.arrivals.append((time.perf_counter(), data))

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    async def run(self, port: int) -> None:
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_connection(lambda: self, HOST, port)
        transport.write(self.request)
        await self.closed.wait()

    def event_times_s(self, reply_tokens: int) -> list[float]:
        """Raises unless the reply has its full length."""
        response = b"".join(data for _, data in self.arrivals)
        counts = re.findall(rb'"completion_tokens": ?(\d+)', response)
        if not counts or int(counts[-1]) != reply_tokens:
            raise RuntimeError(f"a reply lacks its {reply_tokens} tokens: {response[-300:]!r}")
        return [time_s for time_s, data in self.arrivals if b"data:" in data]


def make_requests(load: Load, vocab_size: int) -> list[bytes]:
    """Random prompts: the same for every server, and all different, so no prefix cache helps."""
    sizes = (load.clients, load.requests, load.prompt_tokens, load.reply_tokens)
    generator = random.Random(str(sizes) + ("sampled" if load.is_sampled else ""))
    ids = range(PROMPT_IDS.start, min(PROMPT_IDS.stop, vocab_size))
    requests = []
    for _ in range(load.requests):
        fields = {
            "model": MODEL_NAME,
            "prompt": generator.choices(ids, k=load.prompt_tokens),
            "max_tokens": load.reply_tokens,
            **(SAMPLING if load.is_sampled else {"temperature": 0}),
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        body = json.dumps(fields)
        head = f"POST /v1/completions HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        requests.append((head + body).encode())
    return requests


def summarize(load: Load, exchanges: Sequence[Exchange], seconds: float) -> dict[str, float]:
    streams = [exchange.event_times_s(load.reply_tokens) for exchange in exchanges]
    waits = [times[0] - each.sent_s for each, times in zip(exchanges, streams, strict=True)]
    figures = {"first_token_ms": 1e3 * statistics.median(waits)}
    if load.reply_tokens > 1:
        decoding_s = statistics.median(times[-1] - times[0] for times in streams)
        gaps = sorted(b - a for times in streams for a, b in itertools.pairwise(times)) or [0]
        figures |= {
            "tokens_per_second": load.requests * load.reply_tokens / seconds,
            "token_ms": 1e3 * decoding_s / (load.reply_tokens - 1),
            "gap_p99_ms": 1e3 * gaps[int(0.99 * len(gaps))],
        }
    return {name: round(value, 2) for name, value in figures.items()}


def run_load(load: Load, port: int, vocab_size: int) -> dict[str, float]:
    unsent = make_requests(load, vocab_size)
    exchanges: list[Exchange] = []

    async def client() -> None:
        while unsent:
            exchange = Exchange(unsent.pop())
            exchanges.append(exchange)
            await exchange.run(port)

    async def crowd() -> float:
        start_s = time.perf_counter()
        async with asyncio.timeout(_LOAD_TIMEOUT_S):
            await asyncio.gather(*(client() for _ in range(load.clients)))
        return time.perf_counter() - start_s

    seconds = asyncio.run(crowd())
    return summarize(load, exchanges, seconds)
