"""The shapes of the models and of their training batches."""

from dataclasses import dataclass

HEAD_DIM = 64


@dataclass(frozen=True, kw_only=True)
class LlamaShape:
    layers: int
    query_heads: int  # the hidden size is HEAD_DIM times this
    kv_heads: int
    intermediate_size: int


@dataclass(frozen=True, kw_only=True)
class HybridShape(LlamaShape):
    """A Qwen3.5. Its DeltaNet heads are 128 wide."""

    head_dim: int  # of attention
    delta_key_heads: int
    delta_value_heads: int


@dataclass(frozen=True, kw_only=True)
class Size:
    target: LlamaShape
    draft: LlamaShape | None = None  # a hybrid is given no draft model
    vocab_size: int
    context_tokens: int
    batch_rows: int
    max_files: int | None = None


# A Llama has 7 layers, the fewest for which EAGLE-3's three fixed taps differ and are in order.
SIZES = {
    # The standard library has about 3 million tokens: a larger target would only memorise them.
    "small": Size(
        target=LlamaShape(layers=7, query_heads=6, kv_heads=2, intermediate_size=1024),
        draft=LlamaShape(layers=2, query_heads=4, kv_heads=2, intermediate_size=512),
        vocab_size=4096,
        context_tokens=1024,
        batch_rows=16,
    ),
    # Exercises the same code on a CPU in seconds.
    "tiny": Size(
        target=LlamaShape(layers=7, query_heads=2, kv_heads=1, intermediate_size=64),
        draft=LlamaShape(layers=1, query_heads=2, kv_heads=2, intermediate_size=64),
        vocab_size=512,
        context_tokens=96,
        batch_rows=2,
        max_files=60,
    ),
    # Short rows, since Transformers' own DeltaNet takes their chunks one after another.
    "hybrid": Size(
        target=HybridShape(
            layers=8,
            query_heads=6,
            kv_heads=2,
            intermediate_size=1024,
            head_dim=256,
            delta_key_heads=2,
            delta_value_heads=4,
        ),
        vocab_size=4096,
        context_tokens=256,
        batch_rows=48,
    ),
    "tiny-hybrid": Size(
        target=HybridShape(
            layers=5,
            query_heads=2,
            kv_heads=1,
            intermediate_size=64,
            head_dim=64,
            delta_key_heads=2,
            delta_value_heads=2,
        ),
        vocab_size=512,
        context_tokens=96,
        batch_rows=2,
        max_files=60,
    ),
}
