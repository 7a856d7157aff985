"""Text completions: prompts in, and llama-cpp-python's dicts out."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from . import _checks, _native
from ._callbacks import Steer
from ._reply import Reply, Step, heading, token_name, usage
from ._types import (
    CompletionChoice,
    CompletionLogprobs,
    CreateCompletionResponse,
    CreateCompletionStreamResponse,
)
from ._waiting import generating

# A token's name, its offset in the text, its log-probability and its alternatives.
_LogprobEntry = tuple[str, int, float | None, dict[str, float] | None]


@dataclass
class TokenizedPrompt:
    text: str
    tokens: list[int]


def _infill_prompt(
    vocabulary: _native.Vocabulary, prefix: str, suffix: str, suffix_first: bool
) -> list[int]:
    tokens = vocabulary.infill_prompt(prefix, suffix)
    if not suffix_first:
        return tokens
    # No text ever becomes one of the three markers, so they divide the prompt.
    *opening, _, suffix_marker, middle_marker = vocabulary.infill_prompt("", "")
    split = tokens.index(suffix_marker, len(opening))
    return [*opening, *tokens[split:-1], *tokens[len(opening) : split], middle_marker]


def _read_prompt(
    vocabulary: _native.Vocabulary, name: str, prompt: Any, suffix: str, suffix_first: bool
) -> TokenizedPrompt:
    if isinstance(prompt, str):
        text = _checks.text(name, prompt)
        tokens = [] if suffix else vocabulary.tokenize(text.encode(), True, True)
    else:
        tokens = _checks.tokens(name, prompt, vocabulary.size)
        text = vocabulary.spell(tokens, False).decode(errors="ignore")
    if suffix:
        tokens = _infill_prompt(vocabulary, text, suffix, suffix_first)
    if not tokens and vocabulary.bos is not None:
        tokens = [vocabulary.bos]
    return TokenizedPrompt(text, tokens)


def read_prompts(
    vocabulary: _native.Vocabulary, given: Any, suffix: Any, suffix_first: bool
) -> list[TokenizedPrompt]:
    """A string or a list of ids is one prompt, and a list of those is a batch."""
    if given is None or isinstance(given, bytes) or not hasattr(given, "__len__"):
        raise _checks.wrong_type("prompt", "a string, a list of ids or a list of those", given)
    suffix = _checks.optional_text("suffix", suffix)
    is_batch = not isinstance(given, str) and hasattr(next(iter(given), None), "__len__")
    prompts = _checks.items("prompt", given) if is_batch else [("prompt", given)]
    return [
        _read_prompt(vocabulary, name, prompt, suffix, suffix_first) for name, prompt in prompts
    ]


class _Choice:
    def __init__(
        self,
        vocabulary: _native.Vocabulary,
        index: int,
        prompt: TokenizedPrompt,
        request: _native.Request,
    ) -> None:
        self.reply = Reply(vocabulary, request)
        self.prompt = prompt
        self._vocabulary = vocabulary
        self._index = index
        self._with_logprobs = request.top_logprobs is not None
        # Where the next step begins, counting the prompt's characters too.
        self._offset = len(prompt.text)

    def without_logprobs(
        self, text: str, finish_reason: Literal["stop", "length"] | None = None
    ) -> CompletionChoice:
        return {
            "text": text,
            "index": self._index,
            "logprobs": None,
            "finish_reason": finish_reason,
        }

    def chunks(self, update: _native.Update) -> Iterator[CompletionChoice]:
        for step in self.reply.take(update):
            if step.text or self._with_logprobs:
                chunk = self.without_logprobs(step.text)
                chunk["logprobs"] = self._logprobs([step], echo=False)
                yield chunk
        if self.reply.summary:
            yield self.without_logprobs("", self.reply.finish_reason)

    def whole(self, steps: list[Step], echo: bool) -> CompletionChoice:
        text = (self.prompt.text if echo else "") + "".join(step.text for step in steps)
        choice = self.without_logprobs(text, self.reply.finish_reason)
        choice["logprobs"] = self._logprobs(steps, echo)
        return choice

    def _logprobs(self, steps: list[Step], echo: bool) -> CompletionLogprobs | None:
        if not self._with_logprobs:
            return None
        columns: CompletionLogprobs = {
            "tokens": [],
            "text_offset": [],
            "token_logprobs": [],
            "top_logprobs": [],
        }

        def add(name: str, at: int, logprob: float | None, top: dict[str, float] | None) -> None:
            columns["tokens"].append(name)
            columns["text_offset"].append(at)
            columns["token_logprobs"].append(logprob)
            columns["top_logprobs"].append(top)

        if echo:
            for entry in self._scored_prompt():
                add(*entry)
        for step in steps:
            for chosen in step.tokens:
                name = token_name(self._vocabulary, chosen.token)
                top = self._by_name(chosen.top) | {name: chosen.logprob}
                add(name, self._offset, chosen.logprob, top)
            self._offset += len(step.text)
        return columns

    def _by_name(self, likeliest: list[_native.TokenLogprob]) -> dict[str, float]:
        """Of tokens with the same name, the likeliest is kept."""
        top: dict[str, float] = {}
        for other in likeliest:
            top.setdefault(token_name(self._vocabulary, other.token), other.logprob)
        return top

    def _scored_prompt(self) -> list[_LogprobEntry]:
        """Each token but BOS. The first has no log-probability and no alternatives."""
        assert self.reply.summary
        tokens = self.prompt.tokens
        skipped = int(tokens[0] == self._vocabulary.bos)
        logprobs, likeliest = self.reply.summary.prompt_logprobs, self.reply.summary.prompt_top
        scored: list[_LogprobEntry] = []
        # The tokens may spell more than the text, such as a leading space, so count from the end.
        offset = len(self.prompt.text)
        for i in reversed(range(skipped, min(len(tokens), len(logprobs) + 1))):
            offset -= sum(byte & 0xC0 != 0x80 for byte in self._vocabulary.spell([tokens[i]], True))
            name = token_name(self._vocabulary, tokens[i])
            if i == skipped:
                scored.append((name, max(offset, 0), None, None))
            else:
                top = self._by_name(likeliest[i - 1])
                top.setdefault(name, logprobs[i - 1])
                scored.append((name, max(offset, 0), logprobs[i - 1], top))
        return scored[::-1]


@dataclass
class Completion:
    session: _native.Session
    vocabulary: _native.Vocabulary
    prompts: list[TokenizedPrompt]
    requests: list[_native.Request]
    steer: Steer | None
    model: str
    echo: bool

    def _choices(self) -> list[_Choice]:
        pairs = enumerate(zip(self.prompts, self.requests, strict=True))
        return [_Choice(self.vocabulary, index, *pair) for index, pair in pairs]

    def whole(self) -> CreateCompletionResponse:
        head = heading("cmpl", self.model)
        choices = self._choices()
        steps: list[list[Step]] = [[] for _ in choices]
        with generating(self.session, self.requests, self.steer, attended=True) as updates:
            for index, update in updates:
                steps[index] += choices[index].reply.take(update)
        return {
            **head,
            "object": "text_completion",
            "choices": [choice.whole(steps[i], self.echo) for i, choice in enumerate(choices)],
            "usage": usage(choice.reply for choice in choices),
        }

    def stream(self) -> Generator[CreateCompletionStreamResponse | None, None, None]:
        """For `started`."""
        head = heading("cmpl", self.model)
        choices = self._choices()

        def chunk(choice: CompletionChoice) -> CreateCompletionStreamResponse:
            return {**head, "object": "text_completion", "choices": [choice]}

        with generating(self.session, self.requests, self.steer, attended=False) as updates:
            yield None
            if self.echo:
                yield from (chunk(each.without_logprobs(each.prompt.text)) for each in choices)
            for index, update in updates:
                yield from map(chunk, choices[index].chunks(update))
