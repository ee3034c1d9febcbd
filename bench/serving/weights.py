"""Weights of full size and cost whose predictions are known.

The target's layers are random, but its embedding outweighs all that they add. So its last state
still says which token came in, and its LM head names that token's successor on a fixed cycle. The
good head recognises the token too, and knows the successor of three tokens in four.
"""

import math
import random

import torch

from bench.serving.shape import Shape

Tensors = dict[str, torch.Tensor]

EMBEDDING_SCALE = 32.0  # a random layer adds less than 1
CHOSEN_LOGIT = 20.0
SELF_ATTENTION_GAIN = 2.0
NOISE = 0.05  # in place of zeros, on which a GPU draws less power and runs faster
# The lengths of the runs of right guesses between wrong ones: 16 quantiles of the geometric
# distribution for 74.5% right. They take 21 steps of 4 drafts for 63 tokens, an accepted length
# of 3. The cycle repeats them in changing order, so that even one short reply comes close to that.
RUNS = (0, 0, 0, 0, 1, 1, 1, 2, 2, 3, 3, 4, 5, 6, 8, 11)


class Construction:
    def __init__(self, shape: Shape, device: torch.device) -> None:
        self._shape = shape
        self._device = device
        self._generator = torch.Generator(device).manual_seed(0)
        self._embedding = self._normal(shape.vocab_size, shape.hidden_size, EMBEDDING_SCALE)
        # [draft vocabulary] target ids. Each follows the one before it, and the first the last.
        order = random.Random(0).sample(range(shape.vocab_size), shape.draft_vocab_size)
        self.cycle = torch.tensor(order, device=device)

    def target(self) -> Tensors:
        shape = self._shape
        # A token that is not on the cycle has no row to match, and leads to some token that is.
        lm_head = self._random(shape.vocab_size, shape.hidden_size, NOISE)
        gain = CHOSEN_LOGIT / (shape.hidden_size * EMBEDDING_SCALE)
        lm_head[self.cycle.roll(-1)] = gain * self._embedding[self.cycle]
        tensors = {
            "model.embed_tokens.weight": self._embedding,
            "model.norm.weight": self._ones(),
            "lm_head.weight": lm_head,
        }
        for layer in range(shape.layers):
            tensors |= self._layer(f"model.layers.{layer}", shape.hidden_size)
        return tensors

    def useless_head(self) -> Tensors:
        """EAGLE-3 in its authors' layout, with random weights."""
        shape = self._shape
        draft_ids = torch.arange(shape.draft_vocab_size, device=self._device)
        in_draft_vocab = torch.zeros(shape.vocab_size, dtype=torch.bool, device=self._device)
        in_draft_vocab[self.cycle] = True
        return self._layer("midlayer", 2 * shape.hidden_size) | {
            "fc.weight": self._random(
                shape.hidden_size, 3 * shape.hidden_size, 1 / EMBEDDING_SCALE
            ),
            "midlayer.hidden_norm.weight": self._ones(),
            "norm.weight": self._ones(),
            "lm_head.weight": self._random(shape.draft_vocab_size, shape.hidden_size),
            "d2t": self.cycle.sort().values - draft_ids,
            "t2d": in_draft_vocab,
        }

    def good_head(self) -> Tensors:
        """Keeps the latest token's code, the first kv_width values of its embedding, as its state.

        The feature brings the previous token's code. Equal queries and keys make a row attend to
        itself, and its value is the new code less the old, which the residual sum turns into the
        new code alone.
        """
        shape = self._shape
        hidden, width = shape.hidden_size, shape.kv_width
        tensors = self.useless_head()
        q, k, v, o = (tensors[f"midlayer.self_attn.{name}_proj.weight"] for name in "qkvo")
        for matrix in (q, k, v, o, tensors["lm_head.weight"]):
            matrix *= NOISE
        code = torch.eye(width, dtype=torch.bfloat16, device=self._device)
        group = shape.query_heads // shape.kv_heads
        by_head = code.view(shape.kv_heads, shape.head_dim, width)
        code_for_queries = by_head.repeat_interleave(group, dim=0).view(hidden, width)

        tensors["fc.weight"][:width, :width] += code
        q[:, :width] += SELF_ATTENTION_GAIN * code_for_queries
        k[:, :width] += SELF_ATTENTION_GAIN * code
        v[:, :width] += code
        v[:, hidden : hidden + width] -= math.sqrt(width / hidden) * code  # undoes hidden_norm
        o[:width] += EMBEDDING_SCALE / group * code_for_queries.T

        rows = torch.searchsorted(self.cycle.sort().values, self._guesses(RUNS))
        gain = CHOSEN_LOGIT / (math.sqrt(hidden * width) * EMBEDDING_SCALE)
        tensors["lm_head.weight"][rows, :width] = gain * self._embedding[self.cycle, :width]
        return tensors

    def _guesses(self, runs: tuple[int, ...]) -> torch.Tensor:
        """A head's successor for each token of the cycle.

        The wrong ones trade successors, so the head is as sure of them as of the right ones: its
        confidence tells the server nothing.
        """
        shuffler = random.Random(0)
        is_wrong: list[bool] = []
        while len(is_wrong) < len(self.cycle):
            for run in shuffler.sample(runs, len(runs)):
                is_wrong += [False] * run + [True]
        wrong = torch.tensor(is_wrong[: len(self.cycle)], device=self._device)
        guesses = self.cycle.roll(-1)
        guesses[wrong] = guesses[wrong].roll(1)
        return guesses

    def _layer(self, prefix: str, attention_inputs: int) -> Tensors:
        shape = self._shape
        hidden, intermediate = shape.hidden_size, shape.intermediate_size
        tensors = {
            "input_layernorm": self._ones(),
            "self_attn.q_proj": self._random(hidden, attention_inputs),
            "self_attn.k_proj": self._random(shape.kv_width, attention_inputs),
            "self_attn.v_proj": self._random(shape.kv_width, attention_inputs),
            "self_attn.o_proj": self._random(hidden, hidden),
            "post_attention_layernorm": self._ones(),
            "mlp.gate_proj": self._random(intermediate, hidden),
            "mlp.up_proj": self._random(intermediate, hidden),
            "mlp.down_proj": self._random(hidden, intermediate),
        }
        return {f"{prefix}.{name}.weight": tensor for name, tensor in tensors.items()}

    def _random(self, outputs: int, inputs: int, gain: float = 1) -> torch.Tensor:
        """A matrix whose outputs are `gain` times the size of its inputs."""
        return self._normal(outputs, inputs, gain / math.sqrt(inputs))

    def _normal(self, rows: int, columns: int, deviation: float) -> torch.Tensor:
        matrix = torch.empty(rows, columns, dtype=torch.bfloat16, device=self._device)
        return matrix.normal_(std=deviation, generator=self._generator)

    def _ones(self) -> torch.Tensor:
        return torch.ones(self._shape.hidden_size, dtype=torch.bfloat16, device=self._device)
