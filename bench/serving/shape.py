"""The sizes of a Llama target and of draft heads for it, or of a dense Qwen3.5 alone."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

BYTES_PER_VALUE = 2  # bfloat16
MAX_DRAFT_VOCAB_SIZE = 32000
# Of the constructed DFlash head.
BLOCK_SIZE = 7
BLOCK_LAYERS = 5
BLOCK_ROPE_THETA = 1e6


@dataclass(frozen=True, kw_only=True)
class Shape:
    config: dict[str, Any]
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    layers: int
    max_positions: int
    query_heads: int
    kv_heads: int

    @classmethod
    def read(cls, folder: Path) -> Self:
        config = json.loads((folder / "config.json").read_text())
        text = config.get("text_config", config)
        return cls(
            config=config,
            vocab_size=text["vocab_size"],
            hidden_size=text["hidden_size"],
            intermediate_size=text["intermediate_size"],
            layers=text["num_hidden_layers"],
            max_positions=text["max_position_embeddings"],
            query_heads=text["num_attention_heads"],
            kv_heads=text["num_key_value_heads"],
        )

    @property
    def is_hybrid(self) -> bool:
        return "text_config" in self.config

    @property
    def head_dim(self) -> int:
        return self.hidden_size // self.query_heads

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_dim

    @property
    def draft_vocab_size(self) -> int:
        return min(MAX_DRAFT_VOCAB_SIZE, self.vocab_size // 2)

    @property
    def kv_bytes_per_token(self) -> int:
        """Of the target and the head's one layer."""
        return (self.layers + 1) * 2 * self.kv_width * BYTES_PER_VALUE

    @property
    def fits_block_head(self) -> bool:
        """It takes an attention head for each row, wide enough to tell tokens apart."""
        return self.query_heads > BLOCK_SIZE and self.head_dim >= 128 and self.layers >= 8

    def write_target_config(self, folder: Path) -> None:
        _write_config(folder, {"architectures": ["LlamaForCausalLM"]} | self.config)

    def write_head_config(self, folder: Path) -> None:
        head = {
            "architectures": ["LlamaForCausalLMEagle3"],
            "num_hidden_layers": 1,
            "draft_vocab_size": self.draft_vocab_size,
        }
        _write_config(folder, self.config | head)

    def write_block_head_config(self, folder: Path, mask_token: int) -> None:
        head = {
            "architectures": ["Qwen3DSparkModel"],  # without DSpark's own heads, that is DFlash
            "model_type": "qwen3",
            "num_hidden_layers": BLOCK_LAYERS,
            "head_dim": self.head_dim,
            "rope_theta": BLOCK_ROPE_THETA,
            "block_size": BLOCK_SIZE,
            "mask_token_id": mask_token,
            "target_layer_ids": [
                1 + tap * (self.layers - 4) // (BLOCK_LAYERS - 1) for tap in range(BLOCK_LAYERS)
            ],
        }
        body = {key: value for key, value in self.config.items() if not key.startswith("rope_")}
        _write_config(folder, body | head)


def _write_config(folder: Path, config: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
