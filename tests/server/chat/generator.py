"""Seeded random Jinja. Most of it is well typed, so that it renders; the rest must be refused."""

import random
import re

VARIABLES = {
    "s": " Éa,b\n🐎 a ",
    "t": "a'b\"\\<\x01\u00a0\u2028-c",
    "n": 3,
    "x": 2.5,
    "nothing": None,
    "words": ["b", "A", "", "é", "a"],
    "numbers": [3, -1, 0, 3, 7],
    "rows": [{"k": 2, "v": "x"}, {"k": 1, "v": "Y", "w": None}, {"k": 2, "v": "a"}],
    "d": {"b": 1, "A": [True, None, 1e-7, {}], "items": "é", "c": {"e": []}},
}


def _choices(text: str) -> list[str]:
    return [choice.strip() for choice in re.split(r"\n| ; ", text.strip())]


# $S stands for a string, $I an integer, $F a float, $B a truth value, $W a list of strings, $N a
# list of integers, and $A for anything.
_LEAVES = {
    "S": _choices(
        r"""s ; t ; '' ; 'a' ; "," ; ' ' ; 'a b' "-c" ; '\u00e9\n\x41\101\\' ; rows.1.v"""
    ),
    "I": _choices("n ; 0 ; 1 ; 2 ; -1 ; -3 ; 1_0 ; true ; d.b ; rows[0]['k']"),
    "F": _choices("x ; 0.1 ; 1e3 ; -0.0 ; 1.5e-7 ; 1e16 ; -7.25"),
    "B": _choices("true ; False ; none ; missing ; nothing ; d.missing ; words[9]"),
    "W": _choices("words ; [] ; ['a', 'B',]"),
    "N": _choices("numbers ; [] ; [1]"),
    "A": _choices("d ; rows ; d.c ; d['items'] ; () ; (1,) ; {} ; {1: none}"),
}
_FORMS = {
    "S": _choices("""
        ($S + $S) ; ($A ~ $A) ; $S ~ $I * $I ; ($S * $I) ; ($I * $S) ; ($S)[$I:$I] ; ($S)[::$I]
        ($S)[$I:] ; ($S)[$I:$I:$I] ; ($S)[$I]|default('?') ; ($A)|trim ; ($S)|trim($S)
        ($S).strip() ; ($S).lstrip($S) ; ($S).rstrip($S) ; ($S).rstrip() ; ($S)|upper
        ($S).lower() ; ($S)|title ; ($S).title() ; ($S)|capitalize ; ($S).replace($S, $S)
        ($S)|replace($S, $A, $I) ; ($S).removeprefix($S) ; ($S).removesuffix($S) ; ($S)|reverse
        ($S).join($W) ; ($N)|join($S) ; rows|join(attribute='v') ; ($A)|string ; ($A)|tojson
        ($A)|tojson(indent=$I) ; d|tojson(sort_keys=$B, ensure_ascii=$B) ; ($S)|tojson(true)
        ($A)|tojson(separators=($S, $S)) ; ($S)|indent($I, $B, blank=$B) ; ($W)|first|d($S)
        ($S)|last|d ; ($W)|max|d ; ($S if $B else $S) ; ($S or $S) ; d.get($S, $S)|string
        ($S)|default($S, $B) ; (($S + ($A)|safe + $S) ~ '')
    """),
    "I": _choices("""
        $I + $I ; $I - $I ; $I * $I ; $I // $I ; $I % $I ; (n ** (($I) % 4)) ; -($I) ; +($I) ; ($I)
        ($I)|abs ; ($S)|length ; ($A)|count ; ($S).find($S) ; ($S).count($S) ; ($N)|sum
        ($N)|min|d(0) ; ($S)|int($I) ; ($I)|string|int ; (($F) % 99)|int ; rows|sum('k', $I)
    """),
    "F": _choices("""
        ($F + $I) ; ($F - $F) ; ($F * $F) ; ($I) / ($I) ; ($F // $F) ; ($F % $F) ; x ** -n
        ($F)|abs ; ($F)|string|float ; ($S)|float
    """),
    "B": _choices("""
        ($A) == ($A) ; ($A) != ($A) ; $I < $I <= $F ; ($A) > ($A) ; $S >= $S ; $N < $N ; $S in $S
        ($A) not in $W ; $S in d ; ($A) in missing ; not $B ; $B and $B ; $B or $B ; ($B) ; (not $A)
        ($S).startswith($S) ; ($S).endswith(($S, $S)) ; ($A) is defined ; ($A) is not none
        ($A) is string ; ($A) is mapping ; ($A) is iterable ; ($A) is sequence ; ($A) is number
        ($A) is integer ; ($A) is float ; ($A) is boolean ; ($A) is true ; ($A) is false
        ($A) is callable ; ($A) is undefined ; ($I) is odd ; ($I) is even ; ($I) is divisibleby 3
        ($I) is in numbers ; ($I) is ge($I) ; ($A) is sameas false ; (not ($N)|select)
        d.items is callable ; rows[0]['keys'] is defined
    """),
    "W": _choices("""
        [$S, $S] ; ($W + $W) ; ($W)[$I:$I:$I] ; ($W)[:$I] ; ($S).split() ; ($S).split($S)
        ($S).split(none, $I) ; ($S).split($S, maxsplit=$I) ; ($S).rsplit($S, $I) ; ($S)|list
        ($S).rsplit(none, $I) ; ($S).splitlines() ; ($W)|sort ; ($W)|sort($B, $B) ; d|list
        ($W)|unique|list ; ($W)|reverse|list ; ($W)|select|list ; ($A)|map('string')|list
        ($W)|map('replace', $S, $S)|list ; ($W)|reject('equalto', $S)|list ; d.keys()|list
        rows|selectattr('k', '>', $I)|map(attribute='v')|list
        rows|rejectattr('w', 'defined')|map(attribute='u', default=$S)|list
        rows|sort(attribute='k', reverse=$B)|map(attribute='v')|list
    """),
    "N": _choices("""
        [$I, $I] ; ($N * (($I) % 3)) ; range(($I) % 9)|list ; range($I, $I, $I)[:9]|list
        ($N)|select('odd')|list ; ($W)|map('length')|list ; ($N)|sort ; ($N)|unique|list
    """),
    "A": _choices("""
        $S ; $I ; $F ; $B ; $W ; $N ; [$A, $A] ; ($A, $A) ; {$S: $A, 'z': $A} ; dict(a=$A)
        ($A if $B) ; ($A and $A) ; ($A)[$I] ; ($A).k ; (($A) + ($A)) ; (($A) - ($A))
        d|dictsort($B) ; d|items|list ; d.items()|list ; d.values()|list ; namespace(a=$A).a
    """),
}

