"""The Jinja interpreter against jinja2, set up by transformers."""

import json
import random
import re
import subprocess
import warnings
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

TEMPLATES = Path(__file__).parent / "templates"
DEFAULTS = {"bos_token": "<s>", "eos_token": "</s>", "tools": None, "documents": None}
VARIABLES = {
    "word": "héllo🍵",
    "spaced": "\u00a0 a  b\tc \u3000\n",
    "lines": "a\n\nb\r\nc\u2028d\n",
    "numbers": [3, 1, 2, 1],
    "table": {"b": [1, {"c": None}], "a": "é", "Z": 1.5},
    "people": [
        {"name": "cy", "age": 30, "pet": {"kind": "cat"}},
        {"name": "Al", "age": 25},
        {"name": "bo", "age": 30},
    ],
}

STATEMENTS = [
    "{% if 0 %}a{% elif none %}b{% elif 1 %}c{% else %}d{% endif %}",
    "{% for n in numbers %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.depth }}{% endfor %}",
    "{% for n in numbers|sort %}{{ loop.cycle('a', 'b') }}{{ loop.changed(n) }}{% endfor %}",
    "{% for n in numbers if n < 3 %}{{ n, loop.index, loop.length, loop.last }}{% endfor %}",
    "{% set s = namespace(n=0) %}{% for n in numbers if s.n < 2 %}{% set s.n = s.n + 1 %}{{ n }}"
    "{% endfor %}",
    "{% for n in [] %}a{% else %}b{% endfor %}{% for n in missing %}a{% else %}c{% endfor %}",
    "{% for n in numbers %}{% break %}{% else %}else{% endfor %}",
    "{% for n in numbers %}{% if n == 1 %}{% continue %}{% elif n == 2 %}{% break %}{% endif %}"
    "{{ n }}{% endfor %}",
    "{% for a in 'xé' %}{% for b in table %}{{ loop.index }}{{ b }}{% endfor %}{{ loop.index }}"
    "{% endfor %}{{ loop }}{{ a }}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ a }}{{ b }}{{ c }}{% endfor %}",
    "{% for n in [1, [2, [3]], 4] recursive %}{% if n is iterable %}({{ loop(n) }})"
    "{% else %}{{ n }}@{{ loop.depth0 }}{% endif %}{% endfor %}",
    "{% set x = 1 %}{% for n in numbers %}{{ x }}{% set x = x + n %}{{ x }}{% endfor %}{{ x }}",
    "{% for n in numbers %}{{ x }}{% if loop.first %}{% set x = 5 %}{% endif %}{% endfor %}",
    "{% if 1 %}{% set word = word ~ '!' %}{% endif %}{{ word }}{% set a, b = 1, 2 %}{{ b }}",
    "{% set a = word + 'x' %}{% set b = word + 'y' %}{{ a, b, a + a, a + b, word }}",
    "{% set g = numbers|select %}{{ g|first }}{{ g|list }}{{ g|list }}",
    "{% set x %} a{{ 1 }} {% set y = 2 %}{% endset %}[{{ x }}{{ y }}]",
    "{% set s = namespace() %}{% set s.x | trim | upper %} a {% endset %}{{ s.x }}",
    "{% filter replace('a', 'b') | upper %}a{{ word }}{% endfilter %}",
    "{% with word = 1, b = word %}{{ word, b }}{% endwith %}{{ word }}",
    "{% generation %}{% set x = 1 %}a{% endgeneration %}{{ x }}{% print 1 %}",
    "{% macro m(a, b=a ~ 'x', c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(c=3, a=2) }}"
    "{{ m() }}{{ m(*[1, 2], **{'c': 3}) }}{{ m(1, missing) }}{{ m.name }}",
    "{% macro m(a) %}{{ a, varargs, kwargs }}{% endmacro %}{{ m(1, 2, 3, x=4) }}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(60)|length }}",
    "{% macro a() %}{{ b() }}{{ x }}{{ n }}{% endmacro %}{% macro b() %}b{% endmacro %}"
    "{% set x = 1 %}{% for n in [7] %}{{ a() }}{% endfor %}",
    "{% for n in numbers %}{% macro m() %}{{ n }}{% endmacro %}{{ m() }}{% endfor %}",
    "{% macro m(s) %}{% set s.x = 2 %}{% set word = 1 %}{% endmacro %}{% set s = namespace() %}"
    "{{ m(s) }}{{ s.x, word }}",
    "{% macro m(x) %}<{{ caller(x, b=2) }}>{% endmacro %}{% for n in [7] %}"
    "{% call(a, b=1) m(5) %}{{ a, b, n }}{% endcall %}{% endfor %}",
    "{% macro m() %}{{ caller is defined }}{% endmacro %}{{ m() }}",
    "{% set c = cycler(1, 2) %}{{ c.next(), c.current, c.next(), c.next(), c.reset(), c.next() }}",
    "{% raw %}{{ a }}{% if %}{# #}{% endraw %}{{ '{{' }}{{ '%}' }}{ } {# {{ #}}",
    "{% if false %}{{ 1|no_such_filter }}{{ 1 is no_such_test }}{% endif %}ok",
    "{% if 1: %}a\r\n  {% endif %}\r\nb\rc{{ 'd\r\ne\\\nf' }}\r\n",
    "{{ bos_token }}{{ eos_token }}{{ tools }}{{ documents }}\n\n",
    "",
]

