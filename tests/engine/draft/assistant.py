"""Writes Gemma 4's assistant with Transformers, which is also the reference for its logits."""

from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from bench.tiny_models import randomise_gemma
from tests.engine.draft.checkpoints import WINDOW, Written
from tests.engine.model.parity import load_reference
from tests.support.reference_drafters import StepLogits, randomise


@dataclass(frozen=True)
class Assistant:
    ordered: bool = False
    tied: bool = True
    method = "mtp"
    layers = 2
    fp8_target = False

    def write(self, folder: Path, target: Path) -> Written:
        backbone = AutoConfig.from_pretrained(target)
        text = backbone.to_dict() | {
            "hidden_size": 72,
            "num_attention_heads": 2,
            "num_hidden_layers": self.layers,
            "num_kv_shared_layers": self.layers,
            "layer_types": backbone.layer_types[: self.layers],
            "per_layer_config": {1: backbone.to_dict()["per_layer_config"]["1"]},
            "hidden_size_per_layer_input": 0,
            "vocab_size_per_layer_input": 0,
            "final_logit_softcapping": None,
            "enable_moe_block": False,
        }
        config = AutoConfig.for_model(
            backbone.model_type.replace("_text", "_assistant"),
            text_config=text,
            backbone_hidden_size=backbone.hidden_size,
            use_ordered_embeddings=self.ordered,
            num_centroids=48,
            centroid_intermediate_top_k=20,
            tie_word_embeddings=self.tied,
        )
        model = AutoModelForCausalLM.from_config(config)
        generator = torch.Generator().manual_seed(0)
        randomise(model)
        randomise_gemma(model, generator)
        if self.ordered:
            ordering = torch.randperm(backbone.vocab_size, generator=generator)
            model.masked_embedding.token_ordering.copy_(ordering)
        model.bfloat16().save_pretrained(folder)
        model = load_reference(folder)
        return Written(target, str(folder), assistant_logits(model), model)


def assistant_logits(model, *, window: int = WINDOW, position_step: int = 0) -> StepLogits:
    """As Transformers' candidate generator runs it after a step without drafts.

    The target's cache then holds a whole window of positions before the anchor.
    """

    def logits(text, drafts):
        anchor = text.tokens.shape[1] - 1
        known = text.target.model(
            text.tokens[:, :-1], use_cache=False, return_shared_kv_states=True
        )
        kv = dict(known.shared_kv_states)
        kv["sliding_attention"] = tuple(x[:, :, -window:] for x in kv["sliding_attention"])
        feature, rows = known.last_hidden_state[:, -1:], []
        for index, token in enumerate([text.tokens[0, -1], *drafts[:-1]]):
            embedding = text.target.get_input_embeddings()(torch.tensor([[token]]))
            out = model(
                inputs_embeds=torch.cat([embedding, feature], -1),
                position_ids=torch.tensor([[anchor + index * position_step]]),
                shared_kv_states=kv,
            )
            feature, row = out.last_hidden_state, out.logits[0, 0]
            if model.config.use_ordered_embeddings:  # it fills in a value below all the others
                row = row.masked_fill(row == row.min(), -torch.inf)
            rows.append(row)
        return torch.stack(rows)

    return logits
