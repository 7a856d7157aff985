"""What Codex sends to /v1/responses, and needs back, beyond plain functions."""

import json

import openai
import pytest
from protocol_cases import (
    QUESTION,
    SAMPLED,
    TOOLS,
    fingerprint,
    openai_client,
    refusal,
    template_flags,
)

BREW, POUR = ({"type": "function", **tool["function"]} for tool in TOOLS)
QUERY = {"type": "object", "properties": {"query": {"type": "string"}}}
SEARCH = {"type": "tool_search", "execution": "client", "description": "Find", "parameters": QUERY}
AS_CODEX = {"originator": "codex_cli_rs"}


def test_a_search_for_tools_comes_back_for_the_client_to_run(scripted, tmp_path):
    turn = [b'<tool_call>\n{"name": "tool_search", ', b'"arguments": {\n"query": "tea"}}']
    server = scripted([*turn, b"\n</tool_call>"], *template_flags(tmp_path))
    responses = openai_client(server).responses
    ask = {"model": "any", "input": "Tea?", "tools": [SEARCH], "temperature": 0}
    with responses.stream(**ask) as stream:
        (done,) = (event.item for event in stream if event.type == "response.output_item.done")
    for call in (done, *responses.create(**ask).output):
        assert (call.type, call.execution) == ("tool_search_call", "client") and call.call_id
        assert call.arguments == {"query": "tea"}


def test_tools_that_items_bring_are_offered_once(serve, model, tmp_path):
    server = serve(model(), *template_flags(tmp_path), "-c", 4096)
    search = {"call_id": "c1", "execution": "client"}
    items = [
        {"type": "additional_tools", "role": "developer", "tools": [SEARCH, BREW]},
        {"type": "agent_message", "content": [{"type": "input_text", "text": "Tea?"}]},
        {"type": "tool_search_call", "arguments": {"query": "tea"}, **search},
        {"type": "tool_search_output", "tools": [BREW, POUR | {"defer_loading": True}], **search},
    ]
    reply = server.ask("/v1/responses", input=items, max_output_tokens=40, **SAMPLED)

    function = {"name": "tool_search", "description": "Find", "parameters": QUERY}
    call = {"id": "c1", "function": {"name": "tool_search", "arguments": {"query": "tea"}}}
    found = "The tool brew can now be called.\nThe tool pour can now be called."
    history = [
        *QUESTION,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": found},
    ]
    tools = [{"type": "function", "function": function}, *TOOLS]
    said = reply["output"][0]["content"][0]["text"]
    assert (reply["usage"]["input_tokens"], said) == fingerprint(server, history, tools=tools)


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_grammar_that_cannot_be_enforced_is_shown(scripted, tmp_path, choice):
    turn = [b'<tool_call>\n{"name": "dial", ', b'"arguments": {"input": "77"}}', b"\n</tool_call>"]
    server = scripted(turn, *template_flags(tmp_path))
    ask = {"input": "Tea?", "tool_choice": choice, "temperature": 0}
    for syntax, definition in [("regex", r"(\d)\1"), ("lark", "start: INT\n%import common.INT")]:
        form = {"type": "grammar", "syntax": syntax, "definition": definition}
        ask["tools"] = [{"type": "custom", "name": "dial", "format": form}]
        (call,) = server.ask("/v1/responses", **ask)["output"]
        assert (call["type"], call["input"]) == ("custom_tool_call", "77")
        assert "background" in refusal(server, "/v1/responses", ask | {"background": True})


def test_a_full_context_has_openais_code(serve, model):
    server = serve(model(), "-c", 256)
    client, long = openai_client(server), "? " * 300
    for create, ask in [
        (client.responses.create, {"input": long}),
        (client.chat.completions.create, {"messages": [{"role": "user", "content": long}]}),
        (client.completions.create, {"prompt": long}),
    ]:
        for stream in (False, True):
            with pytest.raises(openai.BadRequestError, match="available context size") as caught:
                create(model="any", stream=stream, **ask)
            assert caught.value.code == "context_length_exceeded"
    assert server.post("/completion", {"prompt": long}).json()["error"]["code"] == 400

    # Codex reads the code from a failed stream, whether the prompt or the reply fills the context.
    for prompt in (long, "Tea?"):
        ask = {"input": prompt, "stream": True, **SAMPLED}
        reply = server.post("/v1/responses", ask, headers=AS_CODEX)
        lines = reply.content.split(b"\n")
        first, *_, last = (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))
        assert (first["type"], last["type"]) == ("response.created", "response.failed")
        assert last["response"]["error"]["code"] == "context_length_exceeded"
    assert server.events("/v1/responses", **ask)[-1]["type"] == "response.incomplete"
    assert server.post("/v1/responses", {"input": long}, headers=AS_CODEX).status_code == 400
