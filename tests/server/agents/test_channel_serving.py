"""The formats of Gemma 4 and gpt-oss through each API, from a model that recites in them."""

import json
import random
import re
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from transformers import PreTrainedTokenizerBase

from bench.server import Server, serve
from bench.tiny_models import TinyModel, gemma_model, gpt_oss_model, write_model
from tests.server.agents.families import FAMILIES, GEMMA, HARMONY, TEMPLATES, Family
from tests.server.agents.reciter import (
    ANSWER,
    CALLS,
    FREQUENCY_PENALTY,
    REASONING,
    SCHEMAS,
    TEXT,
    teach,
)
from tests.server.agents.schemas import Person, random_schema
from tests.server.agents.test_structured_output import as_format, finished, validate
from tests.server.harness import update_json
from tests.server.http.clients import anthropic_client, http_client, openai_client

QUESTION = {"role": "user", "content": "Will it rain?"}
QUOTE, NEXT = '<|"|>', ["<|end|>", "<|start|>", "assistant", "<|channel|>"]
# The turn with calls, and the one after their results. Gemma's tokens spell a space as ▁.
SCRIPTS = {
    GEMMA: [
        [
            *("model\n", "<|channel>", "thou", "ght\nI▁need", "▁the▁forecast.\n", "<channel|>"),
            *("One▁mom", "ent.", "<|tool_call>", "call:wea", "ther{city:", QUOTE, "Bern", QUOTE),
            *(",days:1", "2}", "<tool_call|>", "<|tool_call>", "call:now{}", "<tool_call|>"),
            "<|tool_response>",
        ],
        ["ght\n", "Good.", "<channel|>", "It▁will▁be", "▁sunny.", "<turn|>"],
    ],
    HARMONY: [
        [
            *("assistant", "<|channel|>", "analysis", "<|message|>", "I need", " the forecast."),
            *(*NEXT, "commentary", "<|message|>", "One mom", "ent.", *NEXT, "commentary to=func"),
            *("tions.weather ", "<|constrain|>", "json", "<|message|>"),
            *('{"city": "Bern", "days": 1', "2}", "<|call|>"),
        ],
        ["<|channel|>", "final", "<|message|>", "It will be", " sunny.", "<|return|>"],
    ],
}
BLANK = r"[▁ĠĉĊč\s]+|<0x(09|0A|0D|20)>"  # as the two vocabularies spell it
HEAT = 40  # at which the model's script hardly matters


@dataclass
class Served:
    family: Family
    server: Server
    tokenizer: PreTrainedTokenizerBase

    @property
    def calls(self) -> list[tuple[str, dict]]:
        return CALLS if self.family is GEMMA else CALLS[:1]

    def sampling(self, turn: int = 0, drafts: int = 3) -> dict:
        first, second = SCRIPTS[self.family]
        barred = [token for token in first if turn > 0 and token not in second]
        return {
            "frequency_penalty": FREQUENCY_PENALTY,
            "logit_bias": dict.fromkeys(self.tokenizer.convert_tokens_to_ids(barred), -100),
            "max_draft_tokens": drafts,
        }

    def at_random(self, odds: dict[str, float] | None = None, **fields) -> dict:
        """Tokens are nearly random, but tend to close what is open."""
        markers = self.tokenizer.added_tokens_decoder.values()
        blanks = [t for t in self.tokenizer.get_vocab() if re.fullmatch(BLANK, t)]
        odds = {
            **dict.fromkeys(blanks, -3),
            **{marker.content: 5 for marker in markers if marker.special},
            **dict.fromkeys('",:}]', 5.5),
            **dict.fromkeys(self.family.stops, 6),
            **dict.fromkeys("eEu", -9),  # a call with 1e999 or \ud800 comes back as text
        } | (odds or {})
        bias = {self.tokenizer.convert_tokens_to_ids(k): HEAT * value for k, value in odds.items()}
        body = {"messages": [QUESTION], "temperature": HEAT, "seed": 1, "max_tokens": 200}
        with http_client(self.server) as http:
            return http.post(
                "/v1/chat/completions", json=body | {"logit_bias": bias} | fields
            ).json()


def write_with_files_of(family: Family, folder: Path, model: TinyModel) -> PreTrainedTokenizerBase:
    tokenizer = family.make_tokenizer()
    words = {token for script in SCRIPTS[family] for token in script}
    tokenizer.add_tokens(sorted(words - tokenizer.get_added_vocab().keys()))
    write_model(folder, replace(model, vocab_size=len(tokenizer), max_positions=4096))
    tokenizer.chat_template = (TEMPLATES / f"{family.template}.jinja").read_text()
    tokenizer.save_pretrained(folder)
    stops = tokenizer.convert_tokens_to_ids(family.stops)
    update_json(folder / "config.json", eos_token_id=stops[0])
    update_json(folder / "generation_config.json", eos_token_id=stops, do_sample=False)
    return tokenizer


