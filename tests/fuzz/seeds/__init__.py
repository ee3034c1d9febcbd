"""Sound inputs for each fuzz target to start from."""

from collections.abc import Callable, Iterator

from tests.fuzz.seeds import (
    checkpoints,
    config,
    messages,
    quantization,
    requests,
    template,
    tokenizer,
)

SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "safetensors": checkpoints.safetensors_files,
    "pytorch_archive": checkpoints.pytorch_archives,
    "tokenizer": tokenizer.tokenizers_with_text,
    "messages": messages.control_messages,
    "template": template.templates_with_variables,
    "reply": requests.replies,
    "json": requests.bodies,
    "schema": requests.schemas,
    "config": config.configs,
    "quantization": quantization.configs,
}
