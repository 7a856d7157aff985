"""The llama-server routes and fields that editors, front ends and monitors use."""

import json
import re

import pytest
from protocol_cases import FIM, with_fim_tokens

from harness import rewrite, sentence, tokens, write_scripted

CODE = [b"go();", b"\n    more();", b"\n\t\t\t", b" last();\n  }", b"\nrest"]


def test_infill_as_llama_vim_uses_it(serve, tmp_path):
    path = with_fim_tokens(write_scripted(tmp_path / "code.gguf", CODE), tmp_path / "fim.gguf")
    server = serve(path)
    shared = {
        "input_extra": [{"text": "int x;\n" * 40, "filename": "a.c", "time": 1}],
        "samplers": ["top_k", "top_p", "infill"],
        "temperature": 0,
        "t_max_prompt_ms": 500,
        "id_slot": 0,
    }
    blank = {"input_prefix": "", "input_suffix": "", "prompt": ""}
    assert server.ask("/infill", **shared, **blank, n_predict=0, response_fields=[""]) == {}

    body = shared | {"input_prefix": "void f() {\n", "prompt": "    ", "input_suffix": "\n}"}
    fields = ["content", "truncated", "timings/cache_n", "timings/absent", "content/x"]
    reply = server.ask("/infill", **body, n_indent=4, response_fields=fields)
    assert reply.keys() == {"content", "truncated", "timings/cache_n"}
    assert reply["content"] == "go();\n    more();\n\t\t\t last();\n  "
    assert reply["timings/cache_n"] > 200
    events = server.events("/infill", **body, n_indent=4, stream=True)
    assert "".join(event["content"] for event in events) == reply["content"]
    assert (events[-1]["stop_type"], events[-1]["tokens_predicted"]) == ("limit", 4)

    whole = server.ask("/infill", **body)
    assert whole["content"] == b"".join(CODE).decode()
    assert whole["prompt"].endswith(f"{FIM[0]}void f() {{\n    {FIM[1]}\n}}{FIM[2]}")
    assert server.ask("/infill", **body | {"input_prefix": "x " * 9000})["stop_type"] == "eos"
    for bad in ({"input_suffix": None}, {"input_prefix": 1}, {"input_extra": [{"filename": "a"}]}):
        refusal = server.post("/infill", body | bad)
        assert refusal.status_code == 400 and next(iter(bad)) in refusal.text


def test_a_time_limit_ends_the_reply_at_a_line_break(serve, model):
    lines = {"logit_bias": [["a", 100], ["\n", 100]], "seed": 1, "temperature": 100, "top_k": 2}
    reply = serve(model(), "-c", 65536).complete("x", 65000, t_max_predict_ms=50, **lines)
    assert reply["content"].endswith("\n") and reply["stop_type"] == "limit"
    assert len(reply["content"]) == len(reply["tokens"]) < 65000


def test_a_model_refuses_what_it_cannot_do(serve, model):
    refusal = serve(model()).post("/infill", {"input_prefix": "a", "input_suffix": "b"})
    assert refusal.status_code == 400 and "fill" in refusal.text

    encoder = serve(model("arctic-embed-l", "F32"), "-c", 512)
    for route in ("/completion", "/infill", "/v1/chat/completions", "/v1/messages"):
        refusal = encoder.post(route, {"prompt": "a"})
        assert refusal.status_code == 400 and "/v1/embeddings" in refusal.json()["error"]["message"]
    assert len(encoder.embed(sentence(9))) == 1
    assert encoder.get("/props").ok and encoder.get("/metrics").ok


def test_grammars_and_schemas_govern_the_reply(serve, model):
    server = serve(model())

    def content(**fields):
        return server.ask("/completion", prompt="x", n_predict=200, seed=1, **fields)["content"]

    rule = 'root ::= "id-" [0-9]{3}'
    assert re.fullmatch(r"id-\d{3}", content(grammar=rule, json_schema={}))
    assert content(grammar="", grammar_string=rule) == content(grammar=rule)
    assert content(grammar="", json_schema={}) == content()
    names = ["zebra", "apple", "mango"]
    schema = {"properties": dict.fromkeys(names, {"type": "boolean"}), "required": names}
    assert list(json.loads(content(json_schema={"type": "object"} | schema))) == names