@pytest.fixture(scope="module", params=FAMILIES.values(), ids=FAMILIES)
def served(request, build_dir, device, tmp_path_factory):
    family, folder = request.param, tmp_path_factory.mktemp("channels")
    tokenizer = write_with_files_of(family, folder, TinyModel(layers=1))
    teach(folder, SCRIPTS[family], tokenizer.convert_tokens_to_ids(family.stops[0]))
    flags = [
        *("--model", folder, "--served-model-name", "m", "--device", device, "--cpu-threads", 1),
        *("--max-num-seqs", 4, "--speculative-config.model", folder, "--strict-requests"),
        *("--speculative-config.num-speculative-tokens", 3, "--speculative-config.adaptive=false"),
        *("--enable-auto-tool-choice", "--tool-call-parser", family.parsers[0]),
        *("--reasoning-parser", family.parsers[1]),
    ]
    with serve(build_dir, flags) as server:
        yield Served(family, server, tokenizer)


def chat_tools(schemas: dict = SCHEMAS, **fields) -> list[dict]:
    functions = [{"name": name, "parameters": schema} | fields for name, schema in schemas.items()]
    return [{"type": "function", "function": function} for function in functions]


@pytest.mark.parametrize(("drafts", "strict"), [(0, False), (1, False), (3, False), (3, True)])
def test_chat_completions(served, drafts, strict):
    request = {"model": "m", "tools": chat_tools(strict=strict), "reasoning_effort": "high"}
    first = request | {"messages": [QUESTION], "extra_body": served.sampling(drafts=drafts)}
    with openai_client(served.server) as api:
        with api.chat.completions.stream(**first) as stream:
            streamed = stream.get_final_completion()
        for [choice] in (streamed.choices, api.chat.completions.create(**first).choices):
            message = choice.message
            assert (message.reasoning, message.content) == (REASONING, TEXT)
            functions = [call.function for call in message.tool_calls]
            assert [(f.name, json.loads(f.arguments)) for f in functions] == served.calls
            assert choice.finish_reason == "tool_calls"
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": "sun"}
            for call in message.tool_calls
        ]
        [choice] = api.chat.completions.create(
            **request, messages=[QUESTION, message, *results], extra_body=served.sampling(turn=1)
        ).choices
    assert (choice.message.content, choice.finish_reason) == (ANSWER, "stop")


@pytest.mark.parametrize("drafts", [0, 3])
def test_responses(served, drafts):
    tools = [{"type": "function"} | tool["function"] for tool in chat_tools(strict=False)]
    request = {"model": "m", "tools": tools, "reasoning": {"effort": "high"}}
    first = request | {"input": [QUESTION], "extra_body": served.sampling(drafts=drafts)}
    with openai_client(served.server) as api:
        with api.responses.stream(**first) as stream:
            streamed = stream.get_final_response()
        for response in (streamed, api.responses.create(**first)):
            reasoning, message, *calls = response.output
            assert (reasoning.content[0].text, message.content[0].text) == (REASONING, TEXT)
            assert [(call.name, json.loads(call.arguments)) for call in calls] == served.calls
        results = [
            {"type": "function_call_output", "call_id": call.call_id, "output": "sun"}
            for call in calls
        ]
        answer = api.responses.create(
            **request,
            input=[QUESTION, *response.output, *results],
            extra_body=served.sampling(turn=1),
        )
    assert answer.output_text == ANSWER


@pytest.mark.parametrize("drafts", [0, 3])
def test_messages(served, drafts):
    tools = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]
    thinking = {"type": "enabled", "budget_tokens": 1024}
    request = {"model": "m", "tools": tools, "max_tokens": 100, "thinking": thinking}
    first = request | {"messages": [QUESTION], "extra_body": served.sampling(drafts=drafts)}
    with anthropic_client(served.server, "unused") as claude:
        with claude.messages.stream(**first) as stream:
            streamed = stream.get_final_message()
        for message in (streamed, claude.messages.create(**first)):
            thought, text, *calls = message.content
            assert (thought.thinking, text.text, message.stop_reason) == (
                REASONING,
                TEXT,
                "tool_use",
            )
            assert [(call.name, call.input) for call in calls] == served.calls
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": "sun"} for c in calls]
        turns = [
            {"role": "assistant", "content": message.content},
            {"role": "user", "content": results},
        ]
        answer = claude.messages.create(
            **request, messages=[QUESTION, *turns], extra_body=served.sampling(turn=1)
        )
    assert (answer.content[-1].text, answer.stop_reason) == (ANSWER, "end_turn")


def test_grpc(served):
    tools = [{"name": name, "parameters": json.dumps(schema)} for name, schema in SCHEMAS.items()]
    chat = {"messages": [QUESTION], "tools": tools, "reasoning_effort": "high"}
    request = {"chat": chat, "sampling": {"frequency_penalty": FREQUENCY_PENALTY}}
    client = served.server.client
    for drafts in (0, 3):
        parts = list(client.stream(**request, speculation={"max_draft_tokens": drafts}))
        assert "".join(part.reasoning for part in parts) == REASONING
        assert "".join(part.text for part in parts) == TEXT
        calls = [call for part in parts for call in part.tool_calls]
        assert [(call.name, json.loads(call.arguments)) for call in calls] == served.calls
    info = client.server_info()
    assert (info.tool_call_parser, info.reasoning_parser) == served.family.parsers