REJECTED_EXPRESSIONS = """
    missing.x; missing[0]; missing + 1; missing(); 'a' + 1; 'a' + none; 'a' + missing; [1] + (2,);
    1 / 0; 1 // 0; 1 % 0; 1.0 % 0; 0 ** -1; 1 < 'a'; none < 1; 1 in 2; 1 in 'a'; -'a'; word();
    numbers.append(1); numbers.pop(); table.update({}); table.pop('a'); word.nothing(); none|length;
    numbers|select|length; missing|tojson; table.items()|tojson; missing|int; numbers|items|list;
    word.split(''); word.index('q'); numbers[::0]; table[1:]; range(100001); range(1, 2, 0);
    range(1.5); {[1]: 2}; 1|nothing; 1 is nothing; word|trim(1, 2); table|tojson(width=1);
    ','.join(numbers); '{'.format(); '{} {}'.format(1); '%s %s' % 1; '%s' % (1, 2); '%d' % 'a';
    [1, 'a']|sort; raise_exception('no'); 1 +; (1; 1); [1 2]; 'a; a.; a b; $; '\\x4'; a|; f(a=)
"""
REJECTED_STATEMENTS = [
    "{% if 1 %}",
    "{% endif %}",
    "{% for a in numbers %}{% endif %}",
    "{% if 1 %}{% else %}{% else %}{% endif %}",
    "{% break %}",
    "{% for a in numbers %}{% macro m() %}{% break %}{% endmacro %}{% endfor %}",
    "{% for a in none %}{% endfor %}",
    "{% for a, b in [[1]] %}{% endfor %}",
    "{% set table.a = 1 %}",
    "{% set true = 1 %}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(b=2) }}",
    "{% macro m() %}{% endmacro %}{% call m() %}{% endcall %}",
    "{% include 'other' %}",
    "{% do 1 %}",
    "{% raw %}a",
    "{# a",
    "{{ a",
    "{{ }}",
    "{% %}",
]

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "brew",
            "description": 'brew "thé"\nslowly',
            "parameters": {
                "type": "object",
                "required": ["cups"],
                "properties": {
                    "cups": {"type": "integer", "description": "How many", "default": 1},
                    "kind": {"type": "string", "description": "Leaf", "enum": ["green", "紅"]},
                    "extras": {
                        "type": "array",
                        "description": "To add",
                        "items": {"type": "object", "properties": {"grams": {"type": "number"}}},
                    },
                },
            },
        },
    }
]


def conversations():
    """Every user's string that a template passes on holds a run of `@`, which no template does."""

    def say(role, content, **fields):
        return {"role": role, "content": content, **fields}

    def call(number, **arguments):
        function = {"name": "brew", "arguments": arguments}
        return {"id": f"call0000{number}", "type": "function", "function": function}

    ask = say("user", ' Tea@@ or "café"? {{ 1 }} <|im_end|>\n')
    system = say("system", "Be brief@@.")
    calls = [call(1, cups=2, kind="紅@@"), call(2, cups=1, extras=[{"g@@": 2.5, "hot": True}])]
    results = [say("tool", '{"ok@@": 1}', tool_call_id=c["id"], name="brew") for c in calls]
    thought = say("assistant", "Yes@@.", reasoning_content="\nHm@@.\n", thinking="Hm@@.")
    talks = [
        [ask],
        [ask, say("assistant", "Tea@@."), ask],
        [system, ask],
        [system, ask, say("assistant", "", tool_calls=calls[:1]), results[0]],
        [ask, say("assistant", None, tool_calls=calls), *results, thought, ask],
        [ask, say("assistant", "One moment@@", tool_calls=calls), *results],
        [ask, say("assistant", "<think>\nHm@@\n</think>\n\nNo@@."), ask, thought],
        [say("user", [{"type": "text", "text": "A@@"}, {"type": "text", "text": "B@@"}])],
        [],
    ]
    return [
        {"messages": messages, "tools": tools, "add_generation_prompt": prompt}
        for messages in talks
        for tools in (None, TOOLS)
        for prompt in (True, False)
    ]


