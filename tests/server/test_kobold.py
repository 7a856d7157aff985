"""KoboldAI's and KoboldCpp's routes, as SillyTavern and KoboldAI Lite call them."""

import http.client
import json
import random
import socket

import pytest
from protocol_cases import DEAD_END, QUESTION, refusal, template_flags

import harness
from harness import post_bytes, sentence, wait_until

pytestmark = pytest.mark.slow

GENERATE, STREAM = "/api/v1/generate", "/api/extra/generate/stream"
CHECK, ABORT = "/api/extra/generate/check", "/api/extra/abort"
YES, NO = {"success": "true", "done": "true"}, {"success": "false", "done": "false"}
PIECES = [b"Once", b" upon", b" a\xe7", b"\x8c\xab", b"\nYou:", b" no"]
CLASSIC = {
    "prompt": "Q",
    "top_k": 1,
    "rep_pen": 1.1,
    "rep_pen_slope": 0.7,
    "sampler_order": [6, 0, 1, 3, 4, 2, 5],
    "use_story": False,
    "singleline": False,
    "images": [],
}
SAMPLED = {"sampler_seed": 5, "temperature": 1, "use_default_badwordsids": True, "max_length": 12}
ENDLESS = {"prompt": "a", "max_length": 50000, "use_default_badwordsids": True}
RUNNING = "llamacpp:requests_processing"


@pytest.fixture(scope="module")
def story(build_dir, tmp_path_factory):
    path = harness.write_scripted(tmp_path_factory.mktemp("kobold") / "tale.gguf", PIECES)
    with harness.Server([build_dir / "suri", "serve"], path, "-c", 1591) as server:
        yield server
        server.stop()


@pytest.fixture(scope="module")
def writer(build_dir, model, tmp_path_factory):
    flags = template_flags(tmp_path_factory.mktemp("kobold"))
    with harness.Server([build_dir / "suri", "serve"], model(), "-c", 65536, *flags) as server:
        yield server
        server.stop()


def result(server, **body):
    return server.ask(GENERATE, **body)["results"][0]


def so_far(server, **body):
    return server.ask(CHECK, **body)["results"][0]["text"]


def begun(server, route=GENERATE, source="127.0.0.1", **body):
    """A connection whose request is running."""
    before = server.metrics()[RUNNING]
    connection = socket.create_connection(("127.0.0.1", server.port), 20, (source, 0))
    connection.sendall(post_bytes(route, **ENDLESS | body))
    wait_until(lambda: server.metrics()[RUNNING] == before + 1)
    return connection


