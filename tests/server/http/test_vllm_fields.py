"""Request fields and server flags that are vLLM's own."""

import pytest

from bench.server import serve
from tests.server.http.clients import events_of, http_client, typed_events_of

TEXT, CHAT, RESPONSES = "/v1/completions", "/v1/chat/completions", "/v1/responses"
ASKED = [{"role": "user", "content": "Where to?"}]
SEEDED = {"temperature": 1, "seed": 3, "ignore_eos": True}
BY_ID = {"return_token_ids": True, "return_tokens_as_token_ids": True}


def choice_of(http, path=TEXT, **body):
    return http.post(path, json=body).raise_for_status().json()["choices"][0]


def test_allowed_tokens_confine_a_reply_with_and_without_drafts(http):
    body = {
        "prompt": "The",
        "max_tokens": 40,
        "allowed_token_ids": [40, 41, 300],
        **SEEDED,
        **BY_ID,
    }
    tokens = choice_of(http, **body)["token_ids"]
    assert len(tokens) == 40
    assert set(tokens) <= {40, 41, 300}
    assert choice_of(http, **body, max_draft_tokens=0)["token_ids"] == tokens


def test_a_named_token_gets_the_logprob_that_scoring_gives_it(http):
    asked = {"prompt": [9, 10], "max_tokens": 1, "logprobs": 5, **BY_ID}
    named = choice_of(http, **asked, logprob_token_ids=[77, 20], allowed_token_ids=[30])
    expected = {}
    for token in (30, 77, 20):
        scored = choice_of(http, prompt=[9, 10, token], max_tokens=0, echo=True, logprobs=0)
        expected[f"token_id:{token}"] = scored["logprobs"]["token_logprobs"][-1]
    assert named["logprobs"]["top_logprobs"] == [expected]

    asked = {"messages": ASKED, "max_tokens": 1, "logprobs": True, **BY_ID}
    for allowed in (30, 77):
        chat = choice_of(http, CHAT, **asked, logprob_token_ids=[77], allowed_token_ids=[allowed])
        listed = [entry["token"] for entry in chat["logprobs"]["content"][0]["top_logprobs"]]
        assert sorted(listed) == sorted({f"token_id:{allowed}", "token_id:77"})


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({"truncate_prompt_tokens": 3}, slice(-3, None)),
        ({"truncate_prompt_tokens": 3, "truncation_side": "left"}, slice(-3, None)),
        ({"truncate_prompt_tokens": 3, "truncation_side": "right"}, slice(3)),
        ({"truncate_prompt_tokens": 999}, slice(None)),
        ({"truncate_prompt_tokens": -1}, slice(None)),
    ],
)
def test_truncation(http, tokenizer, fields, kept):
    prompt = "The rider went over the hills and far away"
    expected = tokenizer.encode(prompt).ids[kept]
    choice = choice_of(http, prompt=prompt, max_tokens=0, echo=True, **fields, **BY_ID)
    assert choice["prompt_token_ids"] == expected
    assert choice["text"] == tokenizer.decode(expected)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"allowed_token_ids": []}, "allowed_token_ids is empty"),
        ({"allowed_token_ids": [10**6]}, "allowed_token_ids names the token 1000000"),
        ({"allowed_token_ids": [5], "min_tokens": 1}, "min_tokens bars every token"),
        (
            {"allowed_token_ids": [9], "structured_outputs": {"regex": "a"}},
            "allowed_token_ids cannot",
        ),
        ({"logprob_token_ids": [9]}, "logprob_token_ids needs logprobs"),
        ({"logprob_token_ids": [9, 9], "logprobs": 0}, "twice"),
        ({"logprob_token_ids": [9] * 21, "logprobs": 0}, "the limit is 20"),
        ({"logprob_token_ids": [9], "logprobs": 0, "echo": True}, "with echo"),
        ({"truncate_prompt_tokens": 0}, "truncate_prompt_tokens must be positive"),
        ({"truncate_prompt_tokens": -1, "max_tokens": 1 << 17}, "no room"),
        ({"kv_transfer_params": {"do_remote_decode": True}}, "kv_transfer_params is not supported"),
        ({"repetition_detection": {"min_count": 2}}, "repetition_detection is not supported"),
        ({"return_prompt_text": True}, "return_prompt_text is not supported"),
    ],
)
def test_a_refusal_names_the_field(http, fields, words):
    refused = http.post(TEXT, json={"prompt": "The", "max_tokens": 2} | fields)
    assert refused.status_code == 400
    assert words in refused.json()["error"]["message"]


def test_a_chat_echoes_the_message_that_it_continues(http):
    messages = [*ASKED, {"role": "assistant", "content": "To the"}]
    body = {"messages": messages, "continue_final_message": True, "max_tokens": 6, **SEEDED}
    expected = "To the" + choice_of(http, CHAT, **body)["message"]["content"]
    assert choice_of(http, CHAT, **body, echo=True)["message"]["content"] == expected
    events = events_of(http.post(CHAT, json=body | {"echo": True, "stream": True, "n": 2}).content)
    deltas = [c["delta"]["content"] for e in events for c in e["choices"] if c["index"] == 0]
    assert "".join(deltas) == expected
    plain = {"messages": ASKED, "max_tokens": 6, **SEEDED}
    assert choice_of(http, CHAT, **plain, echo=True) == choice_of(http, CHAT, **plain)


