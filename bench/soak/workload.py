"""What the clients ask for, and how they behave. All of it follows from a seed."""

from dataclasses import dataclass, replace
from enum import Enum
from random import Random
from typing import Any

CONTEXT_TOKENS = 320
MAX_DRAFTS = 4

_TEXT = "the rider went ahead of a column and reported what lay on that road Brücke 기수 🐎 42"
_FAULTS: list[dict[str, Any]] = [
    {"temperature": -1.0},
    {"top_p": 1.5},
    {"max_tokens": 0},
    {"stop": [""]},
    {"stop_token_ids": [1 << 20]},
    {"logit_bias": {1 << 20: 1.0}},
]


@dataclass(frozen=True, kw_only=True, eq=False)
class Request:
    """One question, which is asked many times. `options` has the names of vLLM's HTTP fields."""

    over_grpc: bool
    prompt: str | list[int] | None = None
    messages: list[dict[str, str]] | None = None
    options: dict[str, Any]
    logprobs: int | None = None
    is_valid: bool = True


class Conduct(Enum):
    READS = "read to the end"
    CANCELS = "cancelled"
    PAUSES = "stalled, then read to the end"
    ABANDONS = "stalled, then closed"

    @property
    def stalls(self) -> bool:
        return self in (Conduct.PAUSES, Conduct.ABANDONS)

    @property
    def reads_to_the_end(self) -> bool:
        return self in (Conduct.READS, Conduct.PAUSES)


@dataclass(frozen=True, kw_only=True)
class Visit:
    """One client's go at a request. None of this may change the reply."""

    request: Request
    conduct: Conduct = Conduct.READS
    streams: bool = False  # gRPC always does
    parts_to_read: int = 0  # before cancelling or stalling
    max_draft_tokens: int | None = None


class Workload:
    def __init__(self, distinct_requests: int, seed: int) -> None:
        self._random = Random(seed)
        self._openings = [self._words(self._random.randint(8, 24)) for _ in range(8)]
        self._ordinary = [self._request(index % 2 == 0) for index in range(distinct_requests)]
        self._bulky = [self._bulky_request(over_grpc) for over_grpc in (True, False)]
        self._invalid = [
            replace(sound, options=sound.options | fault, is_valid=False)
            for fault in _FAULTS
            for sound in (self._request(over_grpc=True), self._request(over_grpc=False))
        ]

    @property
    def requests(self) -> list[Request]:
        return self._ordinary + self._bulky + self._invalid

    def visits(self, count: int) -> list[Visit]:
        """A fifth cancel. One in 50 stalls, and at least one of each kind on each protocol."""
        stalled = [
            Visit(request=request, conduct=conduct, streams=True, parts_to_read=1)
            for _ in range(max(count // 200, 1))
            for request in self._bulky
            for conduct in (Conduct.PAUSES, Conduct.ABANDONS)
        ]
        cancelled = [self._visit(Conduct.CANCELS) for _ in range(count // 5)]
        read = [self._visit(Conduct.READS) for _ in range(count - len(stalled) - len(cancelled))]
        return self._random.sample(stalled + cancelled + read, count)

    def _visit(self, conduct: Conduct) -> Visit:
        is_valid = self._random.random() < 0.97
        return Visit(
            request=self._random.choice(self._ordinary if is_valid else self._invalid),
            conduct=conduct,
            streams=self._random.random() < 0.7,
            parts_to_read=self._random.randrange(4),
            max_draft_tokens=self._random.choice([None, None, *range(MAX_DRAFTS)]),
        )

    def _request(self, over_grpc: bool) -> Request:
        random = self._random
        options = self._sampling() | self._stopping()
        if not over_grpc and options["temperature"] > 0 and random.random() < 0.2:
            options["n"] = random.randint(2, 3)
        logprobs = random.choice([None, None, None, 0, 3])
        request = Request(over_grpc=over_grpc, options=options, logprobs=logprobs)
        opening, rest = random.choice(self._openings), self._words(random.randint(1, 12))
        chat = [{"role": "system", "content": opening}, {"role": "user", "content": rest}]
        ids = [random.randrange(256) for _ in range(random.randint(1, 50))]
        return random.choice(
            [
                replace(request, prompt=f"{opening} {rest}"),
                replace(request, messages=chat),
                replace(request, prompt=rest),
                replace(request, prompt=ids),
            ]
        )

    def _bulky_request(self, over_grpc: bool) -> Request:
        """Its reply overflows a stalled client's buffers, so that the server's writes do block."""
        options = {"temperature": 1.0, "seed": 1, "max_tokens": 160, "ignore_eos": True}
        chat = [{"role": "user", "content": self._words(5)}]
        return Request(over_grpc=over_grpc, messages=chat, options=options, logprobs=20)

    def _sampling(self) -> dict[str, Any]:
        random = self._random
        always = {"temperature": random.choice([0.0, 0.7, 1.0]), "seed": random.getrandbits(48)}
        return always | self._some_of(
            top_k=random.choice([2, 40]),
            top_p=0.9,
            min_p=0.05,
            repetition_penalty=1.2,
            presence_penalty=0.5,
            frequency_penalty=0.3,
            logit_bias={random.randrange(256): 4.0},
        )

    def _stopping(self) -> dict[str, Any]:
        random = self._random
        max_tokens = random.randint(1, random.choice([16, 48, 144]))
        return {"max_tokens": max_tokens} | self._some_of(
            min_tokens=random.randint(0, max_tokens),
            stop=random.sample(["e", "r", " t", "on", "the r", "d "], 3),
            stop_token_ids=random.sample(range(256), 8),
            ignore_eos=True,
        )

    def _some_of(self, **options: Any) -> dict[str, Any]:
        return {name: value for name, value in options.items() if self._random.random() < 0.2}

    def _words(self, count: int) -> str:
        return " ".join(self._random.choices(_TEXT.split(), k=count))
