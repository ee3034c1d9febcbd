"""The logprobs of prompts, over HTTP and gRPC."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.server.http.clients import events_of

TEXT, CHAT = "/v1/completions", "/v1/chat/completions"
PROMPT = "The rider went"


def choice_of(http, **body):
    return http.post(TEXT, json=body).raise_for_status().json()["choices"][0]


@pytest.fixture(scope="module")
def reply(http):
    """Decoded with drafts. With its prompt it is several prefill chunks long."""
    fields = {"temperature": 1, "seed": 7, "max_tokens": 70, "ignore_eos": True, "logprobs": 3}
    by_id = {"return_token_ids": True, "return_tokens_as_token_ids": True}
    return choice_of(http, prompt=PROMPT, **fields, **by_id)


def test_scoring_a_prompt_and_its_reply_gives_the_replys_logprobs_bit_for_bit(
    http, chat_server, reply
):
    ids, start = reply["prompt_token_ids"] + reply["token_ids"], len(reply["prompt_token_ids"])
    assert reply["logprobs"]["tokens"] == [f"token_id:{token}" for token in reply["token_ids"]]
    fields = {"max_tokens": 0, "echo": True, "logprobs": 3, "return_tokens_as_token_ids": True}
    scored = choice_of(http, prompt=ids, **fields)
    assert scored["finish_reason"] == "length"
    for key in ("tokens", "token_logprobs", "top_logprobs"):
        assert scored["logprobs"][key][start:] == reply["logprobs"][key]
    assert scored["logprobs"]["token_logprobs"][0] is scored["logprobs"]["top_logprobs"][0] is None

    request = {"tokens": {"ids": ids}, "stopping": {"max_tokens": 0}, "prompt_logprobs": 3}
    parts = list(chat_server.client.stream(**request, return_prompt_token_ids=True))
    entries = [entry for part in parts for entry in part.prompt_logprobs]
    assert [token for part in parts for token in part.prompt_token_ids] == ids
    assert [entry.token_id for entry in entries] == ids[1:]
    assert [entry.logprob for entry in entries] == scored["logprobs"]["token_logprobs"][1:]
    assert {len(entry.top) for entry in entries} == {3}
    assert (parts[-1].usage.prompt_tokens, parts[-1].usage.completion_tokens) == (len(ids), 0)


def test_prompt_logprobs_are_those_of_transformers(http, target, reply):
    ids = reply["prompt_token_ids"] + reply["token_ids"]
    first, *entries = choice_of(http, prompt=ids, max_tokens=1, prompt_logprobs=2)[
        "prompt_logprobs"
    ]
    network = AutoModelForCausalLM.from_pretrained(target, dtype=torch.float32)
    with torch.no_grad():
        expected = network(torch.tensor([ids])).logits[0, :-1, :-64].log_softmax(-1)  # less padding
    assert first is None
    for entry, token, row in zip(entries, ids[1:], expected, strict=True):
        assert {1, 2} <= {alternative["rank"] for alternative in entry.values()}
        own = entry[str(token)]
        assert own["logprob"] == pytest.approx(row[token].item(), abs=0.15)
        assert (row > row[token] + 0.3).sum() < own["rank"] <= (row > row[token] - 0.3).sum()


def test_echo_puts_the_prompt_in_front_whole_and_streamed(http, chat_server):
    words = chat_server.client.tokenize("the rider went ahead of the column")
    body = {"prompt": [PROMPT, "Der"], "n": 2, "seed": 1, "temperature": 1, "max_tokens": 9}
    body |= {"logprobs": 1, "logit_bias": dict.fromkeys(words, 50)}
    plain = http.post(TEXT, json=body).json()["choices"]
    echoed = http.post(TEXT, json=body | {"echo": True}).json()["choices"]
    events = events_of(http.post(TEXT, json=body | {"echo": True, "stream": True}).content)
    for index, choice in enumerate(echoed):
        assert choice["text"] == body["prompt"][index // 2] + plain[index]["text"]
        tokens = choice["logprobs"]["tokens"]
        assert "".join(tokens) == choice["text"]
        offsets = [len("".join(tokens[:i])) for i in range(len(tokens))]
        assert choice["logprobs"]["text_offset"] == offsets
        parts = [e["choices"][0] for e in events if e["choices"][0]["index"] == index]
        assert "".join(part["text"] for part in parts) == choice["text"]
        joined = {k: [x for part in parts for x in part["logprobs"][k]] for k in choice["logprobs"]}
        assert joined == choice["logprobs"]
    alone = choice_of(http, prompt=PROMPT, echo=True, max_tokens=0)
    assert (alone["text"], alone["logprobs"]) == (PROMPT, None)


def test_a_chats_prompt_stands_beside_its_choices(http, chat_server):
    body = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 2, "n": 2}
    body |= {"prompt_logprobs": 0, "return_token_ids": True}
    whole = http.post(CHAT, json=body).json()
    ids = whole["prompt_token_ids"]
    assert chat_server.client.detokenize(ids) == "[user]hi;[assistant]"
    assert [list(entry) for entry in whole["prompt_logprobs"][1:]] == [[str(t)] for t in ids[1:]]
    events = events_of(http.post(CHAT, json=body | {"stream": True}).content)
    streamed = [event["prompt_logprobs"] for event in events if "prompt_logprobs" in event]
    assert streamed == [whole["prompt_logprobs"]]


def test_a_long_scored_prompt_is_streamed(http):
    """Its first event is too long to be written on a connection's thread."""
    body = {
        "prompt": [1, 2, 3] * 50,
        "echo": True,
        "logprobs": 20,
        "max_tokens": 30,
        "stream": True,
    }
    events = events_of(http.post(TEXT, json=body | {"ignore_eos": True}).content)
    assert sum(len(event["choices"][0]["logprobs"]["tokens"]) for event in events) == 180


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"prompt": [1] * 50_000, "prompt_logprobs": 20}, "more than 1048576 tokens"),
        ({"prompt_logprobs": 21}, "prompt_logprobs"),
        ({"max_tokens": 0}, "max_tokens"),
    ],
)
def test_scoring_past_a_limit_is_refused(http, fields, words):
    response = http.post(TEXT, json={"prompt": PROMPT} | fields)
    assert response.status_code == 400
    assert words in response.json()["error"]["message"]
