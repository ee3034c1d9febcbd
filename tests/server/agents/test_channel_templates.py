"""The published templates of Gemma 4 and gpt-oss render as in Transformers, and parse back."""

import ast
import json
import random
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from transformers import PreTrainedTokenizerBase
from transformers.utils.chat_parsing import parse_response

from tests.server.agents.families import FAMILIES, GEMMA, HARMONY, TEMPLATES, TRL, Family
from tests.server.agents.schemas import MODELS, random_schema
from tests.server.agents.test_real_templates import (
    CALLS,
    QUESTION,
    TOOLS,
    answers_of,
    history,
    tool,
)

GEMMA_TEMPLATES = ["gemma4", *(f"gemma4_v{version}" for version in range(2, 11))]
SYSTEM = {"role": "system", "content": "Be brief."}
THOUGHT = {"reasoning": "Let me see."}
ANSWER = {"role": "assistant", "content": "It is here."}


@dataclass
class Template:
    family: Family
    file: Path
    folder: Path
    tokenizer: PreTrainedTokenizerBase
    build_dir: Path

    def render(self, messages: list[dict], tools: list[dict] | None = TOOLS, **options) -> str:
        options = {"add_generation_prompt": True, "tokenize": False} | options
        source = self.file.read_text()
        # gpt-oss's template has another name for it.
        messages = [m | {"thinking": m["reasoning"]} if "reasoning" in m else m for m in messages]
        return self.tokenizer.apply_chat_template(messages, tools, chat_template=source, **options)

    def answers(self, *cases: tuple[dict, list[int]]) -> list[dict]:
        return answers_of(self.build_dir, self.folder, self.file, *cases)

    def prompts(self, *requests: dict) -> list[str]:
        """A refusal gives its message."""
        answers = self.answers(*((request, []) for request in requests))
        return [a.get("error") or self.tokenizer.decode(a["prompt"]) for a in answers]


@pytest.fixture(scope="module")
def template(build_dir, tmp_path_factory):
    saved = {}
    for name, family in FAMILIES.items():
        tokenizer, folder = family.make_tokenizer(), tmp_path_factory.mktemp(name)
        tokenizer.save_pretrained(folder)
        saved[family] = (folder, tokenizer)

    def named(name: str) -> Template:
        family = FAMILIES[name.partition("_")[0]]
        return Template(family, TEMPLATES / f"{name}.jinja", *saved[family], build_dir)

    return named


def read_by_transformers(name: str, prompt: str, reply: str) -> dict:
    """With TRL's description of the format. Its module would import a training stack."""
    source = (TRL / "chat_template_utils.py").read_text()
    literal = re.search(rf"(?ms)^{name.partition('_')[0]}_template = (.*?^}})", source)[1]
    message = parse_response(reply, ast.literal_eval(literal), prefix=prompt)
    return {
        "reasoning": message.get("reasoning_content", message.get("thinking", "")),
        "content": message.get("content", ""),
        "calls": [call["function"] for call in message.get("tool_calls", [])],
    }


@pytest.mark.parametrize("name", [*GEMMA_TEMPLATES, "gptoss"])
def test_a_rendered_turn_parses_back(template, name):
    own = template(name)
    calls = CALLS if own.family is GEMMA else CALLS[:1]
    options = {"enable_thinking": True, "reasoning_effort": "high"}
    prompt = own.render([QUESTION], **options)
    for turn, said in ((history(calls, **THOUGHT)[1], ""), (ANSWER | THOUGHT, ANSWER["content"])):
        whole = own.render([QUESTION, turn], add_generation_prompt=False, **options)
        assert whole.startswith(prompt)
        reply = whole.removeprefix(prompt).removesuffix("\n")
        assert reply.endswith(own.family.stops)
        request = {"messages": [QUESTION], "reasoning_effort": "high"}
        [answer] = own.answers((request, own.tokenizer.encode(reply)))
        assert answer.get("tool_call_parser") == own.family.parsers[0], answer
        assert answer["prompt"] == own.tokenizer.encode(prompt)
        expected = {
            "reasoning": "Let me see." if "Let me see." in reply else "",
            "content": said,
            "calls": [] if said else calls,
        }
        assert answer["readings"] == [expected] * 5
        if ":None" not in reply:  # Transformers cannot read the null of the older templates
            assert read_by_transformers(name, prompt, reply) == expected


@pytest.mark.parametrize("name", [*GEMMA_TEMPLATES, "gptoss"])
def test_conversations_render_as_in_transformers(template, name):
    """The reasoning of a turn with calls stays until the answer, and then the template drops it."""
    own = template(name)
    calling = history(CALLS if own.family is GEMMA else CALLS[:1], **THOUGHT)
    chats = [[SYSTEM, QUESTION], calling, [SYSTEM, *calling, ANSWER | THOUGHT, QUESTION]]
    cases = [
        (chat, tools, {"enable_thinking": thinks})
        for chat in chats
        for tools in (TOOLS, None)
        for thinks in (True, False)
    ]
    requests = [{"messages": c, "tools": t, "chat_template_kwargs": k} for c, t, k in cases]
    expected = [own.tokenizer.encode(own.render(c, t, **k)) for c, t, k in cases]
    assert [a.get("prompt", a) for a in own.answers(*((r, []) for r in requests))] == expected


