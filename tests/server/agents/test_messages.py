"""Anthropic's Messages API, through its own client."""

import pytest
from anthropic import AuthenticationError, BadRequestError
from anthropic.types import Message, RawMessageStreamEvent
from pydantic import TypeAdapter

from tests.server.agents.reciter import ANSWER, CALLS, REASONING, SCHEMAS, TEXT
from tests.server.http.clients import anthropic_client, typed_events_of

TOOLS = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]
QUESTION = {"role": "user", "content": "Will it rain?"}
PROMPT = {"model": "reciter", "messages": [QUESTION], "tools": TOOLS}
REQUEST = PROMPT | {"max_tokens": 100}
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}}


@pytest.mark.parametrize("drafts", range(4))
def test_a_message_and_its_results_whole_and_streamed(claude, drafts):
    request = REQUEST | THINKING | {"extra_body": {"max_draft_tokens": drafts}}
    with claude.messages.stream(**request) as stream:
        streamed = stream.get_final_message()
    for message in (claude.messages.create(**request), streamed):
        thought, text, *calls = message.content
        assert (thought.thinking, text.text, message.stop_reason) == (REASONING, TEXT, "tool_use")
        assert [(call.name, call.input) for call in calls] == CALLS
        assert message.usage.output_tokens == 12

    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "sun"} for call in calls]
    turns = [
        {"role": "assistant", "content": streamed.content},
        {"role": "user", "content": results},
    ]
    answer = claude.messages.create(**request | {"messages": [QUESTION, *turns]})
    assert ([block.text for block in answer.content], answer.stop_reason) == ([ANSWER], "end_turn")


def test_messages_fit_anthropics_schemas(http):
    Message.model_validate(http.post("/v1/messages", json=REQUEST | THINKING).json())
    body = REQUEST | THINKING | {"stream": True}
    events = typed_events_of(http.post("/v1/messages", json=body).content)
    adapter = TypeAdapter(RawMessageStreamEvent)
    kinds = [adapter.validate_python(event).type for event in events]
    assert [kind for kind in kinds if kind != "content_block_delta"] == [
        "message_start",
        *["content_block_start", "content_block_stop"] * 4,
        *("message_delta", "message_stop"),
    ]


def test_thinking_is_off_unless_asked_for_and_each_ending_is_named(claude):
    stopped = claude.messages.create(**REQUEST, stop_sequences=["never", "mom"])
    assert [block.text.strip() for block in stopped.content] == ["One"]
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "mom")
    assert claude.messages.create(**PROMPT, max_tokens=1).stop_reason == "max_tokens"


@pytest.mark.parametrize("drafts", range(4))
def test_a_thought_ends_the_reply_at_its_budget(claude, drafts):
    def create(budget: int) -> Message:
        thinking = {"type": "enabled", "budget_tokens": budget}
        extra = {"max_draft_tokens": drafts}
        return claude.messages.create(**REQUEST, thinking=thinking, extra_body=extra)

    for budget in (2, 3):  # the thought has four tokens, with its markers
        cut = create(budget)
        assert (cut.stop_reason, cut.usage.output_tokens) == ("max_tokens", budget)
        assert [block.type for block in cut.content] == ["thinking"]
    assert create(4).stop_reason == "tool_use"
    with pytest.raises(BadRequestError, match="budget_tokens must be positive"):
        create(0)


def test_counting_tokens(claude):
    usage = claude.messages.create(**REQUEST).usage
    counted = claude.messages.count_tokens(**PROMPT).input_tokens
    assert (
        counted
        == usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
    )


def test_requests_shaped_like_claude_codes_share_the_cache(http):
    def usage(billing: str) -> dict:
        cached = {"cache_control": {"type": "ephemeral"}}
        request = {
            "model": "reciter",
            "system": [
                {"type": "text", "text": f"x-anthropic-billing-header: cc_version={billing};"},
                {"type": "text", "text": "You write code. " * 50} | cached,
            ],
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "Go"} | cached]},
                {"role": "system", "content": "A reminder."},
            ],
            "tools": [TOOLS[0], TOOLS[1] | {"defer_loading": True}],
            "metadata": {"user_id": "someone"},
            "max_tokens": 32000,
            "thinking": {"type": "adaptive"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
            "output_config": {"effort": "medium"},
            "stream": True,
        }
        response = http.post(
            "/v1/messages?beta=true", json=request, headers={"anthropic-beta": "x"}
        )
        ending = typed_events_of(response.content)[-2]
        assert ending["delta"]["stop_reason"] == "tool_use"
        return ending["usage"]

    assert usage("1")["cache_creation_input_tokens"] > 200
    again = usage("2.1")
    assert again["input_tokens"] + again["cache_creation_input_tokens"] <= 32


def test_errors_are_in_anthropics_form(claude, reciter):
    with (
        anthropic_client(reciter, "wrong") as stranger,
        pytest.raises(AuthenticationError) as caught,
    ):
        stranger.messages.create(**REQUEST)
    assert caught.value.body["error"]["type"] == "authentication_error"
    with pytest.raises(BadRequestError, match=r"prompt is too long: \d+ tokens > 4095 maximum"):
        claude.messages.create(**REQUEST, system="🐎x" * 3000)
    image = {"role": "user", "content": [{"type": "image", "source": {}}]}
    with pytest.raises(BadRequestError, match=r"messages\[0\].content\[0\].type"):
        claude.messages.create(**REQUEST | {"messages": [image]})
    search = {"type": "web_search_20250305", "name": "web_search"}
    with pytest.raises(BadRequestError, match="has no tools of its own"):
        claude.messages.create(**REQUEST | {"tools": [search]})
