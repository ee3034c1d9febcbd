"""Byte-level tokenizers, trained on the corpus with the pipelines of Llama 3, Qwen and gpt-oss."""

import functools
import json

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import PreTrainedTokenizerFast

from bench.text.pipelines import QWEN_WORDS
from tests.server.text.corpus import CORPUS, random_strings

LLAMA3_WORDS = QWEN_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
O200K_WORDS = "|".join(
    [
        *(
            rf"[^\r\n\p{{L}}\p{{N}}]?{word}(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
            for word in (f"{_UPPER}*{_LOWER}+", f"{_UPPER}+{_LOWER}*")
        ),
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]
)
HARMONY_MARKERS = [
    "<|start|>",
    "<|end|>",
    "<|message|>",
    "<|channel|>",
    "<|constrain|>",
    "<|call|>",
]
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]


def then_bytes(*steps):
    return pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


@functools.cache
def trained_json(words: str | None) -> str:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = then_bytes(*([pre.Split(Regex(words), "isolated")] if words else []))
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=2500, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(CORPUS + random_strings(300, seed=0), trainer)
    return tokenizer.to_str()


def trained(words: str | None = None) -> Tokenizer:
    """Without `words`, merges span all kinds of boundary, so a misplaced cut changes the ids."""
    return Tokenizer.from_str(trained_json(words))


def llama3() -> Tokenizer:
    file = json.loads(trained_json(LLAMA3_WORDS))
    file["model"]["ignore_merges"] = True
    del file["model"]["merges"][-600:]  # leaves tokens that only a whole word can reach
    tokenizer = Tokenizer.from_str(json.dumps(file))
    begin = "<|begin_of_text|>"
    tokenizer.add_special_tokens([begin, "<|eot_id|>"])
    template = processors.TemplateProcessing(
        single=f"{begin} $A", special_tokens=[(begin, tokenizer.token_to_id(begin))]
    )
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def qwen() -> Tokenizer:
    tokenizer = trained(QWEN_WORDS)
    tokenizer.normalizer = norm.NFC()
    tokenizer.post_processor = processors.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    return tokenizer


def o200k_harmony() -> PreTrainedTokenizerFast:
    tokenizer = trained()
    tokenizer.model.ignore_merges = True
    tokenizer.pre_tokenizer = then_bytes(pre.Split(Regex(O200K_WORDS), "isolated"))
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.add_special_tokens(HARMONY_MARKERS)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<|startoftext|>",
        eos_token="<|return|>",
        pad_token="<|endoftext|>",
    )
