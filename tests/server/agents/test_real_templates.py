"""A call that a published template renders parses back to itself. TRL ships the templates."""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from bench.train.tokenizer import save_tokenizer, train_tokenizer
from tests.server.agents.families import TEMPLATES
from tests.server.harness import update_json
from tests.support.programs import output_of, package_folder

PARSERS = {
    "hermes": r"qwen2_5(?!_vl)|qwen3(_training|_v2|_vl|_instruct|_thinking|$)",
    "qwen3_xml": r"qwen3_(coder|5|6|8)|nemotron_3",
    "llama3_json": r"llama3_1(?!_v2)|llama3_2",
    "mistral": r"mistral_(large|medium)",
}
ENDS = ["<|im_end|>", "<|eot_id|>", "</s>"]
SPECIAL = [
    *ENDS,
    *("<s>", "<|im_start|>", "<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>"),
    *("[INST]", "[/INST]", "[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]", "[TOOL_RESULTS]"),
]
ARGUMENTS = {
    "zip": "00731",
    "code": "if a < b:\n    say(\"é🐎}\", '\\\\')  # </tool_call>",
    "all": True,
    "limit": None,
    "filter": {"tags": ["it's", 2, False]},
    "ratio": -1.5,
    "count": 12,
}
TYPES = ["string", "string", "boolean", ["integer", "null"], "object", "number", "integer"]


def tool(name: str, properties: dict, description: str = "Does it.") -> dict:
    parameters = {"type": "object", "properties": properties}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    tool("search", {key: {"type": kind} for key, kind in zip(ARGUMENTS, TYPES, strict=True)}),
    tool("now", {}),
]
CALLS = [{"name": "search", "arguments": ARGUMENTS}, {"name": "now", "arguments": {}}]
QUESTION = {"role": "user", "content": "Find it. <think>"}


def history(calls: list[dict], result: str = "Found.", **fields: str) -> list[dict]:
    entries = [{"id": f"c{i:08}", "type": "function", "function": c} for i, c in enumerate(calls)]
    results = [{"role": "tool", "content": result, "tool_call_id": e["id"]} for e in entries]
    return [
        QUESTION,
        {"role": "assistant", "content": "", "tool_calls": entries} | fields,
        *results,
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory) -> Path:
    """One tokenizer with the markers of every family, each special or not as in its own."""
    made = tmp_path_factory.mktemp("families")
    tokenizer = train_tokenizer([(TEMPLATES / "qwen3.jinja").read_text(), json.dumps(CALLS)], 500)
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", "<think>", "</think>"])
    save_tokenizer(tokenizer, made)
    update_json(made / "tokenizer_config.json", bos_token="<s>", eos_token="</s>")
    return made


def answers_of(
    build_dir: Path, model: Path, template: Path, *cases: tuple[dict, list[int]]
) -> list[dict]:
    """Each case is a request, and the ids of its reply. reply_driver.cc describes the answers."""
    asked = [
        {"template": str(template), "request": {"tools": TOOLS} | request, "reply": reply}
        for request, reply in cases
    ]
    command = [build_dir / "tests" / "reply_driver", model]
    return json.loads(subprocess.check_output(command, input=json.dumps(asked), text=True))


@pytest.fixture
def run(build_dir):
    return functools.partial(answers_of, build_dir)


@pytest.fixture(scope="module")
def reference(folder):
    return AutoTokenizer.from_pretrained(folder)


def templates() -> list[tuple[str, str]]:
    names = sorted(file.stem for file in TEMPLATES.glob("*.jinja"))
    return [
        (n, parser) for parser, pattern in PARSERS.items() for n in names if re.match(pattern, n)
    ]


def test_each_family_has_templates():
    assert {parser for _, parser in templates()} == PARSERS.keys()
    assert len(templates()) > 50


@pytest.mark.parametrize(("name", "parser"), templates())
def test_a_rendered_call_parses_back(run, folder, reference, name, parser):
    file = TEMPLATES / f"{name}.jinja"
    source = file.read_text()
    calls = CALLS[:1] if parser == "llama3_json" else CALLS
    messages = history(calls, reasoning_content="Let me see.", content="One moment.")
    effort = "high" if parser == "mistral" else "medium"

    def render(chat: list[dict], *, is_open: bool = True) -> str:
        options = {"enable_thinking": True, "reasoning_effort": effort, "tokenize": False}
        return reference.apply_chat_template(
            chat, tools=TOOLS, chat_template=source, add_generation_prompt=is_open, **options
        )

    prompt, turn = render([QUESTION]), render(messages[:2], is_open=False)
    assert turn.startswith(prompt)
    reply = re.match(f"(?s).*?({'|'.join(map(re.escape, ENDS))})", turn.removeprefix(prompt))[0]
    first, second = run(
        folder,
        file,
        ({"messages": [QUESTION], "reasoning_effort": effort}, reference.encode(reply)),
        ({"messages": messages, "reasoning_effort": effort}, []),
    )
    assert first.get("tool_call_parser") == parser, first
    expected = {
        "reasoning": "Let me see." if "Let me see." in reply else "",
        "content": "" if parser == "llama3_json" else "One moment.",  # its template drops the text
        "calls": calls,
    }
    assert first["readings"] == [expected] * 5
    assert second.get("prompt") == reference.encode(render(messages)), second.get("error")


