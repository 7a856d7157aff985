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
import regex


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

BUNDLED = {"$id": "urn:inner", "allOf": [{"$ref": "#/$defs/x"}], "$defs": {"x": INTEGER}}
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def closed(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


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
        closed(a=BUNDLED) | {"$defs": {"x": STRING}},
        closed(a=BUNDLED) | {"$defs": {"x": STRING}, "$schema": DRAFT_4},
        {"not": STRING},
        {"not": INTEGER},
        {"not": {"multipleOf": 2.5}},
        {"not": {"enum": [None, False, 7, 2.5, "ab", [1, "a"], []]}},
        {"type": "number", "not": {"multipleOf": 7}},
        {"type": "number", "not": {"minimum": 0, "exclusiveMaximum": 7}},
        {"type": "string", "not": {"pattern": "^a", "maxLength": 2}},
        {"type": "array", "not": {"items": INTEGER}},
        {"type": "array", "contains": STRING, "maxItems": 3},
        {"type": "array", "not": {"contains": STRING}},
        {"enum": SCALARS + OBJECTS, "not": {"anyOf": [STRING, {"required": ["a"]}]}},
        ABC | {"not": {"required": ["a", "c"]}},
        ABC | {"not": {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}},
        ABC | {"not": {"const": {"a": 1}}},
        {"type": "object", "propertyNames": {"not": {"enum": ["b"]}}},
        {"type": "object", "propertyNames": {"anyOf": [{"const": "a"}, {"pattern": "c"}]}},
        {"if": STRING, "then": {"minLength": 2}, "else": INTEGER},
        ABC | {"if": {"properties": {"c": {"const": 1}}}, "then": {"required": ["a"]}},
        ABC | {"if": {"required": ["a"]}, "else": {"properties": {"c": STRING}}},
        ABC | {"dependentRequired": {"a": ["b"], "c": ["a"]}},
        ABC | {"dependentSchemas": {"a": {"properties": {"c": INTEGER}}, "b": False}},
        ABC | {"$schema": DRAFT_7, "dependencies": {"a": ["c"], "b": {"maxProperties": 1}}},
        {"oneOf": [INTEGER, {"type": "number"}]},
        {"oneOf": [{"type": "string", "maxLength": 2}, {"type": "string", "pattern": "^a"}]},
        {"oneOf": [tagged(1), tagged("a")]},
        ABC | {"oneOf": [{"required": [name]} for name in "abc"]},
        {"oneOf": [closed(a=True, b=True), closed(a=True, c=True)]},
        {"oneOf": [{"type": "array", "items": kind} for kind in (INTEGER, STRING)]},
        {"oneOf": [{"type": "object", "additionalProperties": kind} for kind in (INTEGER, STRING)]},
        {"type": "array", "uniqueItems": True},
        {"type": "array", "uniqueItems": True, "prefixItems": [INTEGER], "minItems": 2},
        {"anyOf": [{"items": STRING, "uniqueItems": True}, {"items": INTEGER}], "type": "array"},
    ],
    ids=dumps,
)
def test_schema_agrees_with_jsonschema(ask, schema):
    check(ask, schema, SCALARS + LISTS + OBJECTS + [[[1], [[]]]])


def test_one_of_goes_by_the_types_that_its_branches_imply(ask):
    untyped = [{"properties": {"a": {"const": tag}}, "required": ["a"]} for tag in (1, "a")]
    check(ask, {"oneOf": untyped}, [{"a": 1}, {"a": "a"}, {"a": 2}, {}, None, 7])


def test_limits_on_both_words_and_characters_fit_the_grammar(ask):
    def words(most):
        return STRING | {"pattern": rf"^(?:\S+\s+){{0,{most - 1}}}\S+$", "maxLength": 10 * most}

    values = [{"a": " ".join(["word"] * count)} for count in (1, 50, 51)]
    check(ask, closed(a=words(50), b=words(51)), values, walks=0)


def test_a_class_may_hold_a_bracket_and_a_colon(ask):
    answer = ask({"pattern": "^[^[:]+$"}, texts=['"a]"', '"a["', '":"'])
    assert answer["accepted"] == [True, False, False]


