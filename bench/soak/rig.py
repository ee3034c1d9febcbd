"""A tiny target with its draft model, and servers on them."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from bench.server import Flags, Server, serve
from bench.soak.failure import expect
from bench.soak.http_call import MODEL_NAME
from bench.tiny_models import TinyModel, hybrid_model, write_draft, write_model

LONGEST_CONTEXT_TOKENS = 1 << 18

_WINDOW_KEYS = {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}
_CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}rider:"
)


@dataclass(frozen=True, kw_only=True)
class Rig:
    build_dir: Path
    models: Path
    device: str
    ranks: int = 1
    is_hybrid: bool = False
    has_window: bool = False

    def write_models(self) -> None:
        model = TinyModel(query_heads=2, max_positions=LONGEST_CONTEXT_TOKENS)
        if self.has_window:
            model = replace(model, architecture="qwen3", settings=tuple(_WINDOW_KEYS.items()))
        target = write_model(self.models / "target", model)
        write_draft(self.models / "draft", target)
        if self.is_hybrid:
            # A draft model cannot be a hybrid, so this one is unrelated, and lookup has to help it.
            shutil.rmtree(target)
            write_model(target, hybrid_model(query_heads=2, max_positions=LONGEST_CONTEXT_TOKENS))
        (target / "chat_template.jinja").write_text(_CHAT_TEMPLATE)

    @contextmanager
    def serve(self, flags: Flags) -> Iterator[Server]:
        common: Flags = [
            *("--model", self.models / "target", "--served-model-name", MODEL_NAME),
            *("--device", self.device, "--tensor-parallel-size", self.ranks, "--cpu-threads", 1),
        ]
        with serve(self.build_dir, [*common, *flags]) as server:
            yield server
            server.process.terminate()
            status = server.process.wait(timeout=60)
            expect(status == 0, f"the server exited with {status}:\n{server.log()}")
