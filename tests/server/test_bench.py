"""`outrider bench`, against a real server."""

import json
import socket

import pytest

from tests.server.harness import run_outrider

PROMPTS = ["The rider went ahead", 'def count("tokens"):', "기수가 앞서 달린다 🐎"]


def json_lines(entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def sharegpt(*questions):
    turns = [{"from": "gpt", "value": "Hello."}]
    turns += [{"from": "human", "value": text} for text in questions for _ in range(2)]
    return {"id": "x", "conversations": turns}


@pytest.fixture
def bench(build_dir, server, client, tmp_path):
    """Returns the process and the runs in its JSON."""

    def run(*flags):
        report = tmp_path / "report.json"
        shared = ["--address", server.address, "--json", report, "--max-tokens", 40, "--ignore-eos"]
        result = run_outrider(build_dir, "bench", *shared, *flags)
        return result, json.loads(report.read_text())["runs"] if report.exists() else None

    return run


def test_compares_speculation_with_plain_decoding(bench):
    flags = ["--concurrency", "1,2", "--requests", 3, "--prompt-tokens", 5, "--temperature", 1]
    result, runs = bench(*flags)
    assert result.returncode == 0, result.stderr
    cases = [(run["concurrency"], run["max_draft_tokens"]) for run in runs]
    assert cases == [(1, 0), (1, 8), (2, 0), (2, 8)]
    for plain, drafted in (runs[:2], runs[2:]):
        assert plain["replies_hash"] == drafted["replies_hash"]
        assert (plain["prompt_tokens"], plain["completion_tokens"]) == (15, 120)
        assert (plain["accepted_length"], plain["speedup"]) == (1, None)
        assert (drafted["accepted_length"], drafted["same_replies"]) == (8, 3)  # 5 steps
        speedup = drafted["tokens_per_second"] / plain["tokens_per_second"]
        assert drafted["speedup"] == pytest.approx(speedup)
    rows = [line.split() for line in result.stdout.splitlines()[-4:]]
    assert [(int(row[0]), int(row[1])) for row in rows] == cases
    assert [row[-1] for row in rows] == ["-", "3/3", "-", "3/3"]

    _, reseeded = bench(*flags, "--seed", 100, "--max-draft-tokens", 3)
    assert reseeded[0]["replies_hash"] != runs[0]["replies_hash"]
    assert (reseeded[0]["accepted_length"], reseeded[0]["same_replies"]) == (4, None)


def test_every_run_finds_the_same_cache(bench, tmp_path):
    flags = ["--concurrency", "1,2", "--requests", 2, "--prompt-tokens", 40]
    assert [run["cached_tokens"] for run in bench(*flags)[1]] == [0, 0, 0, 0]
    result, runs = bench(*flags, "--keep-cache")
    assert runs[1]["cached_tokens"] == 64  # two pages of each prompt
    assert "came from the prefix cache" in result.stdout

    # Prompts that start alike share their pages, but only within one pass through the file.
    (tmp_path / "alike.jsonl").write_text(json_lines([[7] * 32 + [last] * 8 for last in (8, 9)]))
    _, runs = bench("--prompts", tmp_path / "alike.jsonl", "--concurrency", 1, "--requests", 4)
    assert [run["cached_tokens"] for run in runs] == [64, 64]


def test_requests_come_at_the_rate(bench):
    flags = ["--requests", 4, "--prompt-tokens", 5, "--max-draft-tokens", 0, "--max-tokens", 2]
    result, [run] = bench("--request-rate", 8, *flags)
    assert (run["request_rate"], run["concurrency"], run["requests"]) == (8, None, 4)
    assert run["seconds"] > 0.2  # the last is due between that and 0.5 s
    assert run["steady_tokens_per_second"] is None
    assert result.stdout.splitlines()[-1].split()[0] == "8/s"


def test_every_form_of_a_prompt_file_gives_the_same_replies(bench, tokenizer, tmp_path):
    ids = [tokenizer.encode(prompt).ids for prompt in PROMPTS]
    files = {
        "plain.txt": "\n".join(PROMPTS),
        "windows.txt": "\ufeff" + "\r\n \r\n".join(PROMPTS) + "\r\n",
        "strings.jsonl": json_lines(PROMPTS),
        "objects.txt": json_lines({"id": 1, "prompt": prompt} for prompt in PROMPTS) + "\n",
        "turns.jsonl": json_lines({"turns": [prompt, "And then?"]} for prompt in PROMPTS),
        "sharegpt.json": json.dumps([sharegpt(), sharegpt("a" * 5000), *map(sharegpt, PROMPTS)]),
        "ids.jsonl": json_lines(ids),
        "list.json": json.dumps([{"text": prompt} for prompt in PROMPTS], indent=2),
    }
    outcomes = set()
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
        flags = ["--concurrency", 2, "--max-draft-tokens", 8, "--warmup-tokens", 0]
        result, runs = bench("--prompts", tmp_path / name, *flags)
        assert result.returncode == 0, result.stderr
        assert (runs[0]["requests"], runs[0]["prompt_tokens"]) == (3, sum(map(len, ids))), name
        outcomes.add(runs[0]["replies_hash"])
    assert len(outcomes) == 1


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b" \n\n", "holds no prompt"),
        (b'{"prompt": "a"}\r\n\r\n{"prompt": "b"\r\n', "prompts:3: neither this line"),
        (b'{"prompt": "a"}\n{"body": "b"}', "prompts:2: expected one of the keys"),
        (b'["a", [1, -2]]', "entry 2: a prompt must be a string or a list of token ids"),
        (b'{"messages": [{"role": "user"}]}', "content must be a string"),
        ("Hello".encode("utf-16"), "save it as UTF-8"),
        ("Grüße".encode("latin-1"), "UTF-8"),
    ],
)
def test_a_bad_prompt_file_is_explained(bench, tmp_path, content, complaint):
    (tmp_path / "prompts").write_bytes(content)
    result, _ = bench("--prompts", tmp_path / "prompts")
    assert result.returncode == 1
    assert complaint in result.stderr


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--concurrency", "1,0"], "--concurrency"),
        (["--max-draft-tokens", 9], "num_speculative_tokens is 8"),
        (["--prompt-tokens", 200000], "max_model_len"),
        (["--prompts", "a.txt", "--prompt-tokens", 5], "excludes"),
        (["--json", "no-such-folder/report.json"], "cannot write"),
        (["--request-rate", 0], "--request-rate"),
        (["--url", "http://127.0.0.1:1"], "excludes"),
        (["--top-p", 7], "top_p"),
    ],
)
def test_a_bad_flag_is_explained(bench, flags, complaint):
    result, _ = bench(*flags)
    assert result.returncode == 1
    assert complaint in result.stderr


def test_a_failed_run_keeps_the_earlier_ones(bench):
    flags = ["--requests", 1, "--prompt-tokens", 5, "--max-tokens", 400, "--warmup-tokens", 0]
    result, runs = bench("--concurrency", "1,64", *flags)
    assert result.returncode == 1
    assert "the queue is full" in result.stderr
    assert [run["concurrency"] for run in runs] == [1, 1]


def test_an_absent_server_is_named(build_dir):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        result = run_outrider(build_dir, "bench", "--address", address)
    assert result.returncode == 1
    assert address in result.stderr