def test_synonyms(serve, model):
    server = serve(model())

    def settings(**fields):
        return server.ask("/completion", prompt="x", **fields)["generation_settings"]

    for name, value, synonyms in [
        ("n_predict", 3, ["max_tokens", "max_new_tokens", "num_predict", "max_completion_tokens"]),
        ("stop", ["end"], ["stopping_strings"]),
        ("repeat_penalty", 1.5, ["repetition_penalty", "rep_pen"]),
        ("repeat_last_n", 7, ["repetition_penalty_range", "rep_pen_range"]),
        ("seed", 9, ["sampler_seed"]),
        ("typical_p", 0.5, ["typical"]),
        ("mirostat", 2, ["mirostat_mode"]),
        ("ignore_eos", True, ["ban_eos_token"]),
    ]:
        for synonym in synonyms:
            assert settings(**{"num_predict": 1, synonym: value})[name] == value, synonym
    assert settings(max_tokens=1, n_predict=2, num_predict=3)["n_predict"] == 2


def test_props_and_slots(serve, model, tmp_path):
    template = "{# é #}\r\n{% for m in messages %}\t{{ m.content }}{% endfor %}\n\n"
    path = rewrite(model(), tmp_path / "my.gguf", {"tokenizer.chat_template": lambda _: template})
    server = serve(path, "-c", 300, "-np", 3, "--top-k", 7)
    props = server.get("/props").json()
    assert props["chat_template"] == template
    assert props["n_ctx"] == props["default_generation_settings"]["n_ctx"] == 300
    assert props["default_generation_settings"]["params"]["top_k"] == 7
    assert (props["total_slots"], props["model_path"]) == (3, str(path))
    assert props["model_alias"] == server.complete("a", 1)["model"] == "my"
    slots = server.get("/slots").json()
    assert [(slot["id"], slot["n_ctx"]) for slot in slots] == [(0, 300), (1, 300), (2, 300)]
    assert serve(path, "--alias", "other").complete("a", 1)["model"] == "other"


def test_metrics_count_every_protocol(serve, model):
    server, prompt = serve(model()), tokens(200)
    computed = sum(server.complete(prompt, 5)["timings"]["prompt_n"] for _ in range(2))
    server.ask("/v1/completions", prompt=tokens(7), max_tokens=3, ignore_eos=True)
    metrics = server.metrics()
    assert metrics["llamacpp:prompt_tokens_total"] == computed + 7
    assert metrics["suri_cached_prompt_tokens_total"] == 400 - computed
    assert (metrics["llamacpp:tokens_predicted_total"], metrics["suri_generations_total"]) == (
        13,
        3,
    )
    assert server.get("/metrics").headers["Content-Type"].startswith("text/plain; version=0.0.4")


def test_status_routes_use_llama_servers_names(serve, oracle, model):
    ours, theirs = serve(model()), oracle(model(), "--metrics")
    theirs.complete("a", 2)
    assert {name for name in ours.metrics() if "llamacpp" in name} <= theirs.metrics().keys()
    assert ours.get("/props").json().keys() - {"n_ctx"} <= theirs.get("/props").json().keys()
    assert ours.get("/slots").json()[0].keys() <= theirs.get("/slots").json()[0].keys()


@pytest.mark.parametrize("stream", [False, True])
def test_probabilities_for_the_whole_vocabulary(serve, model, stream):
    server = serve(model())
    body = {"prompt": "a", "n_predict": 3, "n_probs": 10**6, "ignore_eos": True, "stream": stream}
    replies = (
        server.events("/completion", **body) if stream else [server.ask("/completion", **body)]
    )
    steps = [step for reply in replies for step in reply.get("completion_probabilities", [])]
    listed = [sorted(entry["id"] for entry in step["top_logprobs"]) for step in steps]
    assert listed == [list(range(1531))] * 3


def test_errors_on_anthropics_routes_take_its_shape(serve, model):
    server, key = serve(model(), "-c", 64, "--api-key", "sesame"), {"x-api-key": "sesame"}
    long = {"messages": [{"role": "user", "content": "a " * 99}], "max_tokens": 1}
    for reply, status, kind in [
        (server.post("/v1/messages", long), 401, "authentication_error"),
        (server.post("/v1/messages", long, headers=key), 400, "invalid_request_error"),
        (server.get("/v1/messages/batches", headers=key), 404, "not_found_error"),
        (server.post("/v1/messages", data=b" " * 2**25, headers=key), 413, "request_too_large"),
    ]:
        body = reply.json()
        assert (reply.status_code, body["type"], body["error"]["type"]) == (status, "error", kind)
