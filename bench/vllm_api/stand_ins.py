"""What vLLM's API tests import, without vLLM: their server is Outrider, and their model one that
runs on a CPU. All else in the package `vllm` is a mock, which only its unit tests would use.
"""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.metadata import distribution
from types import ModuleType, SimpleNamespace
from typing import Any, Self
from unittest.mock import MagicMock

import anthropic
import openai

from bench.paths import BUILD_DIR
from bench.server import serve

MODEL = os.environ.get("OUTRIDER_PUBLISHED_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")

# A small model tends to ramble, or to repeat itself until the context ends. These settings make
# that rare and the runs repeatable, and lookup makes it quick.
_SAMPLING_DEFAULTS = '{"temperature": 0, "repetition_penalty": 1.1}'
_MAX_CONTEXT_TOKENS = 3072

# Tests of a Qwen3 rely on its template, which any model of ChatML's format can follow.
_QWEN3_TEMPLATE = "trl/chat_templates/qwen3.jinja"

# Fixtures load an adapter for all the tests of a file. Those that use it are excluded.
_LORA_FLAGS = {"--enable-lora": 0, "--lora-modules": 1, "--max-lora-rank": 1, "--max-cpu-loras": 1}


@cache
def _model_config() -> Any:
    from transformers import AutoConfig

    return AutoConfig.from_pretrained(MODEL)


@cache
def _tokenizer() -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL)


def _adapted(flags: Sequence[str]) -> Iterator[str]:
    words = iter(flags)
    for word in words:
        if word in _LORA_FLAGS:
            for _ in range(_LORA_FLAGS[word]):
                next(words)
        elif word == "--max-model-len":
            yield f"{word}={min(int(next(words)), _MAX_CONTEXT_TOKENS)}"
        else:
            yield word


class RemoteOpenAIServer:
    """Starts Outrider with a test's `vllm serve` line. MODEL answers to the name in that line."""

    DUMMY_API_KEY = "unused"

    def __init__(
        self, model: str, flags: Sequence[str], env_dict: Mapping[str, str] | None = None, **_: Any
    ) -> None:
        self._flags = ["--model", MODEL, "--served-model-name", model, *_adapted(flags)]
        self._flags += ["--speculative-config.method", "ngram"]
        self._flags += ["--override-generation-config", _SAMPLING_DEFAULTS]
        if "Qwen3" in model and "<|im_start|>" in _tokenizer().vocab:
            self._flags += [
                "--chat-template",
                str(distribution("trl").locate_file(_QWEN3_TEMPLATE)),
            ]
        self._env = {**os.environ, **(env_dict or {})}
        self._running = ExitStack()

    def __enter__(self) -> Self:
        server = self._running.enter_context(serve(BUILD_DIR, self._flags, env=self._env))
        self.url_root = server.http_url
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def url_for(self, *parts: str) -> str:
        return "/".join([self.url_root, *parts])

    def _options(self, *path: str, **given: Any) -> dict[str, Any]:
        fixed = {"base_url": self.url_for(*path), "api_key": self.DUMMY_API_KEY}
        return {"max_retries": 0, "timeout": 600, **fixed, **given}

    def get_client(self, **options: Any) -> openai.OpenAI:
        return openai.OpenAI(**self._options("v1", **options))

    def get_async_client(self, **options: Any) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(**self._options("v1", **options))

    def get_async_client_anthropic(self, **options: Any) -> anthropic.AsyncAnthropic:
        return anthropic.AsyncAnthropic(**self._options(**options))


# By name, in whichever module they are looked up.
_WORKING: dict[str, object] = {
    "RemoteOpenAIServer": RemoteOpenAIServer,
    "ROCM_EXTRA_ARGS": [],
    "VLLM_USE_RUST_FRONTEND": False,
    "get_tokenizer": lambda *_, **__: _tokenizer(),
    "ModelConfig": lambda **_: SimpleNamespace(get_vocab_size=lambda: _model_config().vocab_size),
    "download_weights_from_hf": lambda name, **_: name,
    "multi_gpu_only": lambda **_: lambda test: test,
    "requires_fp8": lambda test: test,
}


class _MockModule(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith(("__", "pytest")):
            raise AttributeError(name)
        return _WORKING[name] if name in _WORKING else MagicMock()


class _Importer(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        is_mocked = name.split(".")[0] == "vllm" or name == "tests.utils"
        return ModuleSpec(name, self, is_package=True) if is_mocked else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MockModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def install() -> None:
    sys.meta_path.insert(0, _Importer())
