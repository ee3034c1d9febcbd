"""A runaway template is refused within a memory cap, and the largest real requests are not."""

import pytest

from tests.server.chat.conversations import turn
from tests.server.chat.driver import TEMPLATES

MEMORY_CAP_BYTES = 1 << 30


def repeated(start: str, step: str, times: int = 100_000, end: str = "") -> str:
    return (
        f"{{% set ns = namespace(v={start}) %}}{{% for i in range({times}) %}}"
        f"{{% set ns.v = {step} %}}{{% endfor %}}{end}"
    )


RUNAWAYS = {
    "loops": (
        "{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
        "steps",
    ),
    "doubled string": (repeated("'a'", "ns.v + ns.v"), "bytes"),
    "doubled list": (repeated("[1]", "ns.v + ns.v"), "bytes"),
    "doubled marks": (repeated("'a' + c", "ns.v ~ ns.v"), "bytes"),
    "nested list": (repeated("1", "[ns.v]"), "nested more than 64"),
    "nested methods": (repeated("1", "{1: ns.v}.get"), "nested more than 64"),
    "printed tree": (repeated("1", "[ns.v, ns.v]", 60, "{{ ns.v | tojson }}"), "steps"),
    "compared tree": (repeated("1", "[ns.v, ns.v]", 60, "{{ ns.v == ns.v }}"), "steps"),
    "scans": (repeated("'abcdefgh' * 999999", "ns.v if 'x' not in ns.v"), "bytes"),
    "characters": ("{{ ('abcdefgh' * 999999) | list }}", "bytes"),
    "nothing repeated": ("{{ '' * 10 ** 18 }}", "steps"),
    "indentation": ("{{ [1] | tojson(indent=10 ** 12) }}", "steps"),
    "output": ("{% for i in range(9999) %}{{ c * 99 * 99 }}{% endfor %}", "output is longer"),
    "range": ("{{ range(10 ** 12) }}", "more than 100000 items"),
    "date": ("{{ strftime_now('%999999999Y') }}", "more than 1024 bytes"),
    "power": ("{{ 9 ** 9 ** 9 }}", "outgrows 64 bits"),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "deeper than 1024"),
    "recursive default": ("{% macro f(a=f()) %}{% endmacro %}{{ f() }}", "deeper than 1024"),
    "brackets": ("{{ " + "(" * 100_000, "deeper than 256"),
    "negations": ("{{ " + "not " * 100_000, "deeper than 256"),
    "signs": ("{{ " + "- " * 100_000, "deeper than 256"),
    "chain": ("{{ 1" + " + 1" * 100_000, "nested more than 256"),
    "blocks": ("{% if a %}" * 100_000, "deeper than 256"),
    "source": ("a" * (2**20 + 1), "the limit is 1048576"),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_is_refused_and_the_next_template_runs(driver, name):
    template, cause = RUNAWAYS[name]
    refused, following = driver.render([(template, {"c": "c"}), ("ok", {})], MEMORY_CAP_BYTES)
    assert cause in (refused.get("error") or refused["load_error"])
    assert following["text"] == "ok"


@pytest.mark.parametrize("file", TEMPLATES, ids=lambda file: file.stem)
def test_the_most_messages_and_text_fit_in_the_budget(driver, file):
    content = "<muse>" + "é" * 200 + "</muse>" + "word " * 80  # 8 MiB in 10,000 of them
    messages = [turn(["user", "assistant"][i % 2], content) for i in range(10_000)]
    variables = {"messages": messages, "tools": None, "bos_token": "", "eos_token": ""}
    assert driver.check([(file.read_text(), variables)]) == 1
