"""A reply token by token, however its updates happened to be divided."""

import codecs
import time
import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from . import _native
from ._types import CompletionUsage, Heading

_CUT_SHORT = (_native.FinishReason.max_tokens, _native.FinishReason.context_full)


@dataclass
class Step:
    """Whole characters of a reply, with the tokens that complete them."""

    text: str
    tokens: list[_native.GeneratedToken]


class Reply:
    def __init__(self, vocabulary: _native.Vocabulary, request: _native.Request) -> None:
        self._vocabulary = vocabulary
        self._preserved = {text.encode() for text in request.preserved_tokens}
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        # The engine holds text back while it may begin a stop string, so tokens come first. Each
        # waits here with the number of characters that it completes.
        self._tokens: deque[tuple[_native.GeneratedToken, int]] = deque()
        self._textless: list[_native.GeneratedToken] = []
        self._text = ""
        self.token_count = 0
        self.summary: _native.Summary | None = None

    @property
    def finish_reason(self) -> Literal["stop", "length"]:
        return "length" if self.summary and self.summary.reason in _CUT_SHORT else "stop"

    @property
    def is_cut_short(self) -> bool:
        """Whether anything but the model ended the reply."""
        return self.summary is None or self.summary.reason is not _native.FinishReason.end_of_text

    def take(self, update: _native.Update) -> Iterator[Step]:
        for chosen in update.tokens:
            if not self._vocabulary.ends_reply(chosen.token):
                self.token_count += 1
                self._tokens.append((chosen, len(self._decoder.decode(self._shown(chosen.token)))))
        self.summary = update.summary

        text, begin = self._text + update.text, 0
        while self._tokens and (self.summary or begin + self._tokens[0][1] <= len(text)):
            chosen, length = self._tokens.popleft()
            self._textless.append(chosen)
            if part := text[begin : begin + length]:
                yield Step(part, self._textless)
                self._textless = []
            begin += length
        self._text = text[begin:]
        if self.summary and (self._text or self._textless):
            yield Step(self._text, self._textless)

    def _shown(self, token: int) -> bytes:
        piece = self._vocabulary.spell([token], True)
        return piece if piece in self._preserved else self._vocabulary.spell([token], False)


def token_name(vocabulary: _native.Vocabulary, token: int) -> str:
    return vocabulary.spell([token], False).decode(errors="ignore")


def alternatives(chosen: _native.GeneratedToken) -> dict[int, float]:
    """The likeliest tokens in order, and the chosen one."""
    return {other.token: other.logprob for other in chosen.top} | {chosen.token: chosen.logprob}


def heading(prefix: str, model: str) -> Heading:
    return {"id": f"{prefix}-{uuid.uuid4()}", "created": int(time.time()), "model": model}


def usage(replies: Iterable[Reply]) -> CompletionUsage:
    prompt = completion = 0
    for reply in replies:
        prompt += reply.summary.prompt_tokens if reply.summary else 0
        completion += reply.token_count
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    }
