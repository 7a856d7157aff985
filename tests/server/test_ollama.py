"""Ollama's routes through its own client, and LangChain over them and over OpenAI's."""

import json
from datetime import UTC, datetime, timedelta
from typing import Literal

import jsonschema
import numpy as np
import ollama
import pydantic
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_ollama import ChatOllama, OllamaEmbeddings
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from protocol_cases import (
    AGENT_TURN,
    BREW,
    CALLS,
    DEAD_END,
    FIM,
    HALF_A_CALL,
    HISTORY,
    QUESTION,
    SAMPLED,
    TOOLS,
    fingerprint,
    template_flags,
    with_fim_tokens,
)

import harness
from harness import post_bytes, sentence, wait_until, write_scripted

pytestmark = pytest.mark.slow

GREEDY = {"temperature": 0}
DICE = SAMPLED | {"num_predict": 40}
TEXTS = [sentence(5), sentence(40)]
SCRIPTS = {
    "tale": [b"Once", b" upon", b" a\xe7", b"\x8c\xab"],
    "agent": AGENT_TURN,
    "tidy": [b'<tool_call>\n{"name": "brew", "arguments": {\n', b' "cups": 2\r\n}}\n</tool_call>'],
    "clumsy": [b'<tool_call>\n{"name": "brew", "arguments": {"cups"', b": two"],
}


class Order(pydantic.BaseModel):
    room: Literal["den", "007"]
    cups: Literal[2, 3]