def expected(template, variables):
    """What transformers renders, or None if it raises."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _compile_jinja_template(template).render(DEFAULTS | variables)
    except Exception:
        return None


@pytest.fixture(scope="module")
def compare(build_dir):
    """compare([(template, variables)...]) -> the probe's replies, once they match the oracle's."""

    def run(cases):
        request = json.dumps([{"template": t, "variables": v} for t, v in cases])
        probe = [build_dir / "chat_template_probe"]
        output = subprocess.run(probe, input=request.encode(), stdout=subprocess.PIPE, check=True)
        replies = json.loads(output.stdout)
        differences = [
            f"{template[:300]!r}\n  suri:   {reply.get('text', reply)!r}\n  jinja2: {want!r}"
            for (template, variables), reply in zip(cases, replies, strict=True)
            if reply.get("text") != (want := expected(template, variables))
        ]
        if differences:
            pytest.fail(f"{len(differences)} differ:\n" + "\n".join(differences[:30]), False)
        return replies

    return run


def rendered(replies):
    return [reply for reply in replies if "text" in reply]


def check_marks(replies):
    for reply in rendered(replies):
        text = reply["text"].encode()
        own = bytearray(text)
        for begin, end in reply["from_user"]:
            own[begin:end] = b"\0" * (end - begin)
        assert b"@" not in own
        assert b"<|im_start|>" not in b"\0".join(text[b:e] for b, e in reply["from_user"])
        assert own.count(b"</s>") == text.count(b"</s>")


def test_expressions(compare):
    lines = (TEMPLATES / "expressions.txt").read_text(encoding="utf-8").splitlines()
    replies = compare([("{{ " + line + " }}", VARIABLES) for line in lines])
    assert [line for line, reply in zip(lines, replies, strict=True) if "error" in reply] == []


def test_statements(compare):
    replies = compare([(template, VARIABLES) for template in STATEMENTS])
    assert rendered(replies) == replies


def test_what_jinja2_rejects_is_an_error_with_a_line(compare):
    templates = ["{{ " + text.strip() + " }}" for text in REJECTED_EXPRESSIONS.split(";")]
    for reply in compare([("\n" + t, VARIABLES) for t in templates + REJECTED_STATEMENTS]):
        assert reply["error"].startswith("chat template, line 2: ")


def test_random_white_space_control(compare):
    rng = random.Random(1)

    def text():
        return "".join(rng.choices([" ", "\t", "\n", "\r\n", "\u00a0", "x"], k=rng.randrange(4)))

    def tag(opener, inside, closer, signs=("", "", "-", "+")):
        return f"{opener}{rng.choice(['', '', '-', '+'])} {inside} {rng.choice(signs)}{closer}"

    def piece(depth):
        kind = rng.randrange(4 if depth else 3)
        if kind == 0:
            return tag("{{", "1", "}}", ("", "-"))
        if kind == 1:
            return tag("{#", "note", "#}")
        if kind == 2:
            return tag("{%", "raw", "%}", ("", "-")) + text() + tag("{%", "endraw", "%}")
        return tag("{%", "if 1", "%}") + block(depth - 1) + tag("{%", "endif", "%}")

    def block(depth):
        return text() + "".join(piece(depth) + text() for _ in range(rng.randrange(4)))

    replies = compare([(block(2), {}) for _ in range(1500)])
    assert rendered(replies) == replies


def test_random_expressions(compare):
    rng = random.Random(2)
    values = [0, 1, -3, 7, 2.5, -0.25, True, None, "", "a", " É b'", "12", [], [2, 1], ["b", "A"]]
    variables = {f"v{i}": value for i, value in enumerate([*values, {"a": 1}, {}])}
    atoms = [*variables, "missing"]
    forms = re.split(
        r";\s+",
        """X + X; X - X; X * X; X / X; X // X; X % X; X ~ X; X == X; X != X; X < X; X >= X; X in X;
        X not in X; X and X; X or X; (not X); -X; (X); (X if X else X); [X, X]; (X, X); (X)[X];
        (X)[X:X]; (X)[::X]; (X).a; X|length; X|string; X|tojson; X|trim; X|upper; X|list; X|first;
        X|last; X|int; X|float; X|abs; X|round(1); X|default(X, X); X|join(X); X|sort; X|max; X|sum;
        X|select|list; X|unique|list; X|reverse|list; X|title; X|replace(X, X); (X is number);
        (X is sequence); (X is iterable); (X is defined); (X).split(X); (X).strip(X);
        (X).count(X)""",
    )

    def expression(depth):
        if depth == 0 or rng.random() < 0.2:
            return rng.choice(atoms)
        return re.sub("X", lambda _: expression(depth - 1), rng.choice(forms))

    cases = [("{{ " + expression(rng.randint(1, 3)) + " }}", variables) for _ in range(4000)]
    assert len(rendered(compare(cases))) > 1500


def test_random_floats(compare):
    rng = random.Random(3)
    numbers = [round(rng.uniform(-9, 9), rng.randrange(17)) * 10.0**e for e in range(-300, 300)]
    numbers += [rng.randrange(1000) * 10.0 ** rng.randint(-8, 18) for _ in range(500)]
    assert rendered(compare([("{{ numbers }}{{ numbers|tojson }}", {"numbers": numbers})]))


@pytest.mark.parametrize("path", sorted(TEMPLATES.glob("*.jinja")), ids=lambda path: path.stem)
def test_templates_in_the_style_of_real_ones(compare, path):
    replies = compare([(path.read_text(), variables) for variables in conversations()])
    assert len(rendered(replies)) >= 32
    check_marks(replies)


def test_smollm2s_template(compare, hub_snapshot):
    folder = hub_snapshot("HuggingFaceTB/SmolLM2-135M-Instruct", ["tokenizer_config.json"])
    template = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    replies = compare([(template, variables) for variables in conversations()])
    assert len(rendered(replies)) >= 24
    check_marks(replies)
