"""Calls our template code, and Jinja as Transformers sets it up."""

import json
import resource
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from transformers.utils.chat_template_utils import _compile_jinja_template

TEMPLATES = sorted(Path(__file__).with_name("templates").glob("*.jinja"))

Case = tuple[str, Mapping]  # a template and its variables


def render_with_jinja(template: str, variables: Mapping) -> str | None:
    """None if Jinja refuses."""
    try:
        return _compile_jinja_template(template).render(**variables)
    except Exception:
        return None


@dataclass
class Driver:
    program: Path

    def render(self, cases: Sequence[Case], memory_cap_bytes: int | None = None) -> list[dict]:
        requests = [{"template": text, "variables": json.dumps(given)} for text, given in cases]
        return self._run([], requests, memory_cap_bytes)

    def render_one(self, template: str, **variables: object) -> dict:
        return self.render([(template, variables)])[0]

    def encode(self, folder: Path, chats: Sequence[Mapping]) -> list[dict]:
        """Each chat has the arguments of apply_chat_template, or else `kwargs` as JSON text."""
        requests = []
        for chat in chats:
            request = {"add_generation_prompt": False, "continue_final_message": False} | chat
            known = {"conversation", "add_generation_prompt", "continue_final_message"}
            request.setdefault("kwargs", json.dumps({k: chat[k] for k in chat if k not in known}))
            requests.append(request | {"messages": chat["conversation"]})
        return self._run([folder], requests)

    def check(self, cases: Sequence[Case]) -> int:
        """Both must give the same text, or both refuse. Returns how many gave text."""
        expected = [render_with_jinja(*case) for case in cases]
        differences = [
            f"{template!r}: {answer} against {text!r}"
            for (template, _), answer, text in zip(cases, self.render(cases), expected, strict=True)
            if answer.get("text") != text
        ]
        assert not differences, f"{len(differences)} differ:\n" + "\n".join(differences[:30])
        return sum(text is not None for text in expected)

    def _run(self, arguments: list, requests: list, memory_cap_bytes: int | None = None) -> list:
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen([self.program, *arguments], **pipes) as process:
            if memory_cap_bytes:
                resource.prlimit(process.pid, resource.RLIMIT_AS, (memory_cap_bytes,) * 2)
            try:
                output, errors = process.communicate(json.dumps(requests).encode(), timeout=120)
            finally:
                process.kill()
        assert process.returncode == 0, errors.decode()
        return json.loads(output)
