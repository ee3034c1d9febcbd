"""Structured output and enforced calls. The model is random, so only the grammar keeps it valid."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from tokenizers import Tokenizer

from bench.server import serve
from bench.tiny_models import TOKENIZER_SIZE, TinyModel, write_draft, write_model
from bench.train.tokenizer import EOS_TOKEN_ID
from tests.server.agents.reciter import CALLS, REASONING, SCHEMAS, TEXT
from tests.server.agents.schemas import MODELS, UNENFORCED, Adoption, random_pattern, random_schema
from tests.server.harness import failure_of
from tests.server.http.clients import http_client

CHAT = "/v1/chat/completions"
QUESTION = {"role": "user", "content": "Go"}
HEAT = 30
SPECIAL = ["[TOOL_CALLS]", "[ARGS]", "<|tool_call|>", "<|python_tag|>"]
TEMPLATE = (
    "{% for m in messages %}{{ m.content }}{% endfor %}"
    "<think>{{ '</think>' if not enable_thinking }}"
)
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": schema}}
    for name, schema in (SCHEMAS | {"adopt": Adoption.model_json_schema()}).items()
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = write_model(
        tmp_path_factory.mktemp("random"),
        TinyModel(vocab_size=TOKENIZER_SIZE + 8, max_positions=4096),
    )
    tokenizer = Tokenizer.from_file(str(made / "tokenizer.json"))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", "</think>", "</parameter>"])
    tokenizer.save(str(made / "tokenizer.json"))
    (made / "chat_template.jinja").write_text(TEMPLATE)
    return made


@pytest.fixture(scope="module")
def token(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id


@pytest.fixture(scope="module")
def flags(folder, device, tmp_path_factory):
    return [
        *("--model", folder, "--device", device, "--cpu-threads", 1, "--max-num-seqs", 4),
        *("--speculative-config.model", write_draft(tmp_path_factory.mktemp("draft"), folder)),
        *("--speculative-config.num-speculative-tokens", 2, "--speculative-config.adaptive=false"),
    ]


@pytest.fixture(scope="module")
def server(build_dir, flags):
    with serve(build_dir, flags) as running:
        yield running


@pytest.fixture(scope="module")
def ask(server, token):
    """Sends a chat. Its tokens are nearly random, but tend to close what is open."""
    odds = {token(text): 4 for text in ('"', ",", "}", "]", "</parameter>", "</think>")}
    odds |= {token(text): -2 for text in "ĠĉĊč"} | {EOS_TOKEN_ID: 5}  # white space
    odds |= {token(text): -9 for text in "eEu"}  # a call with 1e999 or \ud800 comes back as text

    def post(running=server, bias=None, **fields):
        body = {"messages": [QUESTION], "temperature": HEAT, "seed": 1, "max_tokens": 400}
        body["logit_bias"] = {key: HEAT * value for key, value in (odds | (bias or {})).items()}
        with http_client(running) as http:
            return http.post(CHAT, json=body | fields).json()

    return post


def as_format(schema: dict) -> dict:
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def finished(reply: dict, reason: str = "stop") -> list[dict]:
    return [choice["message"] for choice in reply["choices"] if choice["finish_reason"] == reason]


def validate(text: str, schema: dict) -> None:
    checker = jsonschema.FormatChecker(["uuid", "ipv4", "email", "date"])
    try:
        jsonschema.Draft202012Validator(schema, format_checker=checker).validate(json.loads(text))
    except (ValueError, jsonschema.ValidationError) as error:
        pytest.fail(f"{text!r} is not valid under {schema}: {error}", pytrace=False)


def test_a_random_schema_is_enforced_or_refused_by_name(ask):
    rng = random.Random(1)
    valid, refused = 0, set()
    for _ in range(80):
        schema = random_schema(rng)
        reply = ask(response_format=as_format(schema), n=3, max_tokens=150)
        if "error" in reply:
            message = reply["error"]["message"]
            keyword = re.search(
                r"(\w+) (cannot be enforced|admits no)|(multipleOf|pattern)", message
            )
            assert keyword, (message, schema)
            refused.add(keyword[1] or keyword[3])
            continue
        assert not any(f'"{keyword}"' in json.dumps(schema) for keyword in UNENFORCED)
        for message in finished(reply):
            validate(message["content"], schema)
            valid += 1
    assert valid > 130
    assert {"oneOf", "allOf"} < refused


def test_random_patterns_are_enforced(ask, token):
    rng = random.Random(1)
    patterns = [r"a(\.b+)?", "(ab+|c){2,}", *(random_pattern(rng) for _ in range(38))]
    schema = {"prefixItems": [{"pattern": f"^{p}$"} for p in patterns], "minItems": len(patterns)}
    reply = ask(response_format=as_format(schema), bias={token('"'): 1}, n=12, max_tokens=1000)
    assert len(finished(reply)) == 12
    for message in finished(reply):
        for pattern, text in zip(patterns, json.loads(message["content"]), strict=True):
            assert re.fullmatch(pattern, text), (pattern, text)


@pytest.mark.parametrize("model", MODELS)
def test_pydantics_schemas_are_enforced_with_and_without_drafts(ask, model):
    schema = model.model_json_schema()
    reply = ask(response_format=as_format(schema), n=4)
    assert len(finished(reply)) >= 2
    for message in finished(reply):
        validate(message["content"], schema)
        model.model_validate_json(message["content"])
        assert next(iter(json.loads(message["content"]))) == next(iter(model.model_fields))
    assert reply["usage"]["completion_tokens_details"]["accepted_prediction_tokens"] > 0
    plain = ask(response_format=as_format(schema), n=4, max_draft_tokens=0)
    assert plain["choices"] == reply["choices"]


@pytest.mark.parametrize(
    ("schema", "path"),
    [
        *(({keyword: value}, keyword) for keyword, value in UNENFORCED.items()),
        ({"items": {"anyOf": [{}, {}], "minimum": 1}}, "items.minimum"),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"not": {}}}}, "$defs.A.not"),
        ({"$ref": "other.json"}, "$ref"),
        ({"type": "string", "format": "colour"}, "format"),
        ({"pattern": "a", "maxLength": 3}, "maxLength"),
        ({"type": "number", "multipleOf": 0.5}, "multipleOf"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf"),
        ({"type": "object", "minProperties": 2}, "minProperties"),
        ({"required": ["a"], "additionalProperties": False}, "required[0]"),
        ({"type": "text"}, "type"),
    ],
)
def test_a_keyword_that_would_not_be_enforced_is_refused(ask, schema, path):
    error = ask(response_format=as_format(schema))["error"]
    assert error["param"] == f"response_format.json_schema.schema.{path}"


TAG = {"begin": "<a>", "end": "</a>"}
TAGGED = TAG | {"type": "tag", "content": {"type": "json_schema", "json_schema": {"const": 1}}}


@pytest.mark.parametrize(
    ("outputs", "pattern"),
    [
        ({"regex": r"[a-f]{3}-\d"}, r"[a-f]{3}-\d"),
        ({"choice": ["yes", "no", 'é"\n']}, 'yes|no|é"\n'),
        ({"grammar": 'root ::= "(" root ")" | "x"'}, r"\(*x\)*"),
        ({"json": {"const": "a", "enum": ["a"]}}, '"a"'),
        ({"json_object": True}, r"(?s)\{.*\}"),
        ({"json": SCHEMAS["now"], "disable_any_whitespace": True}, r"\{\}"),
        ({"structural_tag": json.dumps({"type": "structural_tag", "format": TAGGED})}, "<a>1</a>"),
    ],
)
def test_each_kind_of_structured_output(ask, outputs, pattern):
    messages = finished(ask(structured_outputs=outputs, n=4))
    assert messages
    assert all(re.fullmatch(pattern, message["content"]) for message in messages)


def test_the_older_form_of_a_structural_tag_is_checked_too(ask):
    def tag(schema):
        return {
            "type": "structural_tag",
            "structures": [TAG | {"schema": schema}],
            "triggers": ["<a"],
        }

    assert "choices" in ask(response_format=tag({"const": 1}))
    error = ask(response_format=tag({"not": {}}))["error"]
    assert error["param"] == "response_format.structures[0].schema.not"


def test_white_space_is_bounded(ask, token):
    reply = ask(
        response_format=as_format(SCHEMAS["weather"]), bias={token("Ċ"): 100}, max_tokens=999
    )
    [message] = finished(reply)
    validate(message["content"], SCHEMAS["weather"])


def test_a_schema_or_a_required_call_applies_after_the_reasoning(ask, token):
    thinking = {"reasoning_effort": "high", "n": 4, "bias": {token("</think>"): 2.5}}
    answers = finished(ask(response_format=as_format(SCHEMAS["weather"]), **thinking))
    for message in answers:
        validate(message["content"], SCHEMAS["weather"])
    calls = finished(ask(tools=TOOLS, tool_choice="required", **thinking), "tool_calls")
    for messages in (answers, calls):
        assert any(message.get("reasoning") for message in messages), messages


def check_calls(reply: dict) -> list[list[str]]:
    """Returns the names that each choice has called."""
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOLS}
    names = []
    for choice in reply["choices"]:
        calls = [call["function"] for call in choice["message"].get("tool_calls", [])]
        for call in calls:
            validate(call["arguments"], schemas[call["name"]])
        names.append([call["name"] for call in calls])
    return names


@pytest.mark.parametrize(
    ("parser", "marker"),
    [
        ("hermes", "<tool_call>"),
        ("qwen3_xml", "<tool_call>"),
        ("llama3_json", "<|python_tag|>"),
        ("mistral", "[TOOL_CALLS]"),
        ("granite", "<|tool_call|>"),
    ],
)
def test_required_named_and_strict_calls_in_each_format(
    build_dir, flags, ask, token, parser, marker
):
    with serve(build_dir, [*flags, "--tool-call-parser", parser]) as running:
        reply = ask(running, tools=TOOLS, tool_choice="required", n=6)
        assert not finished(reply)
        assert [m["content"] for m in finished(reply, "tool_calls")].count(None) >= 3
        assert len({name for names in check_calls(reply) for name in names}) > 1

        named = {"type": "function", "function": {"name": "adopt"}}
        assert check_calls(ask(running, tools=TOOLS, tool_choice=named, n=3)) == [["adopt"]] * 3

        strict = [tool | {"function": tool["function"] | {"strict": True}} for tool in TOOLS]
        eager = {token(marker): 4, EOS_TOKEN_ID: 4}
        reply = ask(running, bias=eager, tools=strict, parallel_tool_calls=False, n=8)
        assert {len(names) for names in check_calls(reply)} == {0, 1}
        assert all('"name"' not in m["content"] for m in finished(reply))


def test_xml_cannot_bound_a_parameters_string(build_dir, flags, ask):
    tool = {
        "type": "function",
        "function": {"name": "f", "parameters": MODELS[0].model_json_schema()},
    }
    with serve(build_dir, [*flags, "--tool-call-parser", "qwen3_xml"]) as running:
        error = ask(running, tools=[tool], tool_choice="required")["error"]
    assert "minLength cannot be enforced" in error["message"]


def test_with_tools_and_a_schema_a_reply_is_either(ask):
    reply = ask(tools=TOOLS[1:2], response_format=as_format(SCHEMAS["weather"]), n=12)
    assert finished(reply, "tool_calls")
    assert finished(reply)
    for message in finished(reply):
        validate(message["content"], SCHEMAS["weather"])


def test_strict_tools_leave_a_valid_reply_as_it_is(api):
    tools = [tool | {"function": tool["function"] | {"strict": True}} for tool in TOOLS]
    reply = api.chat.completions.create(model="reciter", messages=[QUESTION], tools=tools)
    message = reply.choices[0].message
    assert (message.reasoning, message.content) == (REASONING, TEXT)
    assert [
        (c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls
    ] == CALLS


def test_grpc_has_structured_output(server):
    def generate(**fields):
        return server.client.generate(prompt="Go", **fields).text

    assert generate(structured_output={"choice": {"values": ["left", "right"]}}) in (
        "left",
        "right",
    )
    assert generate(structured_output={"json_schema": '{"const": "é"}'}) == '"é"'
    _, details = failure_of(lambda: generate(structured_output={"json_schema": '{"not": {}}'}))
    assert details == "structured_output.not cannot be enforced"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"structured_outputs": {"regex": "("}}, "structured_outputs.regex: "),
        ({"structured_outputs": {"grammar": "root ::= other"}}, "structured_outputs.grammar: "),
        ({"structured_outputs": {"json": "{"}}, "structured_outputs.json is not JSON"),
        ({"structured_outputs": {"json": {"$ref": "#"}}}, "structured_outputs.json"),
        ({"structured_outputs": {"choice": []}}, "has no choices"),
        ({"structured_outputs": {}}, "needs one of"),
        ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "cannot be combined"),
        ({"structured_outputs": {"regex": "a"}, "ignore_eos": True}, "ignore_eos"),
        ({"structured_outputs": {"regex": "a" * (2**20 + 1)}}, "the limit is 1048576"),
        ({"response_format": as_format({"anyOf": [{}] * 10_000})}, "more than 10000 subschemas"),
    ],
)
def test_a_bad_grammar_is_refused_with_its_field(ask, fields, words):
    error = ask(**fields)["error"]
    assert words in error["message"]
    assert error["type"] == "invalid_request_error"


def test_a_grammar_that_compiles_for_long_holds_up_no_other_request(server, ask):
    slow = {f"p{i}": {"type": "string", "pattern": f"^(\\w|-){{1,{i + 50}}}$"} for i in range(4000)}
    output = {"json_schema": json.dumps({"properties": slow})}
    waiting = server.client.stream(prompt="Go", structured_output=output)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(next, waiting)
        assert finished(ask(structured_outputs={"choice": ["not", "cached"]}))
        assert not first.done()
        waiting.cancel()
