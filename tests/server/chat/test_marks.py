"""Whatever a template does to the client's strings, their bytes stay marked, and no others."""

import random

import pytest

from tests.server.chat import generator


def bracketed(answer: dict) -> str:
    text = answer["text"].encode()
    for begin, end in reversed(answer["client"]):
        text = text[:begin] + "«".encode() + text[begin:end] + "»".encode() + text[end:]
    return text.decode()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ '<' + c + '>' ~ c }}", "<« é,b\n»>« é,b\n»"),
        ("{{ ('<' + c + '>')[2:] }}", "«é,b\n»>"),
        ("{{ ('<' + c | trim) | reverse }}", "«b,é»<"),
        ("{{ c.split(',') | join('+') }}", "« é»+«b\n»"),
        ("{{ c.replace(',', '<x>') }} {{ 'a-b' | replace('-', c[1]) }}", "« é»<x>«b\n» a«é»b"),
        ("{{ ('x' + c) | upper }}", "X« É,B\n»"),
        ("{{ {'k': c} | tojson(ensure_ascii=true) }}", '{"k": "« \\u00e9,b\\n»"}'),
        ("{{ d }} {{ d | tojson }}", "{'«k»': ['«v»', 1]} {\"«k»\": [\"«v»\", 1]}"),
        ("{% macro f(a) %}[{{ a }}]{% endmacro %}{{ f(c[1]) * 2 }}", "[«é»][«é»]"),
        ("{% set a %}1{{ c }}2{% endset %}{{ a | indent(1) }}", "1« é,b»\n 2"),
        ("{{ '<' | safe + '<' + c }}", "<&lt;« é,b\n»"),
        ("{{ strftime_now(c) }}", "« é,b\n»"),
    ],
)
def test_marks_follow_the_text(driver, source, expected):
    assert bracketed(driver.render_one(source, c=" é,b\n", d={"k": ["v", 1]})) == expected


def test_generated_expressions_neither_lose_nor_spread_a_mark(driver):
    """Only the client writes Cyrillic here, and only the template Greek."""
    rng = random.Random(3)
    variables = generator.VARIABLES | {"s": " жa,Ж\nж ", "words": ["ж", "Ж a", ""]}
    mix = "{% set t = 'λ,' ~ s %}{% set s = s ~ 'Λ a' %}{% set words = words + ['λ'] %}"
    texts = [
        mix + "{{ " + generator.expression(rng, rng.choice("SW"), depth=3) + " }}"
        for _ in range(3000)
    ]
    mixed = 0
    for text, answer in zip(texts, driver.render([(t, variables) for t in texts]), strict=True):
        if "text" not in answer:
            continue
        parts = bracketed(answer).lower().replace("»", "«").split("«")
        trusted, marked = "".join(parts[::2]), "".join(parts[1::2])
        assert "ж" not in trusted, text
        assert "λ" not in marked, text
        mixed += "λ" in trusted and "ж" in marked
    assert mixed > 30