_STATEMENTS = _choices("""
    <% if $B %>@<% endif %> ; <% if v %>@<% elif $B %>@<% else %>@<% endif %>
    <% for v in $W %>@<{ loop.index }><{ loop.previtem }>@<% endfor %>
    <% for v in $N if v > 0 %><{ loop.revindex, loop.last }>@<% else %>@<% endfor %>
    <% for k, v in d.items() %><% if k == 'A' %><% break %><% endif %>@<% endfor %>
    <% for v in $N %>@<% if v %><% continue %><% endif %>@<% else %>@<% endfor %>
    <% set v %>@<% endset %> ; <% filter upper %>@<% endfilter %>
    <% generation %>@<% endgeneration %>
""")
_ATOMS = _choices("""
    <{ v }> ; <{ v }> ; <{ ns.v }> ; <{ show() }> ; <{ show(b=v) }> ; <% set v = $S %>
    <% set ns.v = ns.v + 1 %> ; <# a {{ note #> ; <{ {'a': {'b': '%}' }}.a }>
""")
_SPACE = ["", "", "", " ", "\n", "\n  ", " \t\n\n ", "\r\n", "a", " b \n", "\u00a0", "} "]
_PRELUDE = (
    "{% set v = 0 %}{% set ns = namespace(v=0) %}"
    "{% macro show(a=v, b=a) %}{{ a, b }}{% set v = 9 %}{% endmacro %}"
)


def expression(rng: random.Random, kind: str = "A", depth: int = 3) -> str:
    forms = _FORMS if depth > 0 and rng.random() < 0.85 else _LEAVES
    if kind == "A" and rng.random() < 0.7:
        return expression(rng, rng.choice("SSIFBBWN"), depth)
    form = rng.choice(forms[kind])
    return re.sub(r"\$(\w)", lambda hole: expression(rng, hole[1], depth - 1), form)


def _body(rng: random.Random, depth: int) -> str:
    def statement() -> str:
        form = rng.choice(_STATEMENTS if depth > 0 and rng.random() < 0.6 else _ATOMS)
        form = re.sub(r"\$(\w)", lambda hole: expression(rng, hole[1], 0), form)
        form = re.sub(r"<([%{#])", lambda tag: "{" + tag[1] + rng.choice(["", "", "-", "+"]), form)
        form = re.sub(r"([%#])>", lambda tag: rng.choice(["", "", "-", "+"]) + tag[1] + "}", form)
        form = re.sub(r"}>", lambda _: rng.choice(["", "-"]) + "}}", form)
        return re.sub("@", lambda _: _body(rng, depth - 1), form)

    parts = [rng.choice(_SPACE) + statement() for _ in range(rng.randint(0, 2))]
    return "".join(parts) + rng.choice(_SPACE)


def template(rng: random.Random) -> str:
    """Statements, scopes and every way to trim white space."""
    return rng.choice(_SPACE) + _PRELUDE + _body(rng, 2) + _body(rng, 2)
