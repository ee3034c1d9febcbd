"""What the OpenAI API answers, through OpenAI's own client. gRPC gives the expected replies."""

import re

import pytest
from openai import NotFoundError
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.server.http.clients import events_of

PROMPT = "The rider went"
MESSAGES = [{"role": "user", "content": "Der Reiter"}]
RENDERED = "[user]Der Reiter;[assistant]"
SAMPLED = {"temperature": 1, "seed": 7}
LONG = {"max_tokens": 40, "extra_body": {"ignore_eos": True, "return_token_ids": True}}


@pytest.fixture
def expect(chat_server):
    def generate(prompt, sampling=SAMPLED, **fields):
        stopping = {"max_tokens": 40, "ignore_eos": True}
        return chat_server.client.generate(
            prompt=prompt, sampling=sampling, stopping=stopping, **fields
        )

    return generate


def complete(http, **fields):
    body = {"prompt": PROMPT, "max_tokens": 40, "ignore_eos": True, "return_token_ids": True}
    return http.post("/v1/completions", json=body | SAMPLED | fields).raise_for_status()


def test_models(api, model):
    assert [entry.id for entry in api.models.list()] == [model]
    assert api.models.retrieve(model).id == model
    with pytest.raises(NotFoundError) as caught:
        api.models.retrieve("other")
    assert caught.value.code == "model_not_found"


def test_completion(api, model, expect):
    reply = api.completions.create(model=model, prompt=PROMPT, **SAMPLED, **LONG)
    expected = expect(PROMPT)
    [choice] = reply.choices
    assert (choice.text, choice.token_ids) == (expected.text, expected.token_ids)
    assert (choice.finish_reason, choice.logprobs, reply.model) == ("length", None, model)
    usage, details = reply.usage, reply.usage.completion_tokens_details
    assert (usage.prompt_tokens, usage.completion_tokens) == (expected.usage.prompt_tokens, 40)
    assert usage.total_tokens == usage.prompt_tokens + 40
    drafts = expected.usage.draft_tokens
    assert 0 < details.accepted_prediction_tokens == expected.usage.accepted_tokens < drafts
    assert details.accepted_prediction_tokens + details.rejected_prediction_tokens == drafts


def test_a_completion_has_sixteen_tokens_unless_asked(api, model):
    reply = api.completions.create(model=model, prompt=PROMPT, extra_body={"ignore_eos": True})
    assert reply.usage.completion_tokens == 16


def test_chat(api, model, expect):
    request = {"model": model, "messages": MESSAGES, **SAMPLED, **LONG}
    expected = expect(RENDERED).text
    assert api.chat.completions.create(**request).choices[0].message.content == expected
    with api.chat.completions.stream(**request) as stream:
        list(stream)
        [choice] = stream.current_completion_snapshot.choices
    assert (choice.message.role, choice.message.content) == ("assistant", expected)
    assert choice.finish_reason == "length"


def test_replies_fit_openais_schemas(http):
    """The client itself does not validate what it reads."""
    Completion.model_validate(complete(http, logprobs=2).json(), strict=True)
    body = {"messages": MESSAGES, "max_completion_tokens": 9, "logprobs": True, "top_logprobs": 2}
    ChatCompletion.model_validate(http.post("/v1/chat/completions", json=body).json(), strict=True)
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    response = http.post("/v1/chat/completions", json=body)
    assert response.headers["content-type"] == "text/event-stream"
    chunks = [
        ChatCompletionChunk.model_validate(e, strict=True) for e in events_of(response.content)
    ]
    assert len({chunk.id for chunk in chunks}) == 1
    assert [chunk.usage is None for chunk in chunks] == [bool(chunk.choices) for chunk in chunks]
    assert chunks[-1].usage.completion_tokens == 9


PARTS = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]


