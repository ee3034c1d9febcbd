"""The drafters of bench.train that read the target's states, without their training."""

import torch
from transformers import PreTrainedConfig

from bench.train.distil import DRAFTERS, drafters_for
from bench.train.drafter import Drafter

HEADS = [name for name in DRAFTERS if name != "draft"]


def untrained_head(name: str, config: PreTrainedConfig) -> Drafter:
    """EAGLE-3's vocabulary is the target's even ids."""
    head = drafters_for(config)[name](config)
    if name == "eagle3":
        head.d2t += torch.arange(len(head.d2t))
        head.t2d[::2] = True
    return head