def test_each_stop_token_of_the_generation_config_ends_a_reply(served):
    for stop in served.family.stops:
        reply = served.at_random({stop: 100}, return_token_ids=True)
        assert reply["choices"][0]["token_ids"] == [served.tokenizer.convert_tokens_to_ids(stop)]


def valid_calls(reply: dict, schemas: dict) -> list[list[str]]:
    """Returns the names that each choice has called."""
    calls = [
        [c["function"] for c in m.get("tool_calls", [])] for m in finished(reply, "tool_calls")
    ]
    for call in (call for turn in calls for call in turn):
        validate(call["arguments"], schemas[call["name"]])
    return [[call["name"] for call in turn] for turn in calls]


def test_required_and_named_calls_come_after_the_reasoning(served):
    schemas = SCHEMAS | {"meet": Person.model_json_schema()}
    request = {"tools": chat_tools(schemas), "reasoning_effort": "high", "n": 12}
    reply = served.at_random(**request, tool_choice="required")
    assert not finished(reply)
    messages = finished(reply, "tool_calls")
    assert {message["content"] for message in messages} == {None}
    assert any(message["reasoning"] for message in messages)
    assert len({name for names in valid_calls(reply, schemas) for name in names}) > 1
    plain = served.at_random(**request, tool_choice="required", max_draft_tokens=0)
    assert valid_calls(plain, schemas) == valid_calls(reply, schemas)

    named = {"type": "function", "function": {"name": "meet"}}
    turns = valid_calls(served.at_random(**request, tool_choice=named), schemas)
    assert len(turns) >= 6
    assert all(names == ["meet"] for names in turns)


@pytest.mark.parametrize(
    ("family", "make"), [(GEMMA, gemma_model), (HARMONY, gpt_oss_model)], ids=FAMILIES
)
def test_a_model_of_the_family_needs_no_flag(build_dir, device, tmp_path, family, make):
    tokenizer = write_with_files_of(family, tmp_path, make())
    flags = ["--model", tmp_path, "--device", device, "--cpu-threads", 1, "--max-num-seqs", 4]
    with serve(build_dir, flags) as server:
        info = server.client.server_info()
        assert (info.tool_call_parser, info.reasoning_parser) == family.parsers
        request = {"tools": chat_tools(), "tool_choice": "required", "reasoning_effort": "low"}
        assert valid_calls(Served(family, server, tokenizer).at_random(**request, n=4), SCHEMAS)


def test_strict_tools_allow_an_answer_or_valid_calls(served):
    reply = served.at_random(tools=chat_tools(strict=True), reasoning_effort="high", n=24)
    assert finished(reply)
    assert valid_calls(reply, SCHEMAS)


@pytest.mark.parametrize("served", [GEMMA], ids=["gemma4"], indirect=True)
def test_random_arguments_in_gemmas_syntax_are_enforced_or_refused(served):
    rng, valid = random.Random(3), 0
    for _ in range(25):
        inner = random_schema(rng)
        schema = {"$defs": inner.pop("$defs"), "properties": {"v": inner}, "required": ["v"]}
        tools = chat_tools({"f": schema})
        reply = served.at_random(
            tools=tools,
            tool_choice="required",
            parallel_tool_calls=False,
            n=4,
            max_draft_tokens=0,
        )
        if "error" in reply:
            assert re.search("cannot be enforced|admits no|multipleOf", reply["error"]["message"])
            continue
        assert not finished(reply), schema
        valid += len(valid_calls(reply, {"f": schema}))
    assert valid > 30


def test_a_structured_answer_comes_after_the_reasoning(served):
    thinking = {"reasoning_effort": "high", "n": 12}
    messages = finished(served.at_random(response_format=as_format(SCHEMAS["weather"]), **thinking))
    for message in messages:
        validate(message["content"], SCHEMAS["weather"])
    assert any(message["reasoning"] for message in messages)
    reply = served.at_random(structured_outputs={"choice": ["final", "analysis"]}, **thinking)
    assert {message["content"] for message in finished(reply)} == {"final", "analysis"}


def test_what_the_format_cannot_enforce_is_refused(served):
    if served.family is GEMMA:
        tools = chat_tools({"f": {"properties": {"a": {"const": {"b:c": 1}}}}})
        fields, words = {"tools": tools, "tool_choice": "required"}, 'the key "b:c"'
    else:
        outputs = {"json_object": True, "disable_any_whitespace": True}
        fields, words = {"structured_outputs": outputs}, "disable_any_whitespace"
    assert words in served.at_random(**fields)["error"]["message"]
