"""Grammars and schemas through the whole engine, on a model with random weights."""

import json
import re

import jsonschema


def reply(suri, model, *flags):
    return suri("run", model(), "-no-cnv", "-p", "ab", "--temp", 1, "-n", 300, *flags).stdout


def test_replies_satisfy_the_schema(suri, model):
    schema = {
        "type": "object",
        "required": ["size", "note"],
        "properties": {"size": {"minimum": -5, "maximum": 120}, "note": {"maxLength": 12}},
    }
    texts = {reply(suri, model, "--json-schema", json.dumps(schema), "--seed", s) for s in range(4)}
    assert len(texts) > 1
    for text in texts:
        jsonschema.validate(json.loads(text), schema)


def test_a_finished_grammar_ends_the_reply_despite_ignore_eos(suri, model):
    text = reply(suri, model, "--grammar", 'root ::= [a-c]{5} "é"', "--ignore-eos")
    assert re.fullmatch("[a-c]{5}é\n?", text)
    assert reply(suri, model, "--grammar", 'root ::= ""', "--ignore-eos").strip() == ""