def test_equal_prompts_without_a_seed_are_sampled_apart(http):
    body = {"prompt": ["The"] * 2, "temperature": 5, "max_tokens": 20, "ignore_eos": True}
    first, second = http.post(TEXT, json=body).json()["choices"]
    assert first["text"] != second["text"]


def test_responses_has_the_logprobs_of_chat_completions(http):
    fields = {"allowed_token_ids": list(range(40, 60)), "top_logprobs": 2, **SEEDED}
    chat = choice_of(http, CHAT, messages=ASKED, max_tokens=9, logprobs=True, **fields)
    expected = chat["logprobs"]["content"]
    body = {"input": ASKED, "max_output_tokens": 9, "include": ["message.output_text.logprobs"]}
    whole = http.post(RESPONSES, json=body | fields).raise_for_status().json()
    assert whole["output"][0]["content"][0]["logprobs"] == expected
    events = typed_events_of(http.post(RESPONSES, json=body | fields | {"stream": True}).content)
    deltas = [event for event in events if event["type"] == "response.output_text.delta"]
    assert [entry for delta in deltas for entry in delta["logprobs"]] == expected


def test_a_response_can_show_the_prompt_and_the_reply_as_the_model_has_them(http, tokenizer):
    chat = http.post(CHAT, json={"messages": ASKED, "max_tokens": 9, **SEEDED, **BY_ID}).json()
    body = {"input": ASKED, "max_output_tokens": 9, "enable_response_messages": True, **SEEDED}
    streamed = typed_events_of(http.post(RESPONSES, json=body | {"stream": True}).content)
    for response in (http.post(RESPONSES, json=body).json(), streamed[-1]["response"]):
        [prompt], [reply] = response["input_messages"], response["output_messages"]
        assert prompt["message"] == "[user]Where to?;[assistant]"
        assert prompt["tokens"] == chat["prompt_token_ids"]
        assert reply["tokens"] == chat["choices"][0]["token_ids"]
        assert reply["message"] == tokenizer.decode(reply["tokens"], skip_special_tokens=False)


@pytest.mark.parametrize(
    ("path", "place", "part"),
    [
        (CHAT, "messages", {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}),
        (CHAT, "messages", {"type": "input_audio", "input_audio": {"data": "", "format": "wav"}}),
        (CHAT, "messages", {"type": "video_url", "video_url": {"url": "data:video/mp4;base64,"}}),
        (CHAT, "messages", {"image_url": "data:image/png;base64,"}),
        ("/tokenize", "messages", {"type": "image_url", "image_url": {"url": "data:,"}}),
        (RESPONSES, "input", {"type": "input_image", "image_url": "data:image/png;base64,"}),
        (RESPONSES, "input", {"type": "input_file", "file_data": ""}),
        ("/v1/messages", "messages", {"type": "image", "source": {"type": "base64", "data": ""}}),
        (
            "/v1/messages",
            "messages",
            {"type": "document", "source": {"type": "base64", "data": ""}},
        ),
        (
            "/v1/messages",
            "messages",
            {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "image"}]},
        ),
    ],
)
def test_a_part_that_is_not_text_is_refused_as_such(http, path, place, part):
    refused = http.post(path, json={place: [{"role": "user", "content": [part]}]})
    assert refused.status_code == 400
    message = refused.json()["error"]["message"]
    assert message.startswith(f"{place}[0].content[0]")
    assert "this server takes text only" in message


def test_flags_that_shape_every_reply(build_dir, chat_flags):
    flags = ["--enable-force-include-usage", "--return-tokens-as-token-ids", "--root-path", "/llm"]
    flags += ["--enable-per-request-metrics", "--api-key", "k"]
    with (
        serve(build_dir, [*chat_flags, *flags], api_key="k") as server,
        http_client(server) as http,
    ):
        assert http.get("/llm/v1/models").status_code == http.post("/llm" + TEXT).status_code == 401
        http.headers["Authorization"] = "Bearer k"
        assert http.get("/llmx/v1/models").status_code == 404
        body = {
            "prompt": "The",
            "max_tokens": 9,
            "logprobs": 0,
            "allowed_token_ids": [50],
            **SEEDED,
        }
        events = events_of(http.post("/llm" + TEXT, json=body | {"stream": True}).content)
        assert all(event["usage"]["completion_tokens"] > 0 for event in events)
        whole = http.post(TEXT, json=body).json()
        assert whole["choices"][0]["logprobs"]["tokens"] == ["token_id:50"] * 9
        response = http.post(
            RESPONSES, json={"input": "Hi", "max_output_tokens": 9, "allowed_token_ids": [50]}
        ).json()
        for timing in (whole["metrics"], events[-1]["metrics"], response["metrics"]):
            first, rest = timing["time_to_first_token_ms"], timing["generation_time_ms"]
            is_streamed = timing is events[-1]["metrics"]
            assert timing["time_to_first_content_token_ms"] == (first if is_streamed else None)
            assert timing["mean_itl_ms"] == pytest.approx(rest / 8)
            assert timing["tokens_per_second"] == pytest.approx(9000 / (first + rest))


def test_without_the_tokenizer_only_ids_are_served(build_dir, target, device):
    with (
        serve(
            build_dir,
            ["--model", target, "--device", device, "--max-model-len", 64, "--skip-tokenizer-init"],
        ) as server,
        http_client(server) as http,
    ):
        assert len(choice_of(http, prompt=[9], max_tokens=3, **SEEDED, **BY_ID)["token_ids"]) == 3
        assert "use token ids" in http.post(TEXT, json={"prompt": "The"}).text