@pytest.mark.parametrize(
    ("fields", "rendered"),
    [
        ({"messages": [{"role": "developer", "content": PARTS}]}, "[system]a\nb;[assistant]"),
        ({"chat_template_kwargs": {"greeting": "Hi!"}}, "Hi!" + RENDERED),
        ({"add_generation_prompt": False}, "[user]Der Reiter;"),
        ({"continue_final_message": True}, "[user]Der Reiter"),
    ],
)
def test_chat_options(http, expect, fields, rendered):
    body = {"messages": MESSAGES, "max_completion_tokens": 40, "ignore_eos": True, **SAMPLED}
    reply = http.post("/v1/chat/completions", json=body | fields).json()
    assert reply["choices"][0]["message"]["content"] == expect(rendered).text


@pytest.mark.parametrize(
    "control",
    [
        {"temperature": 0},
        {"seed": 2**64 - 1},
        {"top_k": 3},
        {"top_p": 0.5},
        {"min_p": 0.5},
        {"repetition_penalty": 0.2},
        {"presence_penalty": -2},
        {"frequency_penalty": -2},
        {"logit_bias": {40: 6.5, 41: 6}},
    ],
    ids=lambda control: next(iter(control)),
)
def test_each_sampling_field_takes_effect(http, expect, control):
    tokens = complete(http, **control).json()["choices"][0]["token_ids"]
    assert tokens == expect(PROMPT, SAMPLED | control).token_ids != expect(PROMPT).token_ids


def test_top_p_zero_is_the_best_token_and_seed_minus_one_is_random(http):
    def tokens(**fields):
        return complete(http, **fields).json()["choices"][0]["token_ids"]

    assert tokens(top_p=0) == tokens(temperature=0)
    assert tokens(seed=-1) != tokens(seed=-1)


def test_stopping_fields(http, expect):
    def ending(**fields):
        [choice] = complete(http, **fields).json()["choices"]
        return choice["finish_reason"], choice["text"], choice["token_ids"]

    whole = expect(PROMPT)
    stop = re.search(r"[a-z]{2}", whole.text[5:])[0]
    assert ending(stop=stop)[:2] == ("stop", whole.text.partition(stop)[0])
    assert ending(stop=["never said", stop]) == ending(stop=stop)
    first = whole.token_ids[0]
    assert ending(stop_token_ids=[first]) == ("stop", "", [first])
    assert len(ending(stop_token_ids=[first], min_tokens=5)[2]) > 5


@pytest.mark.parametrize("as_ids", [False, True])
def test_several_prompts_and_choices(http, chat_server, expect, as_ids):
    texts = [PROMPT, "Der Reiter"]
    ids = [chat_server.client.tokenize(text, add_special_tokens=True) for text in texts]
    fields = {"prompt": ids if as_ids else texts, "n": 3}
    reply = complete(http, **fields).json()
    assert [choice["index"] for choice in reply["choices"]] == list(range(6))
    replies = [choice["text"] for choice in reply["choices"]]
    assert len(set(replies)) == 6
    assert replies[::3] == [expect(text).text for text in texts]
    assert reply["usage"]["prompt_tokens"] == len(ids[0]) + len(ids[1])
    assert reply["usage"]["completion_tokens"] == 6 * 40

    streamed = [""] * 6
    for event in events_of(complete(http, **fields, stream=True, max_draft_tokens=0).content):
        streamed[event["choices"][0]["index"]] += event["choices"][0]["text"]
    assert streamed == replies


def test_continuous_usage(http, expect):
    options = {"include_usage": True, "continuous_usage_stats": True}
    prompt_tokens, tokens = expect(PROMPT).usage.prompt_tokens, 0
    for event in events_of(complete(http, stream=True, stream_options=options).content):
        tokens += sum(len(choice["token_ids"]) for choice in event["choices"])
        usage = event["usage"]
        assert (usage["prompt_tokens"], usage["completion_tokens"]) == (prompt_tokens, tokens)
    assert tokens == 40


