"""Seeded random JSON Schemas, and what pydantic writes for ordinary models."""

import datetime
import enum
import random
import uuid
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

KEYS = ["a", "b", "z", "é", 'q"t', "long name"]
VALUES = [None, True, 0, 7, -1.5, "", "x", 'a"b\\', "é\n", [1], {"k": "v"}]
PATTERNS = [
    "^[a-c]{2,4}$",
    r"^\d+-\w$",
    "x.y",
    "^[^a]{3}$",
    r'^"\\$',
    r"^\t.$",
    "^(ab|cd)+$",
    "^é.[^я]\t?$",
]
# XGrammar would ignore each of these.
UNENFORCED = {
    "not": {"type": "string"},
    "if": {"type": "string"},
    "uniqueItems": True,
    "contains": {"const": 1},
    "dependentRequired": {"a": ["b"]},
    "patternProperties": {"^a": {"type": "null"}},
    "unevaluatedProperties": False,
}


def some(rng: random.Random, **keywords: object) -> dict:
    return {key: value for key, value in keywords.items() if rng.random() < 0.4}


def random_pattern(rng: random.Random, depth: int = 0) -> str:
    def piece() -> str:
        atom = rng.choice(["a", "b", "c", "[ab]", r"\.", "é"])
        if depth < 2 and rng.random() < 0.5:
            atom = f"({'|'.join(random_pattern(rng, depth + 1) for _ in range(rng.randint(1, 2)))})"
        return atom + rng.choice(["", "", "?", "+", "*", "{2}", "{0,2}", "{2,}"] if depth else "?+")

    return "".join(piece() for _ in range(rng.randint(1, 2)))


def random_scalar(rng: random.Random) -> dict:
    low = rng.randrange(-30, 30)
    lower, upper = (
        rng.choice(["minimum", "exclusiveMinimum"]),
        rng.choice(["maximum", "exclusiveMaximum"]),
    )
    bounds = some(rng, **{lower: low, upper: low + rng.randrange(4, 200)})
    return rng.choice(
        [
            {"type": rng.choice(["null", "boolean"])},
            {"type": "integer"} | bounds | (some(rng, multipleOf=3) if rng.random() < 0.3 else {}),
            {"type": "number"} | {key: value / 8 for key, value in bounds.items()},
            {"type": "string"} | some(rng, minLength=2, maxLength=5),
            {"type": "string", "pattern": rng.choice(PATTERNS)},
            {"type": "string", "format": rng.choice(["uuid", "ipv4", "email", "date"])},
            {"type": ["string", "integer", "null"], "maxLength": 3} | bounds,
            {"enum": rng.sample(VALUES, 5)} | some(rng, type=["string", "number"]),
            {"const": rng.choice(VALUES)},
            bounds,
        ]
    )


def random_schema(rng: random.Random, depth: int = 0) -> dict:
    def inner() -> dict:
        return random_schema(rng, depth + 1)

    kind = rng.randrange(3 * (depth == 0), 8) if depth < 3 else 0
    if kind < 3:
        return random_scalar(rng) if depth == 0 or rng.random() < 0.9 else {"$ref": "#/$defs/D"}
    if kind == 3:
        schema = {"type": "array", "items": inner()} | some(rng, minItems=2, maxItems=3)
        schema |= some(rng, prefixItems=[random_scalar(rng)])
    elif kind == 4:
        schema = {rng.choice(["anyOf", "anyOf", "oneOf", "allOf"]): [inner(), inner()]}
        schema |= some(rng, type="object") if rng.random() < 0.2 else {}
    elif kind == 5:
        schema = {"type": "object", "additionalProperties": inner()}
        schema |= some(rng, minProperties=1, maxProperties=2, propertyNames={"enum": KEYS[:3]})
    else:
        names = rng.sample(KEYS, 3)
        schema = {"properties": {name: inner() for name in names[:2]}, "required": names[1:]}
        schema |= some(rng, type="object", additionalProperties=random_scalar(rng), title="T")
    if rng.random() < 0.04:
        schema |= dict([rng.choice(list(UNENFORCED.items()))])
    return schema | ({"$defs": {"D": random_scalar(rng)}} if depth == 0 else {})


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    weight: float = Field(gt=0)


class Person(BaseModel):
    """Someone with a pet."""

    name: str = Field(min_length=1, max_length=12, description="As they write it.")
    colour: Colour = Field(description="Their favourite.")
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    nickname: str | None = None


class Adoption(BaseModel):
    owner: str
    collar: Colour | None
    since: datetime.date
    pet: Cat | Dog


class Order(BaseModel):
    id: uuid.UUID
    due: datetime.datetime
    code: str = Field(pattern=r"^[A-Z]{2}-\d{3}$")
    position: tuple[float, int]
    prices: dict[str, int]
    stock: dict[Colour, bool]
    extra: dict[str, Any]


class Tree(BaseModel):
    value: int | bool
    children: list["Tree"] = Field(max_length=2)


MODELS = [Person, Order, Tree]