@pytest.fixture(scope="module")
def server(build_dir, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    files = {name: write_scripted(folder / f"{name}.gguf", SCRIPTS[name]) for name in SCRIPTS}
    files["embedder"] = model("nomic-embed", "Q8_0")
    files["coder"] = with_fim_tokens(model(), folder / "coder.gguf")
    named = [word for name, path in files.items() for word in ("-m", path, "-a", name)]
    flags = [*named, "-m", model(), "-a", "dice", "-t", 1, "-c", 1024, *template_flags(folder)]
    with harness.Server([build_dir / "suri", "serve"], None, *flags) as started:
        yield started
        started.stop()


@pytest.fixture(scope="module")
def client(server):
    with ollama.Client(server.url) as opened:
        yield opened


def calls_of(message):
    return [(call.function.name, call.function.arguments) for call in message.tool_calls or []]


def sampled_after(server, prompt):
    """The length of a raw prompt and the text sampled after it."""
    reply = server.ask("/completion", model="dice", prompt=prompt, **DICE)
    return reply["tokens_evaluated"], reply["content"]


def test_models_are_described_without_loading_them(server, client, model):
    version = server.get("/api/version").json()["version"]
    assert all(part.isdigit() for part in version.split("."))
    listed = client.list().models
    assert [entry.model for entry in listed[:2]] == ["dice:latest", "coder:latest"]
    assert (listed[0].size, listed[0].details.family) == (model().stat().st_size, "llama")
    assert abs(listed[0].modified_at.timestamp() - model().stat().st_mtime) < 1
    assert len({entry.digest for entry in listed}) == len(listed)

    before = client.ps()
    shown = client.show("coder")
    assert shown.modelinfo["general.architecture"] == "llama"
    assert isinstance(shown.modelinfo["llama.context_length"], int)
    assert shown.modelinfo["tokenizer.ggml.tokens"] is None
    assert shown.parameters == "num_ctx 1024" and ".Suffix" in shown.template
    assert shown.capabilities == ["completion", "tools", "insert", "thinking"]
    assert ".Suffix" not in server.ask("/api/show", name="dice:latest")["template"]
    assert client.show("embedder").capabilities == ["embedding"]
    assert len(client.ps().models) == len(before.models)


@pytest.mark.parametrize(
    ("options", "text", "reason", "count"),
    [
        ({"num_ctx": 8192, "num_predict": -2}, "Once upon a猫", "stop", 5),
        ({"num_predict": 2}, "Once upon", "length", 2),
        ({"stop": ["n a"]}, "Once upo", "stop", 3),
    ],
)
def test_a_stream_equals_the_plain_reply(client, options, text, reason, count):
    for call, ask, read in [
        (client.chat, {"messages": QUESTION}, lambda part: part.message.content),
        (client.generate, {"prompt": "Q"}, lambda part: part.response),
        (client.generate, {"prompt": "Q", "raw": True}, lambda part: part.response),
    ]:
        plain = call("Tale", options=GREEDY | options, **ask)
        parts = list(call("Tale", options=GREEDY | options, stream=True, **ask))
        assert read(plain) == "".join(map(read, parts)) == text
        assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
        for last in (plain, parts[-1]):
            assert (last.model, last.done_reason, last.eval_count) == ("Tale", reason, count)
            assert last.total_duration > last.eval_duration + last.load_duration > 0
            age = datetime.now(UTC) - datetime.fromisoformat(last.created_at)
            assert timedelta(0) <= age < timedelta(minutes=1)


def test_a_reply_of_one_token_has_a_tokens_time(client):
    last = client.generate("Tale", "Q", options={"num_predict": 1})
    assert last.eval_count == 1
    assert last.eval_duration >= last.prompt_eval_duration // last.prompt_eval_count > 0


def test_each_line_is_a_chunk_of_its_own(server):
    with server.connect() as connection, connection.makefile("rb") as stream:
        connection.sendall(post_bytes("/api/generate", model="tale", prompt="Q", options=GREEDY))
        header = b"".join(iter(stream.readline, b"\r\n"))
        assert b"Content-Type: application/x-ndjson\r\n" in header
        lines = []
        while size := int(stream.readline(), 16):
            lines.append(stream.read(size + 2)[:-2])
    assert all(line.endswith(b"\n") for line in lines)
    assert [json.loads(line)["done"] for line in lines][-2:] == [False, True]


def test_tool_calls_come_whole_and_numbered(server, client):
    ask = {"messages": QUESTION, "tools": TOOLS, "options": GREEDY}
    plain = client.chat("agent", **ask).message
    assert (plain.thinking, plain.content.strip(), calls_of(plain)) == (
        "Hm, café.",
        "On it.",
        CALLS,
    )
    parts = [part.message for part in client.chat("agent", stream=True, **ask)]
    assert [call for part in parts for call in calls_of(part)] == CALLS
    assert "".join(part.thinking or "" for part in parts) == plain.thinking
    raw = server.ask("/api/chat", model="agent", stream=False, **ask)["message"]["tool_calls"]
    assert [call["function"]["index"] for call in raw] == [0, 1] and raw[0]["id"] != raw[1]["id"]
    assert calls_of(next(client.chat("tidy", stream=True, **ask)).message) == CALLS[:1]


def test_an_unfinished_call_is_no_call(client):
    ask = {"messages": QUESTION, "tools": TOOLS, "options": GREEDY | {"num_predict": HALF_A_CALL}}
    for parts in ([client.chat("agent", **ask)], list(client.chat("agent", stream=True, **ask))):
        assert not any(part.message.tool_calls for part in parts)
        assert "".join(part.message.content for part in parts).strip() == "On it."
        assert parts[-1].done_reason == "length"
    broken = client.chat("clumsy", **ask).message
    assert not broken.tool_calls and '"brew"' in broken.content and "two" in broken.content


@pytest.mark.parametrize(
    ("think", "variables"),
    [
        (None, {}),
        (False, {"enable_thinking": False}),
        ("low", {"enable_thinking": True, "reasoning_effort": "low"}),
    ],
)
def test_a_conversation_gives_the_prompt_that_openais_does(server, think, variables):
    history = json.loads(json.dumps(HISTORY))
    history[2]["thinking"] = history[2].pop("reasoning_content")
    for call in history[2]["tool_calls"]:
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    body = {"messages": history, "tools": TOOLS, "think": think, "options": DICE}
    reply = server.ask("/api/chat", model="dice", stream=False, truncate=False, **body)
    assert (reply["prompt_eval_count"], reply["message"]["content"]) == fingerprint(
        server, HISTORY, model="dice", tools=TOOLS, chat_template_kwargs=variables
    )


def test_the_prompts_of_generate(server, client):
    def generated(model="dice", **ask):
        reply = client.generate(model, options=DICE, **ask)
        return reply.prompt_eval_count, reply.response

    system = {"role": "system", "content": "Be brief."}
    expected = fingerprint(server, [system, *QUESTION], model="dice")
    assert generated(prompt="Tea?", system="Be brief.") == expected
    assert generated(prompt="ab cd", raw=True) == sampled_after(server, "ab cd")
    template = (
        "{{ if .System }}[{{.System}}] {{ else }}no {{ end -}} \n{{ .Prompt }}: {{ .Response }}!"
    )
    assert generated(prompt="ab", template=template) == sampled_after(server, "no ab: ")
    assert generated(prompt="ab", template=template, system="s") == sampled_after(
        server, "[s] ab: "
    )
    infill = server.ask("/infill", model="coder", input_prefix="ab", input_suffix="cd", **DICE)
    assert infill["prompt"].endswith(f"{FIM[0]}ab{FIM[1]}cd{FIM[2]}")
    expected = infill["tokens_evaluated"], infill["content"]
    assert generated("coder", prompt="ab", suffix="cd") == expected


def test_context_carries_a_conversation_on(server, client):
    first = client.generate("tale", "Q", options=GREEDY)
    assert len(first.context) == first.prompt_eval_count + first.eval_count
    *_, second = client.generate("tale", "R", context=first.context, options=GREEDY, stream=True)
    assert second.context[: len(first.context)] == first.context
    spelled = server.ask("/detokenize", model="tale", tokens=second.context)["content"]
    assert spelled.count("Once upon a猫") == 2 and spelled.index("Q") < spelled.index("\nR")
    long = client.generate("tale", "R", context=first.context * 100, options=GREEDY)
    assert long.prompt_eval_count <= 768 and long.response == first.response
    assert client.generate("tale", "Q", raw=True, options=GREEDY).context is None


def test_a_long_conversation_loses_its_oldest_turns(server, client):
    system = [{"role": "system", "content": "Be brief."}]
    turns = [{"role": ("user", "assistant")[i % 2], "content": sentence(12, i)} for i in range(121)]
    hits = 0
    for end in range(81, 121, 2):
        cached = server.metrics()["suri_cached_prompt_tokens_total"]
        reply = client.chat("dice", system + turns[:end], options=DICE)
        hits += server.metrics()["suri_cached_prompt_tokens_total"] - cached > 300
        assert 400 < reply.prompt_eval_count <= 1024 - 40
    assert hits >= 12
    endings = (system + turns[first:end] for first in range(end - 1, 0, -2))
    kept = next(
        messages
        for messages in endings
        if server.ask("/api/extra/tokencount", messages=messages)["value"]
        >= reply.prompt_eval_count
    )
    assert (reply.prompt_eval_count, reply.message.content) == fingerprint(server, kept)

    whole = server.post("/api/chat", {"messages": system + turns, "truncate": False})
    assert whole.status_code == 400 and "no room" in whole.json()["error"]
    raw = client.generate("dice", sentence(2000), raw=True, options=DICE)
    assert raw.prompt_eval_count <= 1024 - 40 and raw.eval_count == 40


def test_a_long_greeting_goes_and_instructions_stay(server, client):
    rules = {"role": "developer", "content": "Be brief."}
    greeting = {"role": "assistant", "content": sentence(2000)}
    reply = client.chat("dice", [rules, greeting, *QUESTION], options=DICE)
    expected = fingerprint(server, [rules, *QUESTION])
    assert (reply.prompt_eval_count, reply.message.content) == expected


def test_a_last_message_of_the_assistants_is_continued(server, client):
    messages = [*QUESTION, {"role": "assistant", "content": "Well,"}]
    reply = client.chat("dice", messages, options=DICE)
    expected = fingerprint(server, messages, continue_final_message=True)
    assert (reply.prompt_eval_count, reply.message.content) == expected


def test_format(client):
    options = {"seed": harness.SEED, "num_predict": 200}
    jsonschema.validate(
        json.loads(client.chat("dice", QUESTION, format=BREW, options=options).message.content),
        BREW,
    )
    assert client.generate("dice", "Q", format="json", options=options).response.lstrip()[0] == "{"
    assert client.generate("tale", "Q", format="", options=GREEDY).response == "Once upon a猫"


def test_logprobs(server, client):
    ask = {"prompt": "ab", "raw": True, "options": DICE, "logprobs": True, "top_logprobs": 20}
    plain = client.generate("dice", **ask).logprobs
    assert [top.logprob for top in plain[0].top_logprobs] == list(
        server.logprobs("ab", 20).values()
    )
    parts = client.generate("dice", stream=True, **ask)
    assert [step for part in parts for step in part.logprobs or []] == plain and len(plain) == 40


def test_embeddings(server, client):
    expected = server.embed(*TEXTS)
    reply = client.embed("embedder", TEXTS)
    assert (reply.embeddings, reply.prompt_eval_count) == (expected.tolist(), 45)
    assert np.shape(client.embed("embedder", TEXTS[0], dimensions=8).embeddings) == (1, 8)
    unscaled = np.array(client.embeddings("embedder", TEXTS[0]).embedding)
    assert unscaled / np.linalg.norm(unscaled) == pytest.approx(expected[0], abs=1e-6)
    assert client.embed("embedder", "").embeddings == client.embeddings("embedder").embedding == []
    assert client.embed("embedder", sentence(1100)).prompt_eval_count == 1024
    with pytest.raises(ollama.ResponseError, match="1100"):
        client.embed("embedder", sentence(1100), truncate=False)


def test_loading_and_unloading(server, client):
    def expiry():
        times = [entry.expires_at for entry in client.ps().models if entry.model == "tale:latest"]
        return (times[0] - datetime.now(UTC)).total_seconds() if times else None

    for keep_alive, seconds in [("1h30m", 5400), (90, 90), ("1.5m", 90), ("90", 90)]:
        assert client.generate("tale", keep_alive=keep_alive).done_reason == "load"
        assert seconds - 30 < expiry() <= seconds
    for forever in (-1, "-1m", None, 1e300):
        assert client.chat("tale", keep_alive=forever).done_reason == "load"
        assert expiry() > 1e9
    for unload in (client.generate, client.chat):
        assert unload("tale:latest", keep_alive=0).done_reason == "unload"
        assert expiry() is None
    unloads = server.output().count("unloaded tale")
    assert client.generate("tale", "Q", keep_alive="20ms", options=GREEDY).response
    wait_until(lambda: server.output().count("unloaded tale") > unloads and expiry() is None)


def test_refusals(client):
    picture = {"role": "user", "content": "This?", "images": [b"\x89PNG"]}
    for status, cause, call in [
        (404, '"llama9" not found', lambda: client.chat("llama9", QUESTION)),
        (404, "dice, coder", lambda: client.show("llama9")),
        (400, "only text", lambda: client.chat("tale", [picture])),
        (400, "only text", lambda: client.generate("tale", "Q", images=[b"\x89PNG"])),
        (400, "encoder", lambda: client.chat("embedder", QUESTION)),
        (400, "raw", lambda: client.generate("tale", "Q", raw=True, system="S")),
        (400, "middle", lambda: client.generate("tale", "Q", suffix="S")),
        (
            400,
            "range .Messages",
            lambda: client.generate("tale", "Q", template="{{range .Messages}}"),
        ),
        (400, "no {{ end", lambda: client.generate("tale", "Q", template="{{ if .System }}")),
        (400, "context", lambda: client.generate("tale", "Q", context=[-1])),
        (400, "top_a", lambda: client.generate("tale", "Q", options={"top_a": "0.1"})),
        (400, "keep_alive", lambda: client.generate("tale", keep_alive="soon")),
        (400, "keep_alive", lambda: client.generate("tale", keep_alive="1..5s")),
        (501, "suri pull", lambda: client.pull("llama9")),
        (501, "not supported", lambda: client.push("tale")),
        (501, "not supported", lambda: client.create("new", from_="tale")),
        (501, "not supported", lambda: client.copy("tale", "new")),
        (501, "not supported", lambda: client.delete("tale")),
    ]:
        with pytest.raises(ollama.ResponseError, match=cause) as refused:
            call()
        assert refused.value.status_code == status


def test_a_failure_in_mid_stream_is_the_last_line(server):
    body = {"model": "dice", "prompt": "Q", "raw": True, "options": DEAD_END}
    plain = server.post("/api/generate", body | {"stream": False})
    *lines, end = server.post("/api/generate", body).text.split("\n")
    assert (plain.status_code, json.loads(lines[-1]), end) == (500, plain.json(), "")
    assert plain.json().keys() == {"error"}


@pytest.fixture(params=["ChatOllama", "ChatOpenAI"])
def chat_model(request, server):
    if request.param == "ChatOllama":
        return lambda name, **more: ChatOllama(
            base_url=server.url, model=name, validate_model_on_init=True, **more
        )
    return lambda name, **more: ChatOpenAI(
        base_url=server.url + "/v1", api_key="x", model=name, max_retries=0, **more
    )


def test_langchain_chats(chat_model):
    tale = chat_model("tale", temperature=0)
    reply = tale.invoke("Q")
    assert (reply.content, reply.usage_metadata["output_tokens"]) == ("Once upon a猫", 5)
    assert "".join(chunk.content for chunk in tale.stream("Q")) == reply.content

    agent = chat_model("agent", temperature=0).bind_tools(TOOLS)
    first, *rest = agent.stream("Tea?")
    for turn in (agent.invoke("Tea?"), sum(rest, first)):
        assert [(call["name"], call["args"]) for call in turn.tool_calls] == CALLS
    results = [ToolMessage("Done", tool_call_id=call["id"]) for call in turn.tool_calls]
    assert tale.bind_tools(TOOLS).invoke([HumanMessage("Tea?"), turn, *results]).content

    structured = chat_model("dice", seed=harness.SEED).with_structured_output(Order)
    assert isinstance(structured.invoke("Tea?"), Order)


def test_langchain_embeds(server):
    for embedder in (
        OllamaEmbeddings(base_url=server.url, model="embedder"),
        OpenAIEmbeddings(
            base_url=server.url + "/v1",
            api_key="x",
            model="embedder",
            check_embedding_ctx_length=False,
        ),
    ):
        assert embedder.embed_documents(TEXTS) == pytest.approx(server.embed(*TEXTS), abs=1e-7)