MISTRALS_GENERATOR = """
import sys
from mistral_common.integrations.chat_templates import template_generator as generator
config = generator.TemplateConfig(generator.TokenizerVersion(sys.argv[1]), spm=sys.argv[2] == "spm")
sys.stdout.write(generator.build_chat_template(config))
"""


@pytest.mark.parametrize("kind", ["v3 spm", "v3 tekken", "v7 spm", "v7 tekken", "v11 tekken"])
def test_mistrals_own_templates_of_the_older_formats(run, folder, reference, tmp_path, kind):
    """Up to version 7 the calls are one JSON list, and in 11 each has its id."""
    env = os.environ | {"PYTHONPATH": str(package_folder("mistral-common"))}
    source = output_of(sys.executable, "-c", MISTRALS_GENERATOR, *kind.split(), env=env)
    (file := tmp_path / "template.jinja").write_text(source)
    messages = history(CALLS)

    def render(chat: list[dict]) -> str:
        return reference.apply_chat_template(
            chat, tools=TOOLS, chat_template=source, tokenize=False
        )

    reply = render(messages[:2]).removeprefix(render([QUESTION]))
    assert re.match(r"\[TOOL_CALLS\]" + ("search" if "v11" in kind else r" ?\[{"), reply)
    first, second = run(
        folder,
        file,
        ({"messages": [QUESTION]}, reference.encode(reply)),
        ({"messages": messages}, []),
    )
    assert first.get("tool_call_parser") == "mistral", first
    assert first["readings"] == [{"reasoning": "", "content": "", "calls": CALLS}] * 5
    assert second.get("prompt") == reference.encode(render(messages)), second.get("error")


@pytest.mark.parametrize(
    "name", ["qwen3", "qwen3_coder", "llama3_1", "mistral_medium_3_5", "smollm2"]
)
def test_tools_calls_and_results_never_become_special_tokens(run, folder, reference, name):
    def case(text: str) -> tuple[dict, list[int]]:
        call = {"name": "search", "arguments": {text: text, "filter": {text: [text]}}}
        tools = [tool("search", {text: {"type": "string", "description": text}}, text)]
        return {"messages": history([call], text, reasoning=text), "tools": tools}, []

    def special_tokens(answer: dict) -> list[str]:
        return [t for t in reference.convert_ids_to_tokens(answer["prompt"]) if t in SPECIAL]

    forged = "".join(SPECIAL)
    hostile, plain = run(folder, TEMPLATES / f"{name}.jinja", case(forged), case("plain"))
    assert special_tokens(hostile) == special_tokens(plain) != []
    assert reference.decode(hostile["prompt"]).count(forged) >= 8


def test_an_effort_that_a_template_refuses_becomes_the_nearest(run, folder, reference):
    cases = [({"messages": [QUESTION], "reasoning_effort": e}, []) for e in ("none", "low", "max")]
    answers = run(folder, TEMPLATES / "mistral_medium_3_5.jinja", *cases)
    prompts = [reference.decode(answer["prompt"]) for answer in answers]
    found = [re.search(r'"reasoning_effort": "(\w+)"', prompt)[1] for prompt in prompts]
    assert found == ["none", "high", "high"]


def test_a_template_with_an_unknown_format_of_calls_refuses_tools(run, folder):
    [answer] = run(folder, TEMPLATES / "glm4moe.jinja", ({"messages": [QUESTION]}, []))
    assert "tool_call_parser" in answer["error"]


@pytest.mark.published
@pytest.mark.parametrize(
    ("model", "parser", "opening"),
    [
        ("HuggingFaceTB/SmolLM3-3B", "hermes", "<tool_call>"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "hermes", "<tool_call>"),
        ("ibm-granite/granite-3.1-1b-a400m-instruct", "granite", "<|tool_call|>"),
    ],
)
def test_calls_that_a_template_drops_are_written_for_it(run, tmp_path, model, parser, opening):
    files = ["config.json", "tokenizer*.json", "special_tokens_map.json", "chat_template.*"]
    published = Path(snapshot_download(model, allow_patterns=files))
    tokenizer = AutoTokenizer.from_pretrained(published)
    (file := tmp_path / "template.jinja").write_text(tokenizer.chat_template)
    cases = [({"messages": messages}, []) for messages in ([QUESTION], history(CALLS))]
    question, whole = (answer["prompt"] for answer in run(published, file, *cases))
    assert "search" in tokenizer.decode(question)
    assert whole[: len(question)] == question
    reply = whole[len(question) : whole.index(tokenizer.eos_token_id, len(question)) + 1]
    assert tokenizer.decode(reply).lstrip().startswith(opening)
    assert tokenizer.decode(whole).count("Found.") == 2

    [answer] = run(published, file, ({"messages": [QUESTION]}, reply))
    assert answer["tool_call_parser"] == parser
    assert answer["readings"] == [{"reasoning": "", "content": "", "calls": CALLS}] * 5
