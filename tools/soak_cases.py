"""The requests that soak.py sends, and how their replies are read."""

import itertools
import json
import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import synth_gguf

Json = dict[str, Any]

SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 12}, "size": {"type": "integer"}},
    "required": ["name", "size"],
}
GRAMMAR = 'root ::= item ("," item){2,40}\nitem ::= [a-z]{1,6} | "(" [0-9]+ ")"'


@dataclass(frozen=True)
class Protocol:
    route: str
    # The request's fields for a prompt and a length.
    fields: Callable[[str, int], Json]
    # The text in a plain reply, and in the events of a stream.
    whole: Callable[[Json], str]
    streamed: Callable[[list[Json]], str] | None


def completion_fields(prompt: str, length: int) -> Json:
    return {"prompt": prompt, "max_tokens": length}


def chat_fields(prompt: str, length: int) -> Json:
    return {"messages": [{"role": "user", "content": prompt}], "max_tokens": length}


def schema_fields(prompt: str, length: int) -> Json:
    wanted = {"type": "json_schema", "json_schema": {"name": "item", "schema": SCHEMA}}
    return chat_fields(prompt, length) | {"response_format": wanted}


def choice_texts(replies: list[Json]) -> str:
    """The events of a stream may come in any order of choices."""
    texts: defaultdict[int, str] = defaultdict(str)
    for choice in (choice for reply in replies for choice in reply["choices"]):
        message = choice.get("message", choice.get("delta", {}))
        texts[choice["index"]] += choice.get("text") or message.get("content") or ""
    return json.dumps(texts, sort_keys=True)


def with_choices(route: str, fields: Callable[[str, int], Json]) -> Protocol:
    return Protocol(route, fields, lambda reply: choice_texts([reply]), choice_texts)


def block_text(blocks: list[Json]) -> str:
    return "".join(block.get("text", "") for block in blocks)


def response_deltas(events: list[Json]) -> str:
    return "".join(e["delta"] for e in events if e["type"] == "response.output_text.delta")


PROTOCOLS = {
    "completion": Protocol(
        "/completion",
        lambda prompt, length: {"prompt": prompt, "n_predict": length},
        lambda reply: reply["content"],
        lambda events: "".join(event["content"] for event in events),
    ),
    "completions": with_choices("/v1/completions", completion_fields),
    "chat": with_choices("/v1/chat/completions", chat_fields),
    "schema": with_choices("/v1/chat/completions", schema_fields),
    "grammar": with_choices(
        "/v1/completions",
        lambda prompt, length: completion_fields(prompt, length) | {"grammar": GRAMMAR, "n": 2},
    ),
    "choices": with_choices(
        "/v1/chat/completions", lambda prompt, length: chat_fields(prompt, length // 2) | {"n": 3}
    ),
    "prompts": with_choices(
        "/v1/completions",
        lambda prompt, length: {"prompt": [prompt, prompt[::-1], "a"], "max_tokens": length // 2},
    ),
    "messages": Protocol(
        "/v1/messages",
        chat_fields,
        lambda reply: block_text(reply["content"]),
        lambda events: block_text([event.get("delta", {}) for event in events]),
    ),
    "responses": Protocol(
        "/v1/responses",
        lambda prompt, length: {"input": prompt, "max_output_tokens": length},
        lambda reply: "".join(block_text(item.get("content", [])) for item in reply["output"]),
        response_deltas,
    ),
    "embeddings": Protocol(
        "/v1/embeddings",
        lambda prompt, length: {"input": [prompt, prompt[:length]]},
        lambda reply: json.dumps([item["embedding"] for item in reply["data"]]),
        None,
    ),
}


@dataclass(frozen=True, eq=False)
class Case:
    """A request that clients repeat, so that checking the replies takes a bounded time."""

    kind: str
    model: str
    body: Json


def make_cases(count: int, models: list[str], encoder: str, rng: random.Random) -> list[Case]:
    words = list(itertools.islice(synth_gguf.words(), 600))
    prefixes = [" ".join(rng.choices(words, k=size)) for size in (0, 10, 35, 70, 100)]
    cases = []
    for kind in itertools.islice(itertools.cycle(PROTOCOLS), count):
        prompt = " ".join([rng.choice(prefixes), *rng.choices(words, k=rng.randint(1, 20))])
        sampling = {"seed": rng.randrange(10**6), "temperature": rng.choice([0, 0.8, 1])}
        # Long replies outgrow the pages that were free when they began, which causes pauses.
        length = rng.choice([rng.randint(2, 60), rng.randint(250, 500)])
        model = rng.choice([encoder, encoder, models[0]] if kind == "embeddings" else models)
        cases.append(Case(kind, model, PROTOCOLS[kind].fields(prompt, length) | sampling))
    return cases


class RequestFailed(Exception):
    pass


def reply_text(case: Case, body: str, stream: bool) -> str:
    protocol = PROTOCOLS[case.kind]
    if not stream or protocol.streamed is None:
        return protocol.whole(json.loads(body))
    data = [line[6:] for line in body.split("\n") if line.startswith("data: ")]
    events = [json.loads(item) for item in data if item != "[DONE]"]
    for event in events:
        error = event.get("error") or event.get("response", {}).get("error")
        if error or event.get("type") == "error":
            raise RequestFailed(f"an error in the stream: {json.dumps(error or event)[:400]}")
    return protocol.streamed(events)