def test_cached_tokens(http):
    prompt = list(range(100, 200))
    usages = [complete(http, prompt=prompt, max_tokens=1).json()["usage"] for _ in range(2)]
    cold, warm = (usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    assert cold == 0
    assert 80 <= warm < 100
    salted = complete(http, prompt=prompt, max_tokens=1, cache_salt="mine").json()["usage"]
    assert salted["prompt_tokens_details"]["cached_tokens"] == 0


def test_chat_logprobs(api, model, expect):
    request = {"messages": MESSAGES, "logprobs": True, "top_logprobs": 3, **SAMPLED, **LONG}
    [choice] = api.chat.completions.create(model=model, **request).choices
    entries, expected = choice.logprobs.content, expect(RENDERED, logprobs=3).logprobs
    assert [entry.logprob for entry in entries] == [position.logprob for position in expected]
    for entry, position in zip(entries, expected, strict=True):
        assert [top.logprob for top in entry.top_logprobs] == [top.logprob for top in position.top]
    joined = b"".join(bytes(entry.bytes) for entry in entries)
    assert joined.decode(errors="replace") == choice.message.content
    partial = next(entry for entry in entries if entry.token.startswith("bytes:"))
    assert partial.token == "bytes:" + "".join(f"\\x{byte:02x}" for byte in partial.bytes)


def test_completion_logprobs(http, chat_server, expect):
    words = chat_server.client.tokenize("the rider went ahead of the column")
    sampling = SAMPLED | {"logit_bias": dict.fromkeys(words, 50)}
    expected = expect(PROMPT, sampling, logprobs=2)
    events = events_of(complete(http, **sampling, logprobs=2, stream=True).content)
    parts = [event["choices"][0]["logprobs"] for event in events]
    joined = {key: [entry for part in parts for entry in part[key]] for key in parts[0]}
    assert joined == complete(http, **sampling, logprobs=2).json()["choices"][0]["logprobs"]
    assert "".join(joined["tokens"]) == expected.text
    assert joined["text_offset"] == [len("".join(joined["tokens"][:i])) for i in range(40)]
    assert joined["token_logprobs"] == [position.logprob for position in expected.logprobs]
    for top, position in zip(joined["top_logprobs"], expected.logprobs, strict=True):
        logprobs = {entry.token_id: entry.logprob for entry in (position, *position.top)}
        assert sorted(top.values()) == sorted(logprobs.values())


def test_a_long_reply_with_all_alternatives(http):
    [choice] = complete(http, max_tokens=200, logprobs=20).json()["choices"]
    assert len(choice["logprobs"]["top_logprobs"]) == 200
    assert {len(top) for top in choice["logprobs"]["top_logprobs"]} == {20, 21}


def test_a_prediction_is_drafted_from(http, chat_server):
    def speculation(**fields):
        reply = complete(http, logit_bias=letters, return_speculation=True, **fields).json()
        return reply["choices"][0]["text"], reply["choices"][0]["speculation"]["steps"]

    letters = {chat_server.client.tokenize(letter)[0]: 50 for letter in "ABCFGHIJKL"}
    text, steps = speculation()
    parts = [{"type": "text", "text": half} for half in (text[:20], text[20:])]
    for content in (text, parts):
        predicted, fewer_steps = speculation(prediction={"type": "content", "content": content})
        assert predicted == text
        assert fewer_steps < steps


def test_speculation_report(http):
    [choice] = complete(http, return_speculation=True, max_tokens=100).json()["choices"]
    report = choice["speculation"]
    origins = [token["origin"] for token in report["tokens"]]
    assert "".join(token["text"] for token in report["tokens"]) == choice["text"]
    assert set(origins) == {"draft", "correction", "target"}
    assert (origins.count("draft"), report["seed"]) == (report["accepted_tokens"], 7)
    [plain] = complete(http, return_speculation=True, max_draft_tokens=0).json()["choices"]
    assert {token["origin"] for token in plain["speculation"]["tokens"]} == {"target"}
    assert "speculation" not in complete(http).json()["choices"][0]


def test_prompts_stay_out_of_the_log(http, chat_server):
    complete(http, prompt="my secret")
    assert http.post("/v1/completions", content='{"prompt": "my secret').status_code == 400
    assert "my secret" not in chat_server.log()
