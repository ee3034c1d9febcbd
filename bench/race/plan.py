"""The race's servers and loads."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Load:
    """Each client sends its next request as soon as its last reply has ended."""

    clients: int
    requests: int
    prompt_tokens: int
    reply_tokens: int
    is_sampled: bool = False  # with SAMPLING, and otherwise greedy


@dataclass(frozen=True)
class Entrant:
    program: str  # "outrider" or "vllm"
    eagle3: bool = False
    constructed_dflash: bool = False
    fp8: bool = False


SAMPLING = {"temperature": 0.7, "top_k": 20, "top_p": 0.95}
LOADS = {
    "one": Load(1, 3, 512, 384),
    "chat8": Load(8, 16, 1024, 256),
    "chat64": Load(64, 128, 1024, 256),
    "crowd256": Load(256, 512, 128, 256),
    "long4": Load(4, 4, 16384, 256),
    "prefill2k": Load(1, 7, 2048, 1),
    "prefill16k": Load(1, 3, 16384, 1),
    "one_sampled": Load(1, 3, 512, 384, is_sampled=True),
    "chat64_sampled": Load(64, 128, 1024, 256, is_sampled=True),
}
WARM_UP = (Load(1, 1, 512, 32), Load(8, 8, 1024, 16), Load(256, 256, 32, 24))
MAX_MODEL_LEN = 17000

ENTRANTS = {
    program + suffix: Entrant(program, eagle3="eagle3" in suffix, fp8="fp8" in suffix)
    for program in ("outrider", "vllm")
    for suffix in ("", "_eagle3", "_fp8_eagle3")
} | {
    "outrider_constructed_dflash": Entrant("outrider", constructed_dflash=True),
    "outrider_fp8_constructed_dflash": Entrant("outrider", constructed_dflash=True, fp8=True),
}