def body_from(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.read().decode()


def settle(server):
    wait_until(lambda: server.metrics()[RUNNING] == 0)


def test_what_clients_ask_on_connecting(story):
    for route, answer in {
        "/api/v1/info/version": {"result": "1.2.5"},
        "/api/latest/model/": {"result": "tale"},
        "/api/v1/config/max_length": {"value": 1591 // 4},
        "/api/latest/config/max_context_length": {"value": 1591},
        "/api/extra/true_max_context_length": {"value": 1591},
        "/api/v1/config/soft_prompt": {"value": ""},
        "/api/v1/config/soft_prompts_list": {"values": []},
    }.items():
        assert story.get(route).json() == answer
    features = story.get("/api/extra/version").json()
    assert (features["result"], features["protected"], features["vision"]) == (
        "KoboldCpp",
        False,
        False,
    )
    assert float(features["version"]) >= 1.48


def test_a_key_is_asked_for(serve, model):
    server, key = serve(model(), "--api-key", "k"), {"Authorization": "Bearer k"}
    assert server.get("/api/extra/version").json()["protected"]
    assert server.get("/api/v1/model").json() == {"result": "koboldcpp/protected-model"}
    assert server.get("/api/v1/model", headers=key).json() == {"result": model().stem}
    for route in (GENERATE, CHECK, ABORT):
        reply = server.post(route, {"prompt": "a"})
        assert (reply.status_code, reply.json()["detail"]["type"]) == (401, "unauthorized")
    assert "API Key" in server.get("/api/tags").json()["error"]


@pytest.mark.parametrize(
    ("options", "text", "reason", "code"),
    [
        ({}, "Once upon a猫\nYou: no", "stop", 1),
        ({"max_length": 2}, "Once upon", "length", 0),
        ({"stop_sequence": ["\nYou"]}, "Once upon a猫", "stop", 2),
        ({"stop_sequence": ["\nYou"], "trim_stop": False}, "Once upon a猫\nYou", "stop", 2),
        ({"singleline": True}, "Once upon a猫", "stop", 2),
        ({"prompt": "", "max_length": 1}, "Once", "length", 0),
    ],
)
def test_a_stream_equals_the_plain_reply(story, options, text, reason, code):
    plain = result(story, **CLASSIC | options)
    assert (plain["text"], plain["finish_reason"], plain["logprobs"]) == (text, reason, None)
    perf = story.get("/api/extra/perf").json()
    assert (perf["stop_reason"], perf["idle"], perf["queue"]) == (code, 1, 0)
    assert perf["last_token_count"] == plain["completion_tokens"]
    assert perf["last_input_count"] == plain["prompt_tokens"]

    *events, end = story.post(STREAM, CLASSIC | options).content.decode().split("\n\n")
    assert end == "" and all(event.startswith("event: message\ndata: {") for event in events)
    events = [json.loads(event.split("data: ", 1)[1]) for event in events]
    assert "".join(event["token"] for event in events) == text
    assert [event["finish_reason"] for event in events] == [None] * (len(events) - 1) + [reason]
    assert story.get("/api/extra/perf").json()["total_gens"] == perf["total_gens"] + 1


def test_tokens(story):
    ids = story.ask("/tokenize", content="ab cd")["tokens"]
    for route in ("/api/extra/tokencount", "/api/extra/tokenize"):
        count = story.ask(route, prompt="ab cd", special=False)
        assert count == {"value": len(ids), "ids": ids, "prompt": "ab cd"}
    assert story.ask("/api/extra/detokenize", ids=ids) == {"result": "ab cd", "success": True}
    chat = story.ask("/api/extra/tokencount", messages=QUESTION)
    assert chat["prompt"] == story.ask("/apply-template", messages=QUESTION)["prompt"]
    assert story.post("/api/extra/tokencount", {"prompt": 1}).json()["value"] == -1
    assert story.post("/api/extra/detokenize", {"ids": [-1]}).json()["success"] is False


def test_numbers_may_be_quoted_and_the_prompt_left_out(story):
    numbers = {"max_length": 9, "temperature": 1.5, "top_k": 20, "sampler_seed": 7}
    quoted = {name: str(value) for name, value in numbers.items()}
    expected = story.ask(GENERATE, prompt="", memory="ab", **numbers)
    assert story.ask(GENERATE, memory="ab", **quoted) == expected
    assert '"top_k" must be' in refusal(story, "/v1/completions", {"prompt": "a", "top_k": "20"})


def test_errors(story, writer):
    for body, cause in [
        ({"prompt": 1}, '"prompt" must be'),
        ({"prompt": "a", "memory": 1}, "memory"),
        ({"prompt": "a", "images": ["AAAA"]}, "only text"),
        ({"prompt": "a", "grammar": "root ::= ("}, "grammar"),
    ]:
        for route in (GENERATE, STREAM):
            reply = story.post(route, body)
            assert (reply.status_code, reply.json()["detail"]["type"]) == (400, "bad_input")
            assert cause in reply.json()["detail"]["msg"]
    assert "JSON" in story.post(GENERATE, data="{").json()["detail"]["msg"]
    assert story.get("/api/extra/absent").json()["detail"]["type"] == "not_found"
    reply = writer.post(GENERATE, {"prompt": "Q"} | DEAD_END)
    last = writer.events(STREAM, prompt="Q", **DEAD_END)[-1]
    assert (reply.status_code, last["finish_reason"]) == (500, "error")
    assert last["detail"] == reply.json()["detail"]


def test_odd_values_are_refused_on_every_route(story):
    for field, value in [
        ("genkey", "k" * 257),
        ("banned_tokens", ["z" * 257]),
        ("banned_tokens", list(map(str, range(4097)))),
        ("banned_strings", [7]),
        ("stop_sequence", ["z" * 4097]),
        ("stop_sequence", list(map(str, range(1025)))),
        ("stop_sequence", {"a": 1}),
        ("top_a", "0.2 or so"),
        ("top_a", "nan"),
        ("tfs", [1]),
        ("sampler_order", [6, 7]),
        ("sampler_order", "6,0"),
        ("samplers", ["top_q"]),
        ("samplers", "k?"),
        ("samplers", 1),
        ("custom_token_bans", "5, six"),
        ("custom_token_bans", 5),
        ("use_default_badwordsids", "yes"),
    ]:
        body = {"prompt": "Q", "max_tokens": 1, field: value}
        for route in (GENERATE, STREAM):
            reply = story.post(route, body)
            assert (reply.status_code, reply.json()["detail"]["type"]) == (400, "bad_input"), field
            assert f'"{field}" must be' in reply.json()["detail"]["msg"]
        if field != "genkey":
            assert f'"{field}" must be' in refusal(story, "/v1/completions", body)

    full = {
        "banned_tokens": ["", "z" * 256, *map(str, range(4095))],
        "stop_sequence": ["z" * 4096, *map(str, range(1023)), ""],
        "custom_token_bans": "5,, 99999999,",
    }
    blank = {"banned_strings": [], "sampler_order": [], "custom_token_bans": "", "tfs": None}
    for fields in (full, blank):
        assert result(story, **CLASSIC | fields, max_length=1)["text"] == "Once"


def test_koboldcpps_flags(serve, model):
    flags = ["--contextsize", 777, "--gpulayers", -1, "--blasbatchsize", -1, "--threads", 1]
    assert serve(model(), "-c", 99, *flags).get("/api/extra/true_max_context_length").json() == {
        "value": 777
    }


def test_logprobs_are_listed_and_kept_for_their_key(writer):
    ask = SAMPLED | {"prompt": "ab", "logprobs": True, "genkey": "mine", "max_length": 200}
    listed = result(writer, **ask)["logprobs"]
    first = writer.logprobs("ab", 5).values()
    assert [top["logprob"] for top in listed["content"][0]["top_logprobs"]] == list(first)
    assert len(listed["content"]) == len(listed["token_logprobs"]) == 200
    writer.events(STREAM, **ask)
    assert writer.ask("/api/extra/last_logprobs", genkey="mine") == {"logprobs": listed}
    for other in ({"genkey": "yours"}, {}):
        assert writer.ask("/api/extra/last_logprobs", **other) == {"logprobs": None}


def test_placeholders_become_the_templates_tags(writer):
    short = "{{[SYSTEM]}}Be brief{{[INPUT]}}Tea? {{[x{{[INPUT_END]}}{{[OUTPUT]}}"
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Tea? {{[x"}]
    long = writer.ask("/apply-template", messages=messages)["prompt"]
    expected = result(writer, prompt=long, **SAMPLED)
    assert result(writer, prompt=short, **SAMPLED) == expected
    assert result(writer, prompt=short, replace_instruct_placeholders=False, **SAMPLED) != expected


def test_memory_goes_before_the_story_and_survives_trimming(writer):
    joined = result(writer, prompt="ab cd ef", **SAMPLED)
    assert result(writer, memory="ab cd", prompt=" ef", **SAMPLED) == joined

    ask = SAMPLED | {"max_context_length": 400, "memory": sentence(40, 1), "logprobs": True}
    tale = sentence(900)
    cut = result(writer, prompt=tale, **ask)
    assert 200 < cut["prompt_tokens"] <= 400 - 12 and cut["completion_tokens"] == 12
    memory, whole = (
        writer.ask("/api/extra/tokencount", prompt=text)["ids"] for text in (ask["memory"], tale)
    )
    kept = memory + whole[len(memory) - cut["prompt_tokens"] :]
    tops = [top["logprob"] for top in cut["logprobs"]["content"][0]["top_logprobs"]]
    assert tops == list(writer.logprobs(kept, 5).values())


@pytest.mark.parametrize("context", [40, 41, 42])
def test_a_long_memory_loses_whole_characters_and_doubles_no_text(writer, context):
    def ids(text):
        return writer.ask("/api/extra/tokencount", prompt=text)["ids"]

    assert len(ids("猫")) == 3 and len(ids("ab")) == 1
    ask = {"max_context_length": context, "max_length": 1, "logprobs": True}
    cut = result(writer, memory="猫" * 50 + " a", prompt="b", **SAMPLED | ask)
    end = ids(" a") + ids("b")
    kept = ids("猫" * ((context - 1 - len(end)) // 3)) + end
    tops = [top["logprob"] for top in cut["logprobs"]["content"][0]["top_logprobs"]]
    assert (cut["prompt_tokens"], tops) == (len(kept), list(writer.logprobs(kept, 5).values()))


def test_any_sizes_leave_room_for_a_reply(writer):
    chance = random.Random(harness.SEED)
    for _ in range(40):
        context, length = chance.choice([1, 2, 3, 17, 64]), chance.choice([-1, 1, 9, 63, 10**12])
        memory, tale = ("猫 ab" * chance.choice([0, 1, 80]) for _ in range(2))
        sizes = {"max_context_length": context, "max_length": length}
        reply = result(writer, memory=memory, prompt=tale, **SAMPLED | sizes)
        assert 1 <= reply["completion_tokens"] <= max(context, 2) - reply["prompt_tokens"]


@pytest.mark.parametrize("client_trims", [False, True])
def test_most_turns_of_a_growing_story_come_from_the_cache(writer, client_trims):
    words = sentence(2002, int(client_trims)).split()
    ask = SAMPLED | {"memory": sentence(30, 2), "max_context_length": 1024, "max_length": 2}
    hits, turns = 0, range(1200, 2000, 20)
    for end in turns:
        tale = " ".join(words[end - 1200 if client_trims else 0 : end])
        cached = writer.metrics()["suri_cached_prompt_tokens_total"]
        reply = result(writer, prompt=tale, **ask)
        hits += writer.metrics()["suri_cached_prompt_tokens_total"] - cached > 400
    assert hits > 0.7 * len(turns)
    assert result(writer, prompt=tale, cache_prompt=False, **ask) == reply


def test_each_client_follows_and_aborts_only_its_own(writer):
    keys = [f"KCPP{n}" for n in range(6)]
    clients = [begun(writer, genkey=key, grammar=f'root ::= "{key}"+') for key in keys]
    stranger = {"Authorization": "Bearer other"}
    for key, client in zip(keys, clients, strict=True):
        wait_until(lambda key=key: so_far(writer, genkey=key).startswith(key))
        assert so_far(writer) == so_far(writer, genkey="KCPP") == ""
        assert writer.post(CHECK, {"genkey": key}, headers=stranger).json()["results"][0] == {
            "text": ""
        }
        assert writer.post(ABORT, {"genkey": key}, headers=stranger).json() == NO
        assert writer.post(ABORT).json() == NO
        running = writer.metrics()[RUNNING]
        assert writer.ask(ABORT, genkey=key) == YES
        with client:
            reply = json.loads(body_from(client))["results"][0]
        assert (reply["text"], reply["finish_reason"]) == (so_far(writer, genkey=key), "stop")
        wait_until(lambda running=running: writer.metrics()[RUNNING] == running - 1)
    assert writer.ask(ABORT, genkey=keys[0]) == NO


def test_a_shared_key_reaches_neither(writer):
    with begun(writer, genkey="same"), begun(writer, genkey="same"):
        assert (so_far(writer, genkey="same"), writer.ask(ABORT, genkey="same")) == ("", NO)
    settle(writer)


def test_an_abort_with_no_body_stops_only_what_it_must_mean(writer):
    with begun(writer, source="127.0.0.2"):
        assert (so_far(writer), writer.post(ABORT).json()) == ("", NO)
        with begun(writer, STREAM) as mine:
            wait_until(lambda: writer.get(CHECK).json()["results"][0]["text"])
            assert writer.post(ABORT).json() == YES
            assert body_from(mine).endswith('"finish_reason":"stop"}\n\n')
        wait_until(lambda: writer.metrics()[RUNNING] == 1)
        with begun(writer, "/v1/completions", stream=True) as tavern:
            assert (so_far(writer), writer.post(ABORT).json()) == ("", YES)
            assert body_from(tavern).endswith("data: [DONE]\n\n")
    settle(writer)

    # One of two users of a front end leaves, and that user's abort comes after.
    with begun(writer):
        with begun(writer):
            assert writer.post(ABORT).json() == NO
        wait_until(lambda: writer.metrics()[RUNNING] == 1)
        assert writer.post(ABORT).json() == NO
    settle(writer)
    # These are some other program's.
    for route in ("/completion", "/v1/chat/completions"):
        with begun(writer, route, messages=QUESTION):
            assert writer.post(ABORT).json() == NO
        settle(writer)


def test_a_grammar_may_be_a_json_schema(story):
    request = {"prompt": "Q", "top_k": 1, "grammar": json.dumps({"const": 7})}
    assert story.ask(GENERATE, **request)["results"][0]["text"] == "7"