def test_unique_items_come_in_the_enums_order(ask):
    schema = {"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True, "minItems": 2}
    check(ask, schema, [[], [1], [1, 1], [1, 3], [1, 2, 3], [2, 3, 3]])


def random_schema(rng, depth):
    """One to three keywords, about the values in SCALARS, LISTS and OBJECTS."""

    def inner():
        return random_schema(rng, depth - 1)

    def names():
        return rng.sample("abc", rng.randint(1, 2))

    makers = [
        lambda: {"type": rng.choice(["integer", "number", "string", "array", "object"])},
        lambda: {"enum": rng.sample(SCALARS * 4 + [1] * 8 + LISTS + OBJECTS, 3)},
        lambda: {rng.choice(["minimum", "exclusiveMaximum", "multipleOf"]): rng.choice([1, 2.5])},
        lambda: {rng.choice(["min", "max"]) + rng.choice(["Length", "Items", "Properties"]): 1},
        lambda: {"pattern": rng.choice(["^a", "b"])},
        lambda: {"required": names()},
        lambda: {"dependentRequired": {rng.choice("abc"): names()}},
        lambda: {"uniqueItems": True},
    ]
    if depth > 0:
        holders = ["items", "contains", "additionalProperties", "propertyNames"]
        makers += 2 * [
            lambda: {"not": inner()},
            lambda: {rng.choice(["oneOf", "oneOf", "anyOf", "allOf"]): [inner(), inner()]},
            lambda: {"if": inner(), rng.choice(["then", "else"]): inner()},
            lambda: {"properties": {name: inner() for name in names()}},
            lambda: {rng.choice(holders): inner()},
            lambda: {rng.choice(["dependentSchemas", "patternProperties"]): {"a": inner()}},
        ]
    return {k: v for make in rng.sample(makers, rng.randint(1, 3)) for k, v in make().items()}


def test_random_schemas_let_nothing_invalid_through(ask):
    rng = random.Random(3)
    values = SCALARS + LISTS[:15] + OBJECTS
    walks = valid = accepted = 0
    for _ in range(300):
        schema = {"type": rng.choice(["object", "array", ["string", "number"]])}
        schema |= random_schema(rng, 3)
        is_valid = jsonschema.Draft202012Validator(schema).is_valid
        answer = ask(schema, 5, map(dumps, values), favoured='""]}ab1')
        if "error" in answer:
            assert "no value" in answer["error"], schema
            continue
        for text in answer["walks"]:
            assert is_valid(json.loads(text)), (schema, text)
        walks += len(answer["walks"])
        for value, is_accepted in zip(values, answer["accepted"], strict=True):
            valid += is_valid(value)
            accepted += is_accepted
            assert is_valid(value) or not is_accepted, (schema, value)
    assert walks > 1000 and accepted > valid / 2


def test_a_chain_of_conditions_on_one_tag_stays_small(ask):
    def rule(i):
        return {"if": {"properties": {"kind": {"const": i}}}, "then": {"required": [f"p{i}"]}}

    schema = closed(kind=INTEGER, **{f"p{i}": STRING for i in range(40)})
    schema |= {"required": ["kind"], "allOf": [rule(i) for i in range(40)]}
    check(ask, schema, [{"kind": 39, "p39": ""}, {"kind": 39, "p38": ""}, {"kind": 40}], walks=0)


def test_a_branch_that_only_recursion_could_tell_apart_is_left_out(ask):
    def nest(name):
        return closed(a={"$ref": f"#/$defs/{name}"})

    definitions = {
        "x": nest("x"),
        "y": nest("y") | {"properties": nest("y")["properties"] | {"b": {}}},
    }
    schema = {"oneOf": [{"$ref": "#/$defs/x"}, {"$ref": "#/$defs/y"}], "$defs": definitions}
    check(ask, schema, [{}, {"a": {}}, {"b": 1}, {"a": {"a": {"b": 1}}}])


def test_a_discriminator_does_not_rule_a_value_out(ask):
    hinted = A | {"discriminator": {"propertyName": "a"}}
    check(ask, ABC | {"not": hinted | {"required": ["b"]}}, OBJECTS)


def set_of(items, **more):
    return {"type": "array", "uniqueItems": True, "items": items} | more


@pytest.mark.parametrize(
    "schema",
    [
        set_of({"type": "string", "pattern": "^[ab]{0,2}$"}, minItems=7),
        set_of({"type": "integer", "minimum": -2, "maximum": 11}, minItems=14),
        set_of({"type": "number", "minimum": 0, "maximum": 1, "multipleOf": 0.25}, minItems=5),
        set_of({"type": ["boolean", "null"]}),
        set_of(closed(a={"type": "boolean"}, b={"enum": [1.0, "a"]}), minItems=9),
        set_of(set_of({"type": "boolean"}), minItems=5),
        set_of({"propertyNames": {"enum": ["a", "b"]}, "additionalProperties": {"const": 1}}),
    ],
    ids=dumps,
)
def test_a_set_can_use_up_its_values_and_still_end(ask, schema):
    answer = ask(schema, 30, favoured=",")
    assert len(answer["walks"]) >= 15
    for text in answer["walks"]:
        jsonschema.validate(json.loads(text), schema)


def test_a_set_sees_through_spelling(ask):
    repeats = ["[1, 1.00]", "[10, 1e1]", "[0, -0]", r'["a", "\u0061"]', r'["/", "\/"]']
    repeats += ["[[1,2], [ 1, 2 ]]", '[{"a":1,"b":2}, {"b":2,"a":1}]', '[{"a":2}, {"a":1,"a":2}]']
    distinct = ["[1, 10, 1.01, 1.10, true]", '[1, "1", [1], [[1]], [], {}]', "[[1,2], [2,1], [12]]"]
    distinct += ['[{"a":1,"b":2}, {"a":2,"b":1}]', r'["red", "rose", "re", "\"", "\\", ",]"]']
    answer = ask(set_of(True), texts=repeats + distinct)
    assert answer["accepted"] == [False] * len(repeats) + [True] * len(distinct)


def test_pydantic_sets(ask):
    class Post(pydantic.BaseModel):
        tags: set[str]
        years: frozenset[int] | None

    posts = [
        {"tags": tags, "years": [1990, 199]} for tags in (["tea", "teal", "é"], ["a", "b", "a"])
    ]
    check(ask, Post.model_json_schema(), [*posts, {"tags": [], "years": [7, 7]}])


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


def test_word_boundaries_agree_with_re(ask):
    rng = random.Random(4)
    strings = ["".join(s) for n in range(1, 5) for s in itertools.product("ab é", repeat=n)]
    frames = [
        r"\b{}\b{}",
        r"^{}\B{}$",
        r"^({}\b|{})+$",
        r"{}(?!\b{})",
        r"{}(?={})\b",
        r"^\b{}{}\b$",
    ]
    matches = 0
    for _ in range(60):
        pattern = rng.choice(frames).format(random_pattern(rng, 1), random_pattern(rng, 1))
        sample = rng.sample(strings, 60)
        answer = ask({"type": "string", "pattern": pattern}, texts=map(dumps, sample))
        expected = [bool(re.search(pattern, text, re.ASCII)) for text in sample]
        assert answer.get("accepted", [False] * 60) == expected, pattern
        matches += sum(expected)
    assert matches > 200


@pytest.mark.parametrize(
    "pattern",
    [
        r"^\p{L}+$",
        r"^\p{Lu}\p{Ll}*$",
        r"^[\pN\p{Letter} -]+$",
        r"^[^\P{Han}]\P{Script=Greek}$",
        r"\p{Greek}|\p{gc=Sc}|\p{Co}",
        r"(?i)^(ab|[x-z]é|σ+)$",
        r"(?i)^[^a-c]+$",
        r"^(?i:a)b$",
        r"(?is)^a.(?-i:b)",
    ],
)
def test_properties_and_flags_agree_with_regex(ask, pattern):
    strings = [
        "ab",
        "Ab",
        "aB",
        "Zé",
        "yÉ",
        "σΣς",
        "Ωμ",
        "灯塔",
        "塔α",
        "、a",
        "٣ 7-",
        "€",
        "A\nb",
        "a\nB",
    ]
    strings += ["\U000f1234", "\U00050000", "𝐀"]
    answer = ask({"type": "string", "pattern": pattern}, texts=map(dumps, strings))
    assert answer["accepted"] == [bool(regex.search(pattern, text)) for text in strings]
    assert any(answer["accepted"])


def test_flags_may_follow_the_first_anchor(ask):
    answer = ask({"pattern": "^(?i)ab$"}, texts=['"aB"', '"cab"'])
    assert answer["accepted"] == [True, False]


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
    ({"items": {"unevaluatedItems": False}}, "'unevaluatedItems' at #/items"),
    ({"contains": STRING, "maxContains": 2}, "'contains' at #"),
    ({"dependentRequired": {"a": "b"}}, "'dependentRequired' at #"),
    ({"dependentRequired": {f"a{i}": ["b"] for i in range(12)}}, "more than 2048 cases"),
    ({"type": "string", "not": {"format": "date"}}, "'not' at #: no value was found"),
    ({"not": {"$ref": "#"}}, "'$ref' at #"),
    ({"type": "text"}, "'type' at #: 'text'"),
    ({"maxLength": -1}, "'maxLength' at #"),
    ({"prefixItems": [STRING, {"const": "a"}], "uniqueItems": True}, "'uniqueItems' at #"),
    ({"minProperties": 2}, "'minProperties' at #"),
    ({"oneOf": [INTEGER, INTEGER]}, "'oneOf' at #: no value was found"),
    ({"pattern": r"\p{Tea}"}, "'Tea' is not a known Unicode property"),
    ({"pattern": r"\p{L"}, "is not complete"),
    ({"pattern": "a(?i)b"}, "must start the pattern"),
    ({"pattern": "(?m)a"}, "the flags are 'i' and 's'"),
    ({"pattern": r"\p{L}" * 13_000}, "too complex"),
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
