"""A constructed DFlash head for the constructed target, in DeepSpec's layout.

It has the size and cost of a published one, but it has learnt nothing. Its accepted length is set
here, to what published heads reach on maths.

Each token's embedding holds a code. In the first layer, attention head j looks back exactly j
positions, and copies the code into slot j of the state if it finds the anchor there. So row j of a
block holds the anchor's code in slot j, where the LM head names the token j + 1 steps further on.
"""

import math

import torch

from bench.serving.shape import BLOCK_LAYERS, BLOCK_ROPE_THETA, BLOCK_SIZE
from bench.serving.weights import CHOSEN_LOGIT, EMBEDDING_SCALE, NOISE, Construction, Tensors

# As RUNS, for about 88% right. They take 24 steps of 7 drafts for 126 tokens: a length of 5.25.
BLOCK_RUNS = (0, 0, 1, 1, 2, 3, 3, 4, 5, 6, 7, 9, 11, 13, 18, 27)
# Cosines with a query: the anchor's key gives 0.71 at the right distance and at most 0.48 at any
# other. A mask's key gives 0.59 everywhere, and its value is empty.
MASK_KEY = 0.83
QK_NORM_GAIN = 3.0  # turns those gaps into 12 nats


class BlockConstruction(Construction):
    @property
    def mask_token(self) -> int:
        """Off the cycle, so the target never writes it."""
        return min(set(range(len(self.cycle) + 1)) - set(self.cycle.tolist()))

    def block_head(self) -> Tensors:
        shape = self._shape
        hidden, width = shape.hidden_size, shape.head_dim
        codes = self._normal(shape.vocab_size, width, 1).sign()
        # The last two values of an embedding tell an anchor from a mask, and weigh as a code does.
        embedding = self._normal(shape.vocab_size, hidden, NOISE)
        flag = EMBEDDING_SCALE * math.sqrt(width)
        embedding[:, :width], embedding[:, -2] = EMBEDDING_SCALE * codes, flag
        embedding[self.mask_token] = 0
        embedding[self.mask_token, -1] = flag
        normed_code = math.sqrt(hidden / (2 * width))

        lm_head = self._random(shape.vocab_size, hidden, NOISE)
        guesses = self._guesses(BLOCK_RUNS)
        for row in range(BLOCK_SIZE):
            slot = slice(row * width, (row + 1) * width)
            lm_head[guesses.roll(-row), slot] = (
                codes[self.cycle] * CHOSEN_LOGIT / width / normed_code
            )

        tensors = {
            "embed_tokens.weight": embedding,
            "fc.weight": self._random(hidden, BLOCK_LAYERS * hidden, 1 / EMBEDDING_SCALE),
            "hidden_norm.weight": self._ones(),
            "norm.weight": self._ones(),
            "lm_head.weight": lm_head,
        }
        for layer in range(BLOCK_LAYERS):
            tensors |= self._layer(f"layers.{layer}", hidden)
            for name in ("q_norm", "k_norm"):
                gain = QK_NORM_GAIN if layer == 0 else 1
                tensors[f"layers.{layer}.self_attn.{name}.weight"] = gain * self._ones()[:width]
        self._copy_anchor(tensors, normed_code)
        return tensors

    def _copy_anchor(self, tensors: Tensors, normed_code: float) -> None:
        shape = self._shape
        hidden, width = shape.hidden_size, shape.head_dim
        q, k, v, o = (tensors[f"layers.0.self_attn.{name}_proj.weight"] for name in "qkvo")
        for matrix in (q, k, v, o):
            matrix *= NOISE
        tensors["hidden_norm.weight"][-2:] = 0  # no key of the context resembles the anchor's
        q, k, v = (matrix.view(-1, width, hidden) for matrix in (q, k, v))  # [head, value, input]
        identity = torch.eye(width, dtype=torch.bfloat16, device=self._device)
        v[:, :, :width] += identity

        # RoPE turns the pairs (m, m + width / 2). The first two turn fast, and the last two hardly.
        still = width // 2 - 1
        k[:, :2, -2] = math.sqrt(1 / 2)
        k[:, still, -1], k[:, still - 1, -1] = MASK_KEY, math.sqrt(1 - MASK_KEY**2)
        for row in range(1, BLOCK_SIZE):
            for pair in range(2):
                angle = row * BLOCK_ROPE_THETA ** (-2 * pair / width)
                q[row, pair, -2:] = math.cos(angle) / 2
                q[row, pair + width // 2, -2:] = -math.sin(angle) / 2
            q[row, still, -2:] = math.sqrt(1 / 2)
            slot = slice(row * width, (row + 1) * width)
            o[slot, slot] += EMBEDDING_SCALE / normed_code * identity
