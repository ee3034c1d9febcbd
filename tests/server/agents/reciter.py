"""A model that recites a script, so that tests know each token of a real server's reply.

Its layers add nothing, and its LM head maps each token of the script to the next. Where a token has
several successors, a frequency penalty makes the model take them in turn.
"""

import math
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from bench.tiny_models import TOKENIZER_SIZE, TinyModel, write_model
from bench.train.tokenizer import EOS_TOKEN, EOS_TOKEN_ID

FREQUENCY_PENALTY = 2

# The tokens cut markers and arguments at awkward places.
FIRST_TURN = [
    *("<|assistant|>", "<think>", "\nI need the", " forecast.\n", "</think>"),
    *("\n\nOne mom", "ent.\n<tool", '_call>\n{"name": "wea'),
    *('ther", "arguments": {"city": "Bern", "days": 1', "2}}\n</tool_call>\n<tool_ca"),
    *('ll>\n{"name": "now", "arguments": {}}\n</', "tool_call>", EOS_TOKEN),
]
AFTER_RESULTS = ["<|answer|>", "It will be", " sunny.", EOS_TOKEN]

REASONING, TEXT, ANSWER = "I need the forecast.", "One moment.", "It will be sunny."
CALLS = [("weather", {"city": "Bern", "days": 12}), ("now", {})]
SCHEMAS = {
    "weather": {
        "type": "object",
        "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
        "required": ["city", "days"],
    },
    "now": {"type": "object", "properties": {}},
}

TEMPLATE = """\
{{ tools | tojson }}
{% for m in messages %}
{% if m.role == 'system' and not loop.first %}{{ raise_exception('too late') }}{% endif %}
[{{ m.role }}]{{ m.reasoning_content }}|{{ m.content }}
{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}
{% endfor %}
{% if messages[-1].role == 'tool' %}<|answer|>
{%- else %}<|assistant|>{{ '<think></think>' if enable_thinking is false }}{% endif %}"""


def write_reciter(folder: Path) -> Path:
    write_model(folder, TinyModel(layers=1, vocab_size=TOKENIZER_SIZE + 32, max_positions=4096))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens([FIRST_TURN[0], AFTER_RESULTS[0]])
    tokenizer.add_tokens(FIRST_TURN[1:-1] + AFTER_RESULTS[1:-1])
    tokenizer.save(str(folder / "tokenizer.json"))
    teach(folder, [FIRST_TURN, AFTER_RESULTS], EOS_TOKEN_ID)
    return folder


def teach(folder: Path, scripts: list[list[str]], end_token: int) -> None:
    """Each script begins with the prompt's last token. Of two scripts, the earlier one wins."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    successors = defaultdict(dict)  # and how often the reply holds each by then
    for script in scripts:
        ids = [tokenizer.token_to_id(token) for token in script]
        for place, (token, following) in enumerate(pairwise(ids), start=1):
            successors[token].setdefault(following, ids[1:place].count(following))

    tensors = load_file(folder / "model.safetensors")
    for name, tensor in tensors.items():
        tensor.fill_(1 if "norm" in name else 0)
    embedding, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
    gain = math.sqrt(head.shape[1])  # of the last norm
    embedding[:, 0], head[end_token, 0] = 1, 30 / gain  # any other token ends the reply
    for column, (token, options) in enumerate(successors.items(), start=1):
        embedding[token, 0], embedding[token, column] = 0, 1
        for rank, (following, count) in enumerate(options.items()):
            head[following, column] = (30 - rank / 2 + FREQUENCY_PENALTY * count) / gain
    save_file(tensors, folder / "model.safetensors")
