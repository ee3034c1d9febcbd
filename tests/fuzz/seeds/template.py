"""Templates that Python's jinja2 renders, each with the variables that it names."""

import json
import random
import re
from collections.abc import Iterator

from tests.server.chat import generator
from tests.server.chat.conversations import PLAIN, tool_use
from tests.server.chat.driver import TEMPLATES, render_with_jinja


def _cases() -> Iterator[tuple[str, dict]]:
    for file in TEMPLATES:
        for messages in (PLAIN[0], tool_use("a1b2")):
            yield file.read_text(), {"messages": messages, "bos_token": "<s>", "eos_token": "</s>"}
    rng = random.Random(0)
    for _ in range(300):
        yield "{{ " + generator.expression(rng, depth=2) + " }}", generator.VARIABLES
    for _ in range(20):
        yield generator.template(rng), generator.VARIABLES


def templates_with_variables() -> Iterator[bytes]:
    for source, variables in _cases():
        words = set(re.findall(r"\w+", source))
        named = {name: value for name, value in variables.items() if name in words}
        if render_with_jinja(source, named) is not None:
            yield f"{source}\0{json.dumps(named)}".encode()