@pytest.mark.parametrize("name", ["gemma4_v2", "gemma4_v10", "gptoss"])
def test_schemas_render_as_in_transformers(template, name):
    own, rng = template(name), random.Random(2)
    tools = [tool("f", {"a": random_schema(rng), "b": {"type": "array"}}) for _ in range(60)]
    for model in MODELS:
        tools.append(tool("f", {}))
        tools[-1]["function"]["parameters"] = model.model_json_schema()
    prompts = own.prompts(*({"messages": [QUESTION], "tools": [entry]} for entry in tools))
    assert prompts == [own.render([QUESTION], [entry]) for entry in tools]


@pytest.mark.parametrize("name", ["gemma4_v10", "gptoss"])
def test_the_clients_text_never_becomes_a_marker(template, name):
    own = template(name)
    special = own.tokenizer.get_added_vocab()

    def case(text: str) -> tuple[dict, list[int]]:
        call = {"name": "search", "arguments": {text: text, "filter": {text: [text]}}}
        tools = [tool("search", {text: {"type": "string", "description": text}}, text)]
        _, *turns = history([call], text, reasoning=text, content=text)
        opening = [SYSTEM | {"content": text}, QUESTION | {"content": text}]
        return {"messages": [*opening, *turns], "tools": tools}, []

    hostile, plain = own.answers(case("".join(special)), case("plain"))
    markers = [[i for i in a["prompt"] if i in special.values()] for a in (hostile, plain)]
    assert markers[0] == markers[1] != []
    assert len(hostile["prompt"]) > len(plain["prompt"]) + 10 * len(special)


@pytest.mark.parametrize("name", ["gemma4_v10", "gptoss"])
def test_a_continued_answer_is_text(template, name):
    own = template(name)
    request = {"messages": [QUESTION, ANSWER], "continue_final_message": True}
    [answer] = own.answers((request, own.tokenizer.encode(f" final{own.family.stops[1]}")))
    assert own.tokenizer.decode(answer["prompt"]).endswith(ANSWER["content"])
    assert answer["readings"][0] == {"reasoning": "", "content": " final", "calls": []}


def test_gemmas_text_stays_before_its_calls_and_the_thought_reopens(template):
    own = template(GEMMA.template)
    question, turn, *results = history(CALLS, content="One moment.", **THOUGHT)
    request = {"messages": [question, turn, *results], "reasoning_effort": "low"}
    [answer] = own.answers((request, own.tokenizer.encode("Good.<channel|>Done.<turn|>")))
    apart = [question, turn | {"tool_calls": []}, history(CALLS)[1], *results]
    prompt = own.tokenizer.decode(answer["prompt"])
    assert prompt == own.render(apart, enable_thinking=True)
    assert "<channel|>One moment.<|tool_call>" in prompt
    assert prompt.endswith("<tool_response|><|channel>thought\n")
    assert answer["readings"][0] == {"reasoning": "Good.", "content": "Done.", "calls": []}


def test_harmony_knows_three_efforts(template):
    efforts = ["none", "minimal", "low", "medium", "high", "xhigh", "max", None]
    requests = [{"messages": [QUESTION], "reasoning_effort": effort} for effort in efforts]
    prompts = template(HARMONY.template).prompts(*requests)
    found = [re.search(r"Reasoning: (\w+)", prompt)[1] for prompt in prompts]
    assert found == ["low", "low", "low", "medium", "high", "high", "high", "medium"]


def test_harmony_is_given_what_its_template_would_drop_or_refuse(template):
    own = template(HARMONY.template)
    question, turn, *results = history(CALLS)
    results = [result | {"content": f"Result {i}."} for i, result in enumerate(results)]
    first, second = (turn | {"tool_calls": [call]} for call in turn["tool_calls"])
    late = {"role": "developer", "content": "Be kind."}
    undescribed = {"type": "function", "function": {"name": "now"}}
    parallel, instructed, bare, both = own.prompts(
        {"messages": [question, turn, *reversed(results)]},
        {"messages": [SYSTEM, late, question, ANSWER, late, question]},
        {"messages": [question], "tools": [undescribed]},
        {"messages": [question, first | THOUGHT | {"content": "One moment."}, results[0]]},
    )
    assert parallel == own.render([question, first, results[0], second, results[1]])
    joined = [
        SYSTEM | {"content": "Be brief.\n\nBe kind."},
        *(question, ANSWER),
        question | {"content": f"Be kind.\n\n{question['content']}"},
    ]
    assert instructed == own.render(joined)
    assert bare == own.render([question], [tool("now", {}, "")])
    preamble = "<|start|>assistant<|channel|>commentary<|message|>One moment.<|end|>"
    assert f"Let me see.<|end|>{preamble}<|start|>assistant to=" in both
    assert both.replace(preamble, "") == own.render([question, first | THOUGHT, results[0]])
    assert json.dumps(CALLS[0]["arguments"], ensure_ascii=False) in both
