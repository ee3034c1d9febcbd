"""Request bodies, schemas, and replies in each chat format."""

import json
import random
from collections.abc import Iterator

from tests.server.agents.schemas import MODELS, random_scalar
from tests.server.chat.conversations import PLAIN, tool_use

ARGUMENTS = json.dumps({"s": 'é"}', "i": [1, -2.5e3, None, True], "o": {}}, ensure_ascii=False)
CALL = f'{{"name": "f", "arguments": {ARGUMENTS}}}'
THOUGHT = "<think>\nHm.\n</think>\n\nSo. "
NEXT = "<|end|><|start|>assistant"
# The places of the formats of calls and of reasoning in server/reply/formats.cc, and a reply.
REPLIES = [
    (0, 0, THOUGHT + f"<tool_call>\n{CALL}\n</tool_call>\n" * 2),
    (
        1,
        0,
        f"{THOUGHT}<tool_call>\n<function=f>\n<parameter=s>\n007\n</parameter>\n"
        "<parameter=i>\n['\\x41', None]\n</parameter>\n</function>\n</tool_call>",
    ),
    (2, 4, f'<|python_tag|>{{"name": "f", "parameters": {ARGUMENTS}}}'),
    (3, 1, f"[THINK]Hm.[/THINK][TOOL_CALLS]f[CALL_ID]a1[ARGS]{ARGUMENTS}"),
    (4, 4, f"[TOOL_CALLS][{CALL}, {CALL}]"),
    (5, 4, f"[{CALL}] <|tool_call|>[{CALL}]"),
    (
        6,
        2,
        '<|channel>thought\nHm.<channel|>So.<|tool_call>call:f{s:<|"|>é}<|"|>,i:[1,None,{a:"b"}]}'
        "<tool_call|><|channel>thought\nAgain.<|tool_call>call:g{}<tool_call|>",
    ),
    (
        7,
        3,
        f"<|channel|>analysis<|message|>Hm.{NEXT}<|channel|>commentary<|message|>So.{NEXT}"
        f"<|channel|>commentary to=functions.f <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
    ),
    (7, 3, f" to=f<|channel|>analysis<|message|>{{}}{NEXT}<|channel|>final It is é.<|return|>"),
]


def replies() -> Iterator[bytes]:
    kinds = {"s": {"type": "string"}, "i": {"anyOf": [{"$ref": "#"}, {"type": "array"}]}}
    schema = json.dumps({"properties": kinds})
    for calls, reasoning, reply in REPLIES:
        for options in "01359":
            yield f"{calls}{reasoning}{options}{schema}\0{reply}".encode()


def bodies() -> Iterator[bytes]:
    for messages in (*PLAIN[:4], tool_use("a1b2")):
        body = {"messages": messages, "seed": 2**64 - 1, "top_p": 1e-7, "stop": ["🐎\n", None]}
        yield json.dumps(body).encode()
        yield json.dumps(body, indent=1, ensure_ascii=False).encode()


def schemas() -> Iterator[bytes]:
    rng = random.Random(0)
    scalars = [schema for _ in range(40) if "type" in (schema := random_scalar(rng))]
    for schema in [model.model_json_schema() for model in MODELS] + scalars:
        yield json.dumps(schema).encode()
