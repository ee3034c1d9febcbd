"""`outrider bench` reads prompt files as people save them, or says where they are broken."""

import json

import pytest

from tests.server.harness import run_outrider

PROMPTS = ["// The rider, ]", "went /* ahead */ ,"]
FIRST, SECOND = (json.dumps({"prompt": prompt}) for prompt in PROMPTS)


@pytest.fixture
def bench_on(build_dir, server, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))

    def run(name, text):
        (tmp_path / name).write_bytes(text.encode())
        flags = [
            "--concurrency",
            1,
            "--max-draft-tokens",
            0,
            "--warmup-tokens",
            0,
            "--max-tokens",
            1,
        ]
        files = [f"--prompts=~/{name}", "--json", tmp_path / "report"]
        return run_outrider(build_dir, "bench", "--address", server.address, *flags, *files)

    return run


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("lines.txt", "\r".join(PROMPTS)),
        ("list.json", f"\ufeff// mine\r\n[\r\n{FIRST}, /* two */\r\n{SECOND},\r\n]\r\n"),
        ("list.txt", f"[\n{FIRST},\n{SECOND},\n]"),
        ("objects.jsonl", f"// mine\n{FIRST},\n/*\n{FIRST}\n*/\n{SECOND[:-1]},}} // two\n"),
    ],
)
def test_comments_and_commas_count_only_inside_a_prompt(bench_on, tokenizer, tmp_path, name, text):
    result = bench_on(name, text)
    assert result.returncode == 0, result.stderr
    [run] = json.loads((tmp_path / "report").read_text())["runs"]
    tokens = sum(len(tokenizer.encode(prompt).ids) for prompt in PROMPTS)
    assert (run["requests"], run["prompt_tokens"]) == (len(PROMPTS), tokens)


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("list.json", f"[{FIRST},\n{FIRST}\n{SECOND}]", "list.json: parse error at line 3"),
        ("list.txt", f"[\n{FIRST},\n{SECOND}", "list.txt: parse error at line 3"),
        ("IDS.JSONL", "[1, 2]\n[3,\n", "IDS.JSONL:2: neither this line nor"),
        ("table.xlsx", "PK\x03\x04\x14\x00", "table.xlsx:1: not UTF-8 text at byte 5"),
    ],
)
def test_what_is_not_lines_of_text_is_not_read_as_such(bench_on, name, text, complaint):
    result = bench_on(name, text)
    assert result.returncode == 1
    assert complaint in result.stderr
