"""Our interpreter against Python's jinja2, as Transformers sets it up."""

import random

import pytest

from tests.server.chat import generator
from tests.server.chat.conversations import OPTIONS, PLAIN, tool_use
from tests.server.chat.driver import TEMPLATES, render_with_jinja


@pytest.mark.parametrize("file", TEMPLATES, ids=lambda file: file.stem)
def test_templates_with_the_features_of_published_ones(driver, file):
    given = {"bos_token": "<s>", "eos_token": "</s>", "tools": None}
    cases = [
        (file.read_text(), given | {"messages": messages} | options)
        for messages in [*PLAIN, tool_use("a1b2"), tool_use("too long")]
        for options in OPTIONS
    ]
    assert driver.check(cases) > 0.75 * len(cases)


def test_generated_expressions(driver):
    rng = random.Random(1)
    texts = ["{{ " + generator.expression(rng) + " }}" for _ in range(2000)]
    rendered = driver.check([(text, generator.VARIABLES) for text in texts])
    assert 0.7 * len(texts) < rendered < len(texts)


def test_generated_statements_and_white_space(driver):
    rng = random.Random(2)
    texts = [generator.template(rng) for _ in range(400)]
    assert driver.check([(text, generator.VARIABLES) for text in texts]) == len(texts)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{% include 'other' %}", "the tag 'include'"),
        ("{% with a = 1 %}{% endwith %}", "the tag 'with'"),
        ("{% raw %}{% endraw %}", "the tag 'raw'"),
        ("{% call f() %}{% endcall %}", "the tag 'call'"),
        ("{{ a | wordwrap }}", "the filter 'wordwrap'"),
        ("{{ a | map('urlize') }}", "the filter 'urlize'"),
        ("{{ a is escaped }}", "the test 'escaped'"),
        ("{{ a | selectattr('b', 'lower') }}", "the test 'lower'"),
        ("{{ a.zfill(3) }}", "the method 'zfill'"),
        ("{{ cycler(1, 2) }}", "the function 'cycler'"),
        ("{{ f(*a) }}", "unpacking arguments"),
        ("{{ '%d' % 1 }}", "formatting a string with %"),
        ("{% macro f() %}{{ varargs }}{% endmacro %}", "a macro's varargs"),
        ("{% for a in b recursive %}{% endfor %}", "a recursive loop"),
        (
            "{% for a in b %}{% macro f() %}{% endmacro %}{% endfor %}",
            "a macro inside a loop or block",
        ),
    ],
)
def test_what_we_lack_fails_at_load_even_in_a_branch_never_taken(driver, source, cause):
    template = "one\r\n{# two\n #}{% if false %}\n" + source + "{% endif %}\nfive"
    assert render_with_jinja(template, {}) == "one\nfive"
    assert driver.render_one(template) == {"load_error": f"line 4: {cause} is not supported"}


@pytest.mark.parametrize("call", ["[1].append(2)", "[1].pop()", "{'a': 1}.update({'b': 2})"])
def test_changing_a_list_or_dict_fails_only_the_rendering_that_reaches_it(driver, call):
    template = "one{% if reached %}{{ " + call + " }}{% endif %}"
    assert driver.check([(template, {"reached": False}), (template, {"reached": True})]) == 1


@pytest.mark.parametrize(
    ("template", "error"),
    [
        ("\n{% if a %}", "line 2: expected 'endif', but the template ends"),
        ("{% if a %}\n\n{% endfor %}", "line 3: expected 'endif', not 'endfor'"),
        ("{% endif %}", "line 1: 'endif' closes nothing"),
        ("{% break %}", "line 1: 'break' is not directly in a loop"),
        ("{{ 'a\nb' +\n }}", "line 3: expected an expression, not '}}'"),
        ("\n{{ 'a }}\n\n", "line 2: a string is never closed"),
        ("\n{# a\n\n", "line 2: a comment is never closed"),
        ("{{ a ? b }}", "line 1: unexpected character '?'"),
        ("{{ [a b] }}", "line 1: expected ',' or ']', not 'b'"),
        ("{{ '\\x4' }}", "line 1: a string has an escape that spells no character"),
    ],
)
def test_bad_syntax_is_named_with_its_line(driver, template, error):
    assert render_with_jinja(template, {}) is None
    assert driver.render_one(template) == {"load_error": error}


@pytest.mark.parametrize(
    ("template", "error"),
    [
        ("\n{{ raise_exception('No ' ~ 1) }}", "line 2: No 1"),
        ("{{ 'a' + b }}", "line 1: cannot add a string and the undefined 'b'"),
        ("{% macro f() %}\n{{ 1 // 0 }}{% endmacro %}\n{{ f() }}", "line 2: division by zero"),
        ("{% macro f() %}\n{{ 1 }}{% endmacro %}\n{{ f().a.b }}", "line 3: expected a value with"),
    ],
)
def test_a_failed_rendering_names_the_cause_and_line(driver, template, error):
    assert render_with_jinja(template, {}) is None
    assert driver.render_one(template)["error"].startswith(error)
