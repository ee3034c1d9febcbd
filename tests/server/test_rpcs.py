"""The real server, through a real gRPC client."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from google.protobuf.descriptor_pool import DescriptorPool
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from transformers import AutoModelForCausalLM

from bench.client import Reply
from bench.tiny_models import TOKENIZER_SIZE
from bench.train.tokenizer import EOS_TOKEN, EOS_TOKEN_ID
from tests.server.harness import (
    CONTEXT_TOKENS,
    failure_of,
    invalid_requests,
    load_of,
    start_endless,
)

PROMPT = "The rider went ahead of the column"
BLOCK = 9  # the tokens of a step whose eight drafts are all accepted


def ask(client, *, drafts=8, sampling=None, logprobs=None, **stopping) -> Reply:
    return client.generate(
        prompt=PROMPT,
        sampling=sampling,
        stopping={"max_tokens": 64, "ignore_eos": True} | stopping,
        speculation={"max_draft_tokens": drafts},
        logprobs=logprobs,
    )


@pytest.fixture(scope="module")
def letters(tokenizer):
    """Sampling whose reply is one letter for each token."""
    bias = {tokenizer.token_to_id(letter): 100 for letter in "abcdefghijklmnopqrstuvwxyz"}
    return {"temperature": 4, "seed": 3, "logit_bias": bias}


def test_speculation_changes_the_steps_but_not_the_reply(client, tokenizer):
    for sampling in ({"temperature": 0}, {"temperature": 1, "top_k": 50, "seed": 5}):
        plain, fast = (ask(client, drafts=drafts, sampling=sampling) for drafts in (0, 8))
        assert fast.token_ids == plain.token_ids
        assert fast.text == plain.text == tokenizer.decode(plain.token_ids)
        assert fast.finish_reason == "length"
        assert fast.usage.prompt_tokens == len(tokenizer.encode(PROMPT))
        assert (plain.usage.steps, plain.usage.draft_tokens) == (64, 0)
        assert (fast.usage.completion_tokens, fast.usage.steps) == (64, math.ceil(64 / BLOCK))
        assert fast.usage.accepted_tokens == fast.usage.draft_tokens == 64 - fast.usage.steps


def test_logprobs_are_the_targets(client, target, tokenizer):
    reply = ask(client, logprobs=3)
    prompt = tokenizer.encode(PROMPT).ids
    network = AutoModelForCausalLM.from_pretrained(target, dtype=torch.float32)
    with torch.no_grad():
        logits = network(torch.tensor([prompt + reply.token_ids[:-1]])).logits[0]
    expected = logits[len(prompt) - 1 :, :TOKENIZER_SIZE].log_softmax(-1)
    assert [entry.token_id for entry in reply.logprobs] == reply.token_ids
    for entry, row in zip(reply.logprobs, expected, strict=True):
        assert len(entry.top) == 3
        assert entry.top[0].token_id == entry.token_id  # the model's default is greedy
        for token in (entry, *entry.top):
            # Logits reach 16, where bfloat16 values lie 0.125 apart.
            assert token.logprob == pytest.approx(row[token.token_id].item(), abs=0.25)


def test_token_ids_and_text_are_the_same_prompt(client, tokenizer):
    stopping = {"max_tokens": 64, "ignore_eos": True}
    reply = client.generate(tokens={"ids": tokenizer.encode(PROMPT).ids}, stopping=stopping)
    assert reply.token_ids == ask(client).token_ids


def test_the_reported_seed_repeats_the_reply(client):
    first, second = (ask(client, sampling={"temperature": 2}) for _ in range(2))
    assert first.token_ids != second.token_ids
    assert ask(client, sampling={"temperature": 2, "seed": first.seed}).token_ids == first.token_ids


def test_padding_ids_are_never_sampled(client):
    reply = ask(client, sampling={"temperature": 100, "seed": 1}, max_tokens=200)
    assert TOKENIZER_SIZE - 20 < max(reply.token_ids) < TOKENIZER_SIZE


@pytest.mark.parametrize("length", [1, 4])
def test_stop_string_at_each_offset_of_a_block(client, letters, length):
    whole = ask(client, sampling=letters)
    for start in range(2 * BLOCK + 1):
        stop = whole.text[start : start + length]
        begin = whole.text.index(stop)
        for drafts in (0, 8):
            reply = ask(client, sampling=letters, drafts=drafts, stop=[stop], logprobs=0)
            assert (reply.text, reply.finish_reason) == (whole.text[:begin], "stop")
            assert reply.token_ids == whole.token_ids[: begin + length]
            assert len(reply.logprobs) == reply.usage.completion_tokens == begin + length
            accepted = begin + length - (begin + length) // BLOCK if drafts else 0
            assert reply.usage.accepted_tokens == reply.usage.draft_tokens == accepted


def test_stop_token_is_in_the_ids_but_not_the_text(client, letters):
    whole = ask(client, sampling=letters)
    for token in set(whole.token_ids[: 2 * BLOCK]):
        end = whole.token_ids.index(token)
        reply = ask(client, sampling=letters, stop_token_ids=[token])
        assert (reply.text, reply.finish_reason) == (whole.text[:end], "stop")
        assert reply.token_ids == whole.token_ids[: end + 1]
        assert reply.usage.completion_tokens == end + 1


def test_every_files_end_of_sequence_token_counts(client, tokenizer):
    for token in (EOS_TOKEN_ID, 5, 6, tokenizer.token_to_id("~")):
        forced = {"logit_bias": {token: 100}}
        reply = ask(client, sampling=forced, ignore_eos=False)
        assert (reply.token_ids, reply.text, reply.finish_reason) == ([token], "", "stop")
        assert ask(client, sampling=forced, max_tokens=3).token_ids == [token] * 3
        assert len(ask(client, sampling=forced, ignore_eos=False, min_tokens=5).token_ids) == 6


def test_min_tokens_outlasts_a_stop_string(client, tokenizer):
    forced = {"logit_bias": {tokenizer.token_to_id("a"): 100}}
    reply = ask(client, sampling=forced, stop=["aa"], min_tokens=5)
    assert (reply.text, len(reply.token_ids)) == ("aaaa", 6)


def test_characters_split_across_tokens_arrive_whole(client, tokenizer):
    bias = {tokenizer.token_to_id(byte): 100 for byte in "ê¸°"}  # the three bytes of 기
    sampling = {"temperature": 10, "seed": 2, "logit_bias": bias}
    reply = ask(client, sampling=sampling, drafts=0, max_tokens=300)
    assert "기" in reply.text
    assert reply.text == tokenizer.decode(reply.token_ids)


def test_tokenize_and_detokenize(client, tokenizer):
    for text in ("", f"기수가 🐎 ahead{EOS_TOKEN}\n", "long text " * 40_000):
        ids = client.tokenize(text)
        assert ids == tokenizer.encode(text).ids
        assert client.detokenize(ids) == text
    for token in (-1, TOKENIZER_SIZE):
        code, message = failure_of(lambda token=token: client.detokenize([token]))
        assert code == StatusCode.INVALID_ARGUMENT
        assert f"ids holds {token}" in message


def test_server_info(client, device):
    info = client.server_info()
    assert (info.model, info.device, info.dtype, info.ranks) == ("tiny", device, "bfloat16", 1)
    assert (info.vocab_size, info.kv_cache_tokens) == (TOKENIZER_SIZE, 2 * CONTEXT_TOKENS)
    limits, speculation = info.limits, info.speculative_config
    assert (limits.max_model_len, limits.max_num_seqs) == (CONTEXT_TOKENS, 2)
    assert (limits.max_num_batched_tokens, limits.max_num_queued_reqs) == (16, 2)
    assert (speculation.method, speculation.num_speculative_tokens) == ("draft_model", 8)
    assert (speculation.verification, speculation.draft_sample_method) == ("coupled", "sample")
    assert (speculation.adaptive, speculation.lookup) == (False, False)


def test_the_standard_health_client(client):
    stub = health_pb2_grpc.HealthStub(client.channel)
    Report = health_pb2.HealthCheckResponse
    for service in ("", "outrider.v1.Generation"):
        query = health_pb2.HealthCheckRequest(service=service)
        assert stub.Check(query).status == next(stub.Watch(query)).status == Report.SERVING
    unknown = health_pb2.HealthCheckRequest(service="other")
    assert failure_of(lambda: stub.Check(unknown))[0] == StatusCode.NOT_FOUND
    assert next(stub.Watch(unknown)).status == Report.SERVICE_UNKNOWN


def test_the_standard_reflection_client(client):
    database = ProtoReflectionDescriptorDatabase(client.channel)
    pool = DescriptorPool(database)
    methods = {
        name: [method.name for method in pool.FindServiceByName(name).methods]
        for name in database.get_services()
    }
    assert methods["grpc.health.v1.Health"] == ["Check", "Watch"]
    generation = ["Generate", "Tokenize", "Detokenize", "GetServerInfo"]
    assert methods["outrider.v1.Generation"] == generation


BAD_REQUESTS = [
    ("prompt or tokens", {"prompt": None}),
    ("prompt", {"prompt": ""}),
    ("prompt", {"prompt": "x " * 300_000}),
    ("prompt", {"prompt": None, "tokens": {"ids": [1] * CONTEXT_TOKENS}}),
    (f"id {TOKENIZER_SIZE}", {"prompt": None, "tokens": {"ids": [1, TOKENIZER_SIZE]}}),
    ("id -1", {"prompt": None, "tokens": {"ids": [-1]}}),
    ("chat", {"prompt": None, "chat": {"messages": [{"role": "user", "content": "hi"}]}}),
    ("request_id", {"request_id": "bystander"}),
    ("temperature", {"sampling": {"temperature": math.nan}}),
    ("top_k", {"sampling": {"top_k": -2}}),
    ("top_p", {"sampling": {"top_p": 2}}),
    ("min_p", {"sampling": {"min_p": 2}}),
    ("repetition_penalty", {"sampling": {"repetition_penalty": 0}}),
    ("logit_bias", {"sampling": {"logit_bias": {TOKENIZER_SIZE: 1}}}),
    (
        "logit_bias may have at most 1024",
        {"sampling": {"logit_bias": dict.fromkeys(range(1025), 1)}},
    ),
    ("max_tokens", {"stopping": {"max_tokens": 0}}),
    ("min_tokens", {"stopping": {"min_tokens": 3, "max_tokens": 2}}),
    ("stop", {"stopping": {"stop": [""]}}),
    ("stop_token_ids", {"stopping": {"stop_token_ids": [-1]}}),
    ("max_draft_tokens", {"speculation": {"max_draft_tokens": -1}}),
    ("prediction", {"speculation": {"prediction": "text"}}),
    ("logprobs", {"logprobs": 21}),
]


def test_bad_requests_are_refused_while_another_goes_on(client):
    bystander = client.stream(request_id="bystander", prompt=PROMPT, stopping={"ignore_eos": True})
    seen = list(next(bystander).token_ids)
    for cause, fields in BAD_REQUESTS:
        request = {"prompt": PROMPT, "timeout": 20} | fields
        code, message = failure_of(lambda request=request: client.generate(**request))
        assert code == StatusCode.INVALID_ARGUMENT, cause
        assert cause in message
    oversized = failure_of(lambda: client.generate(prompt="x" * (17 << 20)))
    assert oversized[0] == StatusCode.RESOURCE_EXHAUSTED
    assert load_of(client) == (1, 0)

    while len(seen) < 500:
        seen += next(bystander).token_ids
    bystander.cancel()
    assert seen == ask(client, max_tokens=len(seen)).token_ids


@pytest.mark.parametrize("request_bytes", [b"\xff", b""], ids=["cannot be parsed", "has no prompt"])
def test_a_refused_request_is_counted_once(client, server, request_bytes):
    generate = client.channel.unary_stream("/outrider.v1.Generation/Generate")
    before = invalid_requests(server)
    assert failure_of(lambda: list(generate(request_bytes)))[0] == StatusCode.INVALID_ARGUMENT
    assert invalid_requests(server) == before + 1


def test_concurrent_requests_get_what_they_get_alone(client):
    def sampled(seed):
        return ask(client, sampling={"temperature": 1, "seed": seed}, drafts=seed % 9).token_ids

    alone = [sampled(seed) for seed in range(12)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(sampled, range(12))) == alone


def test_a_full_queue_refuses_and_a_cancelled_request_leaves_it(client, server):
    streams = [start_endless(client) for _ in range(2)]
    streams += [client.stream(prompt=PROMPT) for _ in range(2)]
    server.wait_for(lambda: load_of(client) == (2, 2))
    assert failure_of(lambda: ask(client))[0] == StatusCode.RESOURCE_EXHAUSTED
    streams[-1].cancel()
    server.wait_for(lambda: load_of(client) == (2, 1))


def test_cancelling_in_prefill_or_decoding_frees_the_request(client, server):
    prefilling = client.stream(tokens={"ids": [1] * (CONTEXT_TOKENS - 10)})
    server.wait_for(lambda: client.server_info().load.kv_tokens_in_use > 0)
    prefilling.cancel()
    server.wait_for(lambda: load_of(client) == (0, 0), timeout=5)
    start_endless(client).cancel()
    server.wait_for(lambda: load_of(client) == (0, 0), timeout=5)
    assert client.server_info().load.kv_tokens_in_use == 0


def test_a_deadline_stops_the_work(client, server):
    stream = start_endless(client, timeout=1)
    assert failure_of(lambda: list(stream))[0] == StatusCode.DEADLINE_EXCEEDED
    server.wait_for(lambda: load_of(client) == (0, 0), timeout=5)


def test_the_log_has_the_config_and_no_prompt(client, server):
    ask(client, max_tokens=1)
    assert f"max_model_len={CONTEXT_TOKENS}" in server.log()
    assert PROMPT not in server.log()
