"""Streams that have nothing to say show that they are alive, in a form that their clients take."""

import json
from contextlib import ExitStack
from itertools import islice

import ollama
import pytest
import requests
from protocol_cases import (
    AGENT_TURN,
    CALLS,
    QUESTION,
    TOOLS,
    anthropic_client,
    openai_client,
    template_flags,
)

from harness import post_bytes, wait_until

NO_TEXT = {"index": 0, "logprobs": None, "finish_reason": None}
# For each route: a request, the events that open its stream, and some fields of its ping.
STREAMS = {
    "/v1/chat/completions": ({"messages": QUESTION}, 1, {"choices": [NO_TEXT | {"delta": {}}]}),
    "/v1/completions": ({"prompt": "a"}, 0, {"choices": [NO_TEXT | {"text": ""}]}),
    "/v1/responses": ({"input": "a"}, 2, {"type": "response.in_progress"}),
    "/v1/messages": ({"messages": QUESTION}, 1, {"type": "ping"}),
    "/completion": ({"prompt": "a"}, 0, {"content": "", "tokens": [], "stop": False}),
    "/api/extra/generate/stream": ({"prompt": "a"}, 0, {"token": "", "finish_reason": None}),
    "/api/generate": ({"prompt": "a"}, 0, {"response": "", "done": False}),
    "/api/chat": ({"messages": QUESTION}, 0, {"message": {"role": "assistant", "content": ""}}),
}


def events_of(reply):
    for line in reply.iter_lines(chunk_size=None):
        if line and not line.startswith(b"event:"):
            yield json.loads(line.removeprefix(b"data: "))


@pytest.fixture
def occupied(serve, model):
    """occupied(*flags) -> a server whose only place is taken until the test ends."""
    with ExitStack() as stack:

        def start(*flags):
            server = serve(model(), "-np", 1, "-t", 1, "-c", 100_000, *flags)
            client = stack.enter_context(server.connect())
            client.sendall(post_bytes("/completion", prompt="a", ignore_eos=True))
            wait_until(lambda: server.metrics()["llamacpp:requests_processing"] == 1)
            return server

        yield start


def test_every_protocol_pings_in_the_queue_and_a_refusal_keeps_its_status(occupied):
    server = occupied("--sse-ping-interval", 0.01)
    for route, (body, opening, ping) in STREAMS.items():
        with server.post(route, body | {"stream": True}, stream=True, timeout=10) as reply:
            pings = list(islice(events_of(reply), opening, opening + 3))
        assert [{key: event[key] for key in ping} for event in pings] == [ping] * 3, route
        # Compiling a long grammar takes longer than the interval, and fails only at its end.
        grammar = "root ::= " + '"a" | ' * 20_000 + "missing"
        faulty = {"grammar": grammar, "options": {"grammar": grammar}, "stream": True}
        assert server.post(route, body | faulty).status_code == 400, route


@pytest.mark.parametrize(("interval", "stream"), [(-1, True), (0.01, False)])
def test_no_ping_comes_if_they_are_off_or_the_reply_is_not_a_stream(occupied, interval, stream):
    server = occupied("--sse-ping-interval", interval)
    for route in ("/completion", "/v1/completions"):
        with pytest.raises(requests.ReadTimeout):
            server.post(route, {"prompt": "a", "stream": stream}, stream=True, timeout=0.2)


def test_the_official_clients_read_the_same_reply_among_pings(scripted, tmp_path):
    flags = ("--sse-ping-interval", 0.001, "-c", 8192, "-t", 1, *template_flags(tmp_path))
    server = scripted(AGENT_TURN, *flags)
    greedy = {"model": "any", "extra_body": {"temperature": 0, "cache_prompt": False}}
    long = [{"role": "user", "content": "? " * 1000}]
    functions = [{"type": "function", **tool["function"]} for tool in TOOLS]

    chat = openai_client(server).chat.completions
    chunks = list(chat.create(messages=long, tools=TOOLS, stream=True, **greedy))
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert deltas[1].to_dict() == {}
    assert "".join(delta.content or "" for delta in deltas) == "On it."

    with openai_client(server).responses.stream(input=long, tools=functions, **greedy) as stream:
        events = list(stream)
        calls = stream.get_final_response().output[2:]
    assert events[2].type == "response.in_progress"
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
    opened = 0
    for event in events:
        opened += event.type == "response.output_item.added"
        assert event.type != "response.in_progress" or len(event.response.output) == opened

    tools = [{"name": f["name"], "input_schema": f["parameters"]} for f in functions]
    messages = anthropic_client(server).messages
    with messages.stream(messages=long, tools=tools, max_tokens=99, **greedy) as stream:
        assert [(call.name, call.input) for call in stream.get_final_message().content[2:]] == CALLS

    other = [{"role": "user", "content": "! " * 1000}]
    lines = list(
        ollama.Client(server.url).chat(
            "any", other, tools=TOOLS, stream=True, options={"temperature": 0}
        )
    )
    assert not (lines[0].done or lines[0].message.content or lines[0].message.thinking)
    assert "".join(line.message.content for line in lines) == "On it."
