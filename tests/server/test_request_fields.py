"""On every route, a field that would change the result takes effect or is refused by name."""

import pytest
from protocol_cases import QUESTION, SAMPLED, refusal

import harness
from harness import sentence

CHAT, TEXT, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
MESSAGES, KOBOLD = "/v1/messages", "/api/v1/generate"
ASKS = {
    "/completion": {"prompt": "Q"},
    TEXT: {"prompt": "Q"},
    CHAT: {"messages": QUESTION},
    RESPONSES: {"input": "Q"},
    MESSAGES: {"messages": QUESTION},
    KOBOLD: {"prompt": "Q"},
    "/api/generate": {"prompt": "Q", "stream": False},
    "/api/chat": {"messages": QUESTION, "stream": False},
}
GRAMMAR = {"grammar": "root ::= [a-z]+"}
# The first field of each is the one to be named.
REFUSED_EVERYWHERE = [
    {"lora": [{"id": 0, "scale": 0}, {"id": 1, "scale": 0.5}]},
    {"lora": "tea"},
    {"adaptive_target": 0.5},
    {"samplers": ["top_k", "infill"]},
    {"samplers": ["top_q"]},
    {"post_sampling_probs": True, "n_probs": 2},
    {"grammar_lazy": True, **GRAMMAR},
    {"grammar_retain_state": True, **GRAMMAR},
    {"guidance_scale": 1.5},
    {"negative_prompt": "coffee"},
    {"smoothing_curve": 2, "smoothing_factor": 0.3},
    {"images": ["AAAA"]},
    {"best_of": 2},
    {"min_tokens": 5},
    {"reasoning_budget_message": "Enough."},
    {"do_sample": False},
    {"include_stop_str_in_output": True},
    {"dynamic_temperature": True},
    {"top_a": "high"},
]
ASKS_FOR_NOTHING = {
    "lora": [{"id": 0, "scale": 0}],
    "adaptive_target": -1,
    "post_sampling_probs": True,
    "grammar_lazy": True,
    "grammar_retain_state": True,
    "guidance_scale": 1.0,
    "negative_prompt": "coffee",
    "smoothing_curve": 2,
    "images": [],
    "n": 1,
    "best_of": 1,
    "echo": False,
    "min_tokens": 0,
    "thinking_budget_tokens": -1,
    "reasoning_format": "auto",
    "do_sample": True,
    "trim_stop": True,
    "modalities": ["text"],
    "include": ["reasoning.encrypted_content"],
    "use_story": False,
    "num_ctx": 8192,
    "truncation_length": 8192,
}


@pytest.fixture(scope="module")
def server(build_dir, model):
    with harness.Server([build_dir / "suri", "serve"], model(), "-c", 512, "-t", 1) as it:
        yield it
        it.stop()


def post(server, route, fields):
    settings = SAMPLED | {"max_tokens": 1} | fields
    return server.post(route, ASKS[route] | settings | {"options": settings})


@pytest.mark.parametrize("route", ASKS)
def test_what_cannot_take_effect_is_refused_by_name(server, route):
    for fields in REFUSED_EVERYWHERE:
        reply = post(server, route, fields)
        assert reply.status_code == 400 and next(iter(fields)) in reply.text, fields
    reply = post(server, route, ASKS_FOR_NOTHING)
    assert reply.ok, reply.text


def test_fields_of_one_protocol(server):
    for route, fields in [
        ("/completion", {"n": 2}),
        ("/completion", {"n_cmpl": 2}),
        (TEXT, {"n_indent": 2}),
        (TEXT, {"trim_stop": False}),
        (CHAT, {"echo": True}),
        (CHAT, {"reasoning_format": "xml"}),
        (TEXT, {"thinking_budget_tokens": 0}),
        (CHAT, {**GRAMMAR, "response_format": {"type": "json_object"}}),
        (CHAT, {"tool_choice": "required", "function_call": "none"}),
        (CHAT, {"modalities": ["text", "audio"]}),
        (CHAT, {"web_search_options": {}}),
        (RESPONSES, {"top_logprobs": 2}),
        (RESPONSES, {"include": ["message.output_text.logprobs"]}),
        (MESSAGES, {"mcp_servers": [{"name": "tea"}]}),
        (KOBOLD, {"n": 2}),
        (KOBOLD, {"use_story": True}),
        (KOBOLD, {"frmttriminc": True}),
        ("/api/generate", {"suffix": "z", "raw": True}),
        ("/api/generate", {"system": "Be brief.", "suffix": "z"}),
        ("/api/chat", {"format": "json", **GRAMMAR}),
    ]:
        reply = post(server, route, fields)
        assert reply.status_code == 400 and next(iter(fields)) in reply.text, fields
    assert len(post(server, CHAT, {"n_cmpl": 2, "n": None}).json()["choices"]) == 2
    step = post(server, "/completion", {"logprobs": 3}).json()["completion_probabilities"][0]
    assert len(step["top_logprobs"]) == 3


