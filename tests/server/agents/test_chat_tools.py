"""Tool calls and reasoning through chat completions and gRPC."""

import json

import pytest
from openai import BadRequestError
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from bench.server import serve
from tests.server.agents.reciter import ANSWER, CALLS, FIRST_TURN, REASONING, SCHEMAS, TEXT
from tests.server.http.clients import events_of, http_client

CHAT = "/v1/chat/completions"
TOOLS = [{"type": "function", "function": {"name": n, "parameters": s}} for n, s in SCHEMAS.items()]
QUESTION = {"role": "user", "content": "Will it rain?"}
REQUEST = {"model": "reciter", "messages": [QUESTION], "tools": TOOLS}


def calls_of(message) -> list[tuple[str, dict]]:
    return [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or []]


@pytest.mark.parametrize("drafts", range(4))
def test_whole_and_streamed_replies_agree_however_tokens_are_grouped(api, drafts):
    request = REQUEST | {"extra_body": {"max_draft_tokens": drafts}}
    whole = api.chat.completions.create(**request)
    with api.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion()
    for [choice] in (whole.choices, streamed.choices):
        message = choice.message
        assert (message.reasoning, message.reasoning_content) == (REASONING, REASONING)
        assert (message.content, calls_of(message)) == (TEXT, CALLS)
        assert choice.finish_reason == "tool_calls"
        assert len({call.id for call in message.tool_calls}) == 2
    details = whole.usage.completion_tokens_details
    assert details.reasoning_tokens == 4
    assert (details.accepted_prediction_tokens > 0) == (drafts > 0)


def test_replies_with_calls_fit_openais_schemas(http):
    ChatCompletion.model_validate(http.post(CHAT, json=REQUEST).json(), strict=True)
    for event in events_of(http.post(CHAT, json=REQUEST | {"stream": True}).content):
        ChatCompletionChunk.model_validate(event, strict=True)


def test_results_go_back_in_the_history(api, reciter):
    message = api.chat.completions.create(**REQUEST).choices[0].message
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": f"result {i}"}
        for i, call in enumerate(message.tool_calls)
    ]
    request = REQUEST | {"messages": [QUESTION, message, *results]}
    reply = api.chat.completions.create(**request, extra_body={"return_token_ids": True})
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (ANSWER, "stop")
    assert reciter.client.detokenize(reply.prompt_token_ids).endswith(
        f"[assistant]{REASONING}|{TEXT}\n"
        '<tool_call>{"name": "weather", "arguments": {"city": "Bern", "days": 12}}</tool_call>'
        '<tool_call>{"name": "now", "arguments": {}}</tool_call>'
        "[tool]|result 0\n[tool]|result 1\n<|answer|>"
    )


def test_without_parallel_calls_the_reply_ends_at_the_first(api):
    [choice] = api.chat.completions.create(**REQUEST, parallel_tool_calls=False).choices
    assert (calls_of(choice.message), choice.finish_reason) == (CALLS[:1], "tool_calls")


def test_under_tool_choice_none_the_model_sees_no_tools_and_all_is_text(api):
    reply = api.chat.completions.create(**REQUEST, tool_choice="none")
    bare = api.chat.completions.create(model="reciter", messages=[QUESTION])
    assert reply.usage.prompt_tokens == bare.usage.prompt_tokens
    assert reply.choices[0].message.content == "".join(FIRST_TURN[5:-1]).lstrip()
    assert (reply.choices[0].message.tool_calls, reply.choices[0].finish_reason) == (None, "stop")


def test_a_reply_that_is_cut_short(api):
    [thinking] = api.chat.completions.create(**REQUEST, max_tokens=2).choices
    assert (thinking.message.reasoning, thinking.message.content) == ("I need the", "")
    [calling] = api.chat.completions.create(**REQUEST, max_tokens=7).choices
    assert calling.message.content == TEXT + '\n<tool_call>\n{"name": "wea'
    assert (calling.message.tool_calls, calling.finish_reason) == (None, "length")


def test_several_streamed_choices_first_appear_in_order(api):
    with api.chat.completions.stream(**REQUEST, n=4) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        choices = stream.get_final_completion().choices
    opening = [(chunk.choices[0].index, chunk.choices[0].delta.role) for chunk in chunks[:4]]
    assert opening == [(index, "assistant") for index in range(4)]
    assert [calls_of(choice.message) for choice in choices] == [CALLS] * 4


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tools": TOOLS + TOOLS}, '"weather" twice'),
        ({"tools": [{"type": "function", "function": {"name": "a b"}}]}, '"a b"'),
        ({"tools": [{"type": "custom"}]}, r"tools\[0\].type"),
        ({"tool_choice": {"type": "function", "function": {"name": "x"}}}, "not among the tools"),
        ({"tools": [], "tool_choice": "required"}, "there are no tools"),
        ({"reasoning_effort": "huge"}, "reasoning_effort"),
    ],
)
def test_bad_tools_are_refused_with_the_cause(api, fields, words):
    with pytest.raises(BadRequestError, match=words):
        api.chat.completions.create(**REQUEST | fields)


def test_a_strict_server_refuses_an_unknown_field(http):
    assert http.post(CHAT, json=REQUEST | {"chat_id": 1}).json()["error"]["param"] == "chat_id"


def test_grpc_has_calls_and_reasoning(reciter):
    tools = [{"name": name, "parameters": json.dumps(schema)} for name, schema in SCHEMAS.items()]
    parts = list(reciter.client.stream(chat={"messages": [QUESTION], "tools": tools}))
    calls = [call for part in parts for call in part.tool_calls]
    assert "".join(part.reasoning for part in parts) == REASONING
    assert "".join(part.text for part in parts) == TEXT
    assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
    assert (parts[-1].finish_reason, parts[-1].usage.reasoning_tokens) == (3, 4)

    result = {"role": "tool", "content": "sun", "tool_call_id": calls[0].id}
    messages = [QUESTION, {"role": "assistant", "tool_calls": calls}, result]
    assert reciter.client.generate(chat={"messages": messages, "tools": tools}).text == ANSWER
    info = reciter.client.server_info()
    assert (info.tool_call_parser, info.reasoning_parser) == ("hermes", "qwen3")


def test_the_servers_defaults_yield_to_a_request(build_dir, reciter_flags):
    flags = [*reciter_flags, "--default-chat-template-kwargs", '{"enable_thinking": false}']
    with serve(build_dir, flags) as server, http_client(server) as http:

        def reasoning(**fields):
            message = http.post(CHAT, json=REQUEST | fields).json()["choices"][0]["message"]
            assert message["content"].strip() == TEXT
            return message.get("reasoning")

        assert reasoning() is None
        assert reasoning(reasoning_effort="low") == REASONING
        assert reasoning(reasoning_effort="low", include_reasoning=False) is None
        kwargs = {"enable_thinking": True}
        assert reasoning(reasoning_effort="none", chat_template_kwargs=kwargs) == REASONING


def test_the_parsers_can_be_turned_off(build_dir, reciter_flags):
    flags = [*reciter_flags, "--reasoning-parser", "none", "--tool-call-parser", "none"]
    with serve(build_dir, flags) as server, http_client(server) as http:
        assert "tool_call_parser" in http.post(CHAT, json=REQUEST).json()["error"]["message"]
        [choice] = http.post(CHAT, json={"messages": [QUESTION]}).json()["choices"]
        assert choice["message"]["content"] == "".join(FIRST_TURN[1:-1])
