"""JSON Schema against `jsonschema`, pydantic and `re`, in both directions: whatever the grammar
lets through is valid, and valid values in their usual spelling get through."""

import datetime
import enum
import ipaddress
import itertools
import json
import random
import re
import subprocess
import uuid
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Literal

import jsonschema
import pydantic
import pytest


@pytest.fixture(scope="module")
def ask(build_dir):
    """ask(schema, walks=0, texts=()) -> the probe's answer. The schema may be JSON text."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([build_dir / "grammar_probe"], **pipes) as probe:

        def run(schema, walks=0, texts=(), **more):
            text = schema if isinstance(schema, str) else json.dumps(schema)
            question = {"schema": text, "walks": walks, "texts": list(texts)} | more
            print(json.dumps(question), file=probe.stdin, flush=True)
            answer = json.loads(probe.stdout.readline())
            # Chance may never spell what a pattern looks for, so that test counts for itself.
            assert "error" in answer or more or 2 * len(answer["walks"]) >= walks, schema
            return answer

        yield run


def dumps(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


def check(ask, schema, values, walks=20):
    """Walks are valid, and each of `values` is accepted exactly if it is valid."""
    validator = jsonschema.validators.validator_for(schema)(schema)
    for options in ({}, {"indent": 2}, {"separators": (",", ":")}):
        answer = ask(schema, 0 if options else walks, [dumps(v, **options) for v in values])
        assert "error" not in answer, answer["error"]
        for text in answer["walks"]:
            validator.validate(json.loads(text))
        for value, accepted in zip(values, answer["accepted"], strict=True):
            assert accepted == validator.is_valid(value), value


SCALARS = [None, True, 0, -3, 7, 2.5, "", "a", "ab", 'é"\n', "abcd"]
LISTS = [list(items) for n in range(5) for items in itertools.product([1, "a"], repeat=n)]
OBJECTS = [
    {key: value for key, value in zip("abc", values, strict=True) if value is not None}
    for values in itertools.product([None, 1, "a"], repeat=3)
]
INTEGER, STRING = {"type": "integer"}, {"type": "string"}
ABC = {"type": "object", "properties": {"a": INTEGER, "b": STRING, "c": True}}
A = {"type": "object", "properties": {"a": INTEGER}}


def tagged(tag):
    return {"type": "object", "properties": {"a": {"const": tag}, "b": {}, "c": {}}}


@pytest.mark.parametrize(
    "schema",
    [
        True,
        {"title": "t", "description": "d", "default": 1, "examples": [], "x-a": {"not": 1}},
        {"type": ["string", "null"], "minLength": 1, "maxLength": 3},
        {"type": ["number", "boolean"]},
        {"enum": [None, 7, "ab", 'é"\n', [1, "a"], {"a": 1}]},
        {"enum": SCALARS, "type": ["integer", "string"], "minimum": 0, "pattern": "^a"},
        {"enum": LISTS + OBJECTS, "items": INTEGER, "maxItems": 2, "required": ["b"]},
        {"allOf": [{"enum": [0, 7, "a"]}, {"enum": [7.0, "a", None]}]},
        {"anyOf": [{"not": {}}, STRING, {"type": "array", "items": INTEGER}]},
        {"oneOf": [{"const": 0}, STRING, {"type": "number", "minimum": 1}]},
        {"oneOf": [tagged(1), tagged("a")], "required": ["a"]},
        {"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 3},
        {"type": "array", "maxItems": 0},
        {"type": "array", "prefixItems": [INTEGER, STRING], "items": False, "minItems": 1},
        {"type": "array", "prefixItems": [INTEGER, STRING], "items": INTEGER, "maxItems": 3},
        {"type": "array", "prefixItems": [INTEGER, True, False], "minItems": 2},
        {"type": "array", "prefixItems": [STRING], "minItems": 3},
        {
            "$schema": "http://json-schema.org/draft-04/schema#",
            "type": ["array", "number"],
            "items": [STRING],
            "additionalItems": INTEGER,
            "minimum": 0,
            "exclusiveMinimum": True,
        },
        ABC,
        ABC | {"required": ["b"]},
        ABC | {"minProperties": 2},
        ABC | {"maxProperties": 1},
        ABC | {"anyOf": [{"required": ["a"]}, {"required": ["b", "c"]}]},
        A | {"additionalProperties": STRING},
        A | {"additionalProperties": True, "required": ["b"], "maxProperties": 2},
        A | {"additionalProperties": False, "allOf": [{"properties": {"b": STRING}}]},
        A | {"patternProperties": {"[ab]": {"maximum": 0}, "^[bc]$": STRING}},
        {"type": "object", "minProperties": 1, "propertyNames": {"enum": ["a", "c"]}},
        {"type": "object", "propertyNames": {"pattern": "^[^b]", "maxLength": 1}},
        {"$ref": "#/$defs/a~1b%20c", "required": ["c"], "$defs": {"a/b c": ABC}},
        {"anyOf": [INTEGER, {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}]},
    ],
    ids=dumps,
)
def test_schema_agrees_with_jsonschema(ask, schema):
    check(ask, schema, SCALARS + LISTS + OBJECTS + [[[1], [[]]]])


def test_one_of_goes_by_the_types_that_its_branches_imply(ask):
    untyped = [{"properties": {"a": {"const": tag}}, "required": ["a"]} for tag in (1, "a")]
    check(ask, {"oneOf": untyped}, [{"a": 1}, {"a": "a"}, {"a": 2}, {}, None, 7])


def test_a_class_may_hold_a_bracket_and_a_colon(ask):
    answer = ask({"pattern": "^[^[:]+$"}, texts=['"a]"', '"a["', '":"'])
    assert answer["accepted"] == [True, False, False]


def test_unique_items_come_in_the_enums_order(ask):
    schema = {"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True, "minItems": 2}
    check(ask, schema, [[], [1], [1, 1], [1, 3], [1, 2, 3], [2, 3, 3]])


def test_escapes_in_strings(ask):
    texts = [r'"\u00e9"', r'"\ud83d\ude00"', r'"\/"', r'"\ud83d"', r'"\x41"', '"\t"', '"ab"']
    answer = ask({"type": "string", "maxLength": 1}, texts=texts)
    assert answer["accepted"] == [True] * 3 + [False] * 4
    disguised = ask(A | {"additionalProperties": STRING}, texts=[r'{"\u0061": "x"}'])
    assert disguised["accepted"] == [False]


def test_white_space_is_bounded(ask):
    texts = ["[\n" + " " * 40 + "]", "[\n" + " " * 41 + "]", "[\n\n\n]", "[] "]
    assert ask({"type": "array"}, texts=texts)["accepted"] == [True, False, False, False]


@pytest.mark.parametrize("kind", ["integer", "number"])
def test_random_bounds(ask, kind):
    rng = random.Random(1)
    edges = [0, 1, -1, 9, 10, 99, 100, -100, 120, 0.5, -0.25, 1.05, 0.001, 12.75, -99.9, 10**15]
    for _ in range(25):
        low, high = sorted(rng.sample(edges, 2))
        schema = {
            "type": kind,
            rng.choice(["minimum", "exclusiveMinimum", "x-none"]): low,
            rng.choice(["maximum", "exclusiveMaximum"]): high + 2,
        }
        near = [round(edge + step, 3) for edge in (low, high + 2) for step in (-1, -0.01, 0.01, 1)]
        values = [int(v) if v == int(v) else v for v in edges + near + [high + 2]]
        check(ask, schema, values, walks=5)


def test_a_number_cannot_round_to_an_exclusive_bound(ask):
    texts = ["0.9999999999999999", "0.99999999999999999", "0.0", "-0", "0.000000001"]
    answer = ask({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}, texts=texts)
    assert answer["accepted"] == [True, False, False, False, True]


@pytest.mark.parametrize("step", ["3", "100", "0.25", "0.01"])
def test_multiples(ask, step):
    texts = [str(Decimal(n) / 8) for n in range(-50, 50)] + ["300", "3.00", "1000"]
    answer = ask(f'{{"multipleOf": {step}}}', 20, texts)
    assert answer["accepted"] == [Fraction(text) % Fraction(step) == 0 for text in texts]
    assert all(Fraction(text) % Fraction(step) == 0 for text in answer["walks"])


def random_pattern(rng, depth):
    if depth == 0:
        return rng.choice(["a", "b", '"', ".", "[^a]", r"\d", r"\W", r"[\\-a]", "é", r"\u0062"])
    first, second = random_pattern(rng, depth - 1), random_pattern(rng, rng.randrange(depth))
    count = rng.choice(["*", "+", "?", "{2}", "{0,2}", "{2,}", "+?"])
    return rng.choice([first + second, f"(?:{first}|{second})", f"({first}){count}"])


def test_random_patterns_agree_with_re(ask):
    rng = random.Random(2)
    strings = ["".join(s) for n in range(4) for s in itertools.product('ab1"é', repeat=n)] + ["\\"]
    frames = ["{}", "^{}", "{}$", "^{}$", "^{}$|^{}", "(^|b){}", "^(?!{}$){}$", "a?(?={}){}$"]
    walks = 0
    for _ in range(60):
        pattern = rng.choice(frames).format(random_pattern(rng, 3), random_pattern(rng, 2))
        lengths = rng.choice([{}, {"minLength": 2}, {"maxLength": 2}])
        search = re.compile(pattern, re.ASCII).search
        fits = jsonschema.Draft202012Validator(lengths).is_valid
        sample = rng.sample(strings, 50)
        schema = {"type": "string", "pattern": pattern} | lengths
        answer = ask(schema, 4, map(dumps, sample), favoured='ab1"\\é')
        expected = [bool(search(text)) and fits(text) for text in sample]
        if "error" in answer:
            assert "no value satisfies" in answer["error"] and not any(expected), pattern
            continue
        assert answer["accepted"] == expected, pattern
        walks += len(answer["walks"])
        for text in map(json.loads, answer["walks"]):
            # Python's '$' also matches before a last newline.
            strict = pattern.replace("$", r"\Z")
            assert re.search(strict, text, re.ASCII) and fits(text), (pattern, text)
    assert walks > 120


@pytest.mark.parametrize(
    "name, parse, good, bad",
    [
        ("date", datetime.date.fromisoformat, ["2024-02-29", "2000-02-29"], ["1900-02-29"]),
        ("time", datetime.time.fromisoformat, ["23:59:59.5+01:00"], ["24:00:00Z", "10:00:00"]),
        ("date-time", datetime.datetime.fromisoformat, ["1999-12-31T00:00:00Z"], ["1999-12-31"]),
        ("duration", re.compile(r"P[\dYMDWTHS]+").fullmatch, ["P1Y2MT3S", "P2W"], ["P", "PT"]),
        ("uuid", uuid.UUID, [str(uuid.UUID(int=12345))], ["1234"]),
        ("email", re.compile(r"[^@ ]+@[^@ ]+\.\w+").fullmatch, ["a.b+c@d-e.org"], ["a..b@c.de"]),
        ("hostname", re.compile(r"[\w.-]+").fullmatch, ["a-b.example"], ["-a", "a..b"]),
        ("ipv4", ipaddress.IPv4Address, ["192.0.2.255"], ["192.0.2.256", "01.1.1.1"]),
        ("ipv6", ipaddress.IPv6Address, ["::", "2001:db8::1", "1:2:3:4:5:6:7:8"], ["1::2::3"]),
        ("uri", re.compile(r"[a-z]\S*:\S+").fullmatch, ["https://a.example/b?c=%20#d"], ["a b"]),
    ],
)
def test_formats(ask, name, parse, good, bad):
    answer = ask({"type": "string", "format": name}, 20, map(dumps, good + bad), favoured='"@.:')
    assert answer["accepted"] == [True] * len(good) + [False] * len(bad)
    assert len(answer["walks"]) >= 10
    assert all(parse(json.loads(text)) is not None for text in answer["walks"])


class Colour(enum.Enum):
    RED = "red"
    TEAL = "teal"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    kittens: list["Cat"] = []


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    weight: float = pydantic.Field(gt=0, le=99.5, description="In kilograms")


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(pattern="^[A-Z][a-z]+$", max_length=5000)
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    born: datetime.date | None
    key: pydantic.UUID4
    savings: str = pydantic.Field(pattern=r"^\d+\.\d\d$")
    place: tuple[int, bool]
    colours: set[Colour]
    scores: dict[Colour, pydantic.PositiveInt]
    notes: Any = None


def test_a_pydantic_model(ask):
    owner = Owner(
        name="Ada",
        pet=Cat(kittens=[Cat()]),
        born=datetime.date(1990, 1, 31),
        key=uuid.UUID(int=1, version=4),
        savings="12.50",
        place=(3, True),
        colours={Colour.TEAL},
        scores={Colour.RED: 2},
        notes={"a": [None]},
    )
    texts = [owner.model_dump_json(), owner.model_dump_json(indent=4)]
    answer = ask(Owner.model_json_schema(), 15, texts)
    assert answer["accepted"] == [True, True]
    for text in answer["walks"]:
        Owner.model_validate_json(text)


def chain(length):
    links = {str(i): {"items": {"$ref": f"#/$defs/{i + 1}"}} for i in range(length)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(length): True}}


REFUSALS = [
    ('{"type": ', "not valid JSON"),
    ('{"type": "null", "type": "null"}', "twice"),
    ("[" * 100_000, "nests more than"),
    (" " * 2**20 + "{}", "larger than"),
    ("7", "# should be an object"),
    (False, "no value satisfies"),
    ({"required": ["a"], "properties": {"a": {"minimum": 2, "maximum": 1}}}, "#/properties/a"),
    ({"items": {"not": STRING}}, "'not' at #/items"),
    ({"properties": {"a": {"if": {}}}}, "'if' at #/properties/a"),
    ({"type": "text"}, "'type' at #: 'text'"),
    ({"maxLength": -1}, "'maxLength' at #"),
    ({"items": STRING, "uniqueItems": True}, "'uniqueItems' at #"),
    ({"minProperties": 2}, "'minProperties' at #"),
    ({"oneOf": [INTEGER, {"type": "number"}]}, "'oneOf' at #"),
    ({"oneOf": [tagged(1), tagged(2)]}, "'oneOf' at #"),
    ({"oneOf": [{"required": ["a"]}, {"minimum": 1}]}, "may match both"),
    ({"oneOf": [{"required": ["a"], "enum": [7]}, {"required": ["b"]}]}, "both branch 0 and"),
    ({"pattern": "[[:alpha:]]"}, "[:alpha:] are not supported"),
    ({"format": "regex"}, "'format' at #"),
    ({"multipleOf": 0}, "'multipleOf' at #"),
    ({"pattern": "^(ab$"}, "'pattern' at #: '(' is not closed"),
    ({"pattern": r"(a)\1"}, r"\1 is not supported"),
    ({"pattern": "(" * 1000}, "nest more than"),
    ({"pattern": "((a{999}){999}){999}"}, "too complex"),
    ({"pattern": "^(?!.*a.{40}$)"}, "too complex"),
    ({"$ref": "other.json"}, "only references within"),
    ({"$ref": "#/$defs/a"}, "nothing at '#/$defs/a'"),
    ({"anyOf": [{"$ref": "#"}]}, "leads back to itself"),
    ({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "no finite value"),
    ({"allOf": [{"anyOf": [{"minLength": 1}, {"minLength": 2}]}] * 30}, "too complex"),
    (chain(5000), "nest more than"),
]


@pytest.mark.parametrize("schema, reason", REFUSALS, ids=[reason for _, reason in REFUSALS])
def test_refusal_gives_the_reason(ask, schema, reason):
    assert reason in ask(schema)["error"]