@pytest.mark.parametrize("field", ["num_ctx", "truncation_length"])
def test_a_context_limit_bounds_the_prompt_and_the_reply(server, field):
    for route in (TEXT, CHAT):
        assert (
            post(server, route, {field: 40, "max_tokens": 99}).json()["usage"]["total_tokens"] == 40
        )
    reply = post(server, "/completion", {field: 40, "max_tokens": 99}).json()
    assert reply["tokens_evaluated"] + reply["tokens_predicted"] == 40
    assert field in refusal(server, TEXT, {"prompt": sentence(99), field: 40})


def test_ollamas_num_ctx_and_num_keep(server):
    def ask(prompt, **options):
        options |= SAMPLED | {"num_predict": 4}
        return server.post(
            "/api/generate", {"prompt": prompt, "raw": True, "stream": False, "options": options}
        )

    tale = sentence(700)
    assert 30 <= ask(tale, num_ctx=64).json()["prompt_eval_count"] <= 60
    assert ask(tale, num_ctx=512).ok and ask("Q", num_ctx=1024).ok
    assert "num_ctx" in ask(tale, num_ctx=1024).json()["error"]

    def replies(**options):
        starts = (sentence(30, salt) for salt in (1, 2))
        return {
            ask(f"{start} {tale}", num_ctx=64, **options).json()["response"] for start in starts
        }

    assert (len(replies()), len(replies(num_keep=20))) == (1, 2)


def test_control_tokens_are_shown_on_request(scripted):
    server = scripted([b"a", b"<|im_start|>", b"b"])
    for fields, text in [
        ({"skip_special_tokens": True}, "ab"),
        ({"skip_special_tokens": False}, "a<|im_start|>b"),
        ({"render_special": True}, "a<|im_start|>b"),
        ({"preserved_tokens": ["<|im_start|>"]}, "a<|im_start|>b"),
    ]:
        assert server.ask("/completion", prompt="Q", temperature=0, **fields)["content"] == text


def test_bos_can_be_left_out(serve, model, tmp_path):
    keys = {"tokenizer.ggml.add_bos_token": lambda _: True}
    server = serve(harness.rewrite(model(), tmp_path / "bos.gguf", keys))
    counts = [
        server.complete("Q", 0, add_bos_token=add)["tokens_evaluated"] for add in (True, False)
    ]
    assert counts == [2, 1]


def test_each_way_to_name_a_model_reaches_it(serve, model):
    server, name = serve(model(), "-m", model("qwen3-4b")), model().stem
    for route, body in [
        ("/api/show", {"model": "", "name": name}),
        ("/api/show", {"model": name, "name": ""}),
        (f"/api/show?model={name}", {"model": ""}),
    ]:
        assert server.post(route, body).json()["model_info"]["general.architecture"] == "llama"
    assert "model" in server.post("/api/show", {"model": [name]}).json()["error"]


def test_short_ids_cannot_order_a_huge_text(scripted):
    server = scripted([b"z" * 4096])
    ids = server.complete("Q", 1)["tokens"] * 4097
    for route, body in [
        ("/detokenize", {"tokens": ids}),
        ("/api/extra/detokenize", {"ids": ids}),
        (TEXT, {"prompt": ids, "echo": True}),
    ]:
        reply = server.post(route, body)
        assert reply.status_code == 400 and "16 MiB" in reply.text
    assert server.ask("/detokenize", tokens=ids[:3])["content"] == "z" * 3 * 4096


def test_a_strict_tools_schema_is_enforced_or_refused_on_each_api(server):
    schema = {"type": "object", "properties": {"x": {"pattern": "(a)\\1"}}}
    for strict in (False, True):
        tool = {"name": "brew", "strict": strict}
        for route, given in [
            (CHAT, {"type": "function", "function": tool | {"parameters": schema}}),
            (RESPONSES, tool | {"type": "function", "parameters": schema}),
            (MESSAGES, tool | {"input_schema": schema}),
        ]:
            reply = post(server, route, {"tools": [given]})
            assert reply.status_code == (400 if strict else 200), reply.text
            assert not strict or "pattern" in reply.text
