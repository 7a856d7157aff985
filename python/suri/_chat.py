"""A chat completion's reply, as llama-cpp-python's dicts."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

from . import _native
from ._callbacks import Steer
from ._reply import Reply, alternatives, heading, token_name, usage
from ._types import (
    ChatCompletionLogprobs,
    ChatCompletionMessageToolCall,
    ChatCompletionMessageToolCallChunk,
    ChatCompletionResponseMessage,
    ChatCompletionStreamResponseDelta,
    ChatCompletionTopLogprobToken,
    ChatFinishReason,
    CreateChatCompletionResponse,
    CreateChatCompletionStreamResponse,
)
from ._waiting import generating

_Kind = _native.DeltaKind
# Parts of the message, and the tokens that they came from.
_News = tuple[list[_native.ChatDelta], list[_native.GeneratedToken]]


def _joined(parts: list[_native.ChatDelta], kind: _native.DeltaKind) -> str:
    return "".join(part.text for part in parts if part.kind is kind)


def _call_chunks(parts: list[_native.ChatDelta]) -> list[ChatCompletionMessageToolCallChunk]:
    """Clients join the fragments of every field, so a call's id and name come only once."""
    calls: dict[int, ChatCompletionMessageToolCallChunk] = {}
    for part in parts:
        if part.kind is _Kind.call:
            calls[part.index] = {
                "index": part.index,
                "id": part.id,
                "type": "function",
                "function": {"name": part.name, "arguments": ""},
            }
        elif part.kind is _Kind.arguments:
            calls.setdefault(part.index, {"index": part.index, "function": {"arguments": ""}})
            calls[part.index]["function"]["arguments"] += part.text
    return list(calls.values())


@dataclass
class ChatCompletion:
    session: _native.Session
    vocabulary: _native.Vocabulary
    request: _native.Request
    parser: _native.ReplyParser
    steer: Steer | None
    model: str
    # Repeat the first call under its older name too.
    with_function_call: bool

    def __post_init__(self) -> None:
        self._heading = heading("chatcmpl", self.model)
        self._reply = Reply(self.vocabulary, self.request)
        self._calls_tools = False

    def whole(self) -> CreateChatCompletionResponse:
        parts, tokens = [], []
        with generating(self.session, [self.request], self.steer, attended=True) as updates:
            for new_parts, new_tokens in self._news(updates):
                parts += new_parts
                tokens += new_tokens
        return {
            **self._heading,
            "object": "chat.completion",
            "choices": [
                {
                    "index": 0,
                    "message": self._message(parts),
                    "logprobs": self._logprobs(tokens),
                    "finish_reason": self._finish_reason(),
                }
            ],
            "usage": usage([self._reply]),
        }

    def stream(self) -> Generator[CreateChatCompletionStreamResponse | None, None, None]:
        """For `started`."""
        with generating(self.session, [self.request], self.steer, attended=False) as updates:
            yield None
            yield self._chunk({"role": "assistant"})
            for parts, tokens in self._news(updates):
                delta = self._delta(parts)
                logprobs = self._logprobs(tokens) if tokens else None
                if delta or logprobs:
                    yield self._chunk(delta or {"content": ""}, logprobs)
        yield self._chunk({}, finish_reason=self._finish_reason())

    def _news(self, updates: Iterator[tuple[int, _native.Update]]) -> Iterator[_News]:
        for _, update in updates:
            for step in self._reply.take(update):
                yield self._noted(self.parser.push(step.text)), step.tokens
        yield self._noted(self.parser.finish(self._reply.is_cut_short)), []

    def _noted(self, parts: list[_native.ChatDelta]) -> list[_native.ChatDelta]:
        self._calls_tools |= any(part.kind is _Kind.call for part in parts)
        return parts

    def _finish_reason(self) -> ChatFinishReason:
        reason = self._reply.finish_reason
        return "tool_calls" if self._calls_tools and reason == "stop" else reason

    def _message(self, parts: list[_native.ChatDelta]) -> ChatCompletionResponseMessage:
        content = _joined(parts, _Kind.content)
        message: ChatCompletionResponseMessage = {"role": "assistant", "content": content}
        if reasoning := _joined(parts, _Kind.reasoning):
            message["reasoning_content"] = reasoning
        calls: list[ChatCompletionMessageToolCall] = [
            {
                "id": call["id"],
                "type": "function",
                "function": {
                    "name": call["function"]["name"],
                    "arguments": call["function"]["arguments"],
                },
            }
            for call in _call_chunks(parts)
        ]
        if calls:
            message["content"] = content or None
            message["tool_calls"] = calls
            if self.with_function_call:
                message["function_call"] = calls[0]["function"].copy()
        return message

    def _delta(self, parts: list[_native.ChatDelta]) -> ChatCompletionStreamResponseDelta:
        delta: ChatCompletionStreamResponseDelta = {}
        if content := _joined(parts, _Kind.content):
            delta["content"] = content
        if reasoning := _joined(parts, _Kind.reasoning):
            delta["reasoning_content"] = reasoning
        if calls := _call_chunks(parts):
            delta["tool_calls"] = calls
            if self.with_function_call and calls[0]["index"] == 0:
                delta["function_call"] = calls[0]["function"].copy()
        return delta

    def _chunk(
        self,
        delta: ChatCompletionStreamResponseDelta,
        logprobs: ChatCompletionLogprobs | None = None,
        finish_reason: ChatFinishReason | None = None,
    ) -> CreateChatCompletionStreamResponse:
        return {
            **self._heading,
            "object": "chat.completion.chunk",
            "choices": [
                {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": finish_reason}
            ],
        }

    def _logprobs(self, tokens: list[_native.GeneratedToken]) -> ChatCompletionLogprobs | None:
        if self.request.top_logprobs is None:
            return None

        def entry(token: int, logprob: float) -> ChatCompletionTopLogprobToken:
            return {
                "token": token_name(self.vocabulary, token),
                "logprob": logprob,
                "bytes": list(self.vocabulary.spell([token], False)),
            }

        return {
            "content": [
                {
                    **entry(chosen.token, chosen.logprob),
                    "top_logprobs": [entry(*other) for other in alternatives(chosen).items()],
                }
                for chosen in tokens
            ],
            "refusal": None,
        }
