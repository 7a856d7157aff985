"""Logits processors and stopping criteria."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import _checks
from ._types import Logits, LogitsProcessor, StoppingCriteria, Tokens

# Given the tokens so far and their logits, the logits to choose from, or None to end the reply.
Steer = Callable[[Tokens, Logits], Logits | None]


class LogitsProcessorList(list[LogitsProcessor]):
    """Functions of (input_ids, scores) that return the new scores, applied in turn."""

    def __call__(self, input_ids: Tokens, scores: Logits) -> Logits:
        for process in self:
            scores = process(input_ids, scores)
        return scores


class StoppingCriteriaList(list[StoppingCriteria]):
    """Functions of (input_ids, logits). The reply ends as soon as one returns true."""

    def __call__(self, input_ids: Tokens, logits: Logits) -> bool:
        # A criterion may keep count, so each is called every time.
        verdicts = [bool(criterion(input_ids, logits)) for criterion in self]
        return True in verdicts


def _functions(name: str, given: Any) -> list[Any]:
    if callable(given):
        return [] if isinstance(given, list) and not given else [given]
    functions = []
    for item_name, item in _checks.items(name, given):
        if not callable(item):
            raise _checks.wrong_type(item_name, "a function", item)
        functions.append(item)
    return functions


def make_steer(logits_processor: Any, stopping_criteria: Any) -> Steer | None:
    """Each argument is a function, a list of them, or None."""
    process = LogitsProcessorList(_functions("logits_processor", logits_processor))
    should_stop = StoppingCriteriaList(_functions("stopping_criteria", stopping_criteria))

    def steer(tokens: Tokens, logits: Logits) -> Logits | None:
        if should_stop(tokens, logits):
            return None
        scores = np.asarray(process(tokens, logits), np.single)
        if scores.shape not in (logits.shape, (1, *logits.shape)):
            raise ValueError(
                f"logits_processor should return {logits.size} scores, not the shape {scores.shape}"
            )
        if np.isnan(scores).any():
            raise ValueError("logits_processor returned a score that is not a number")
        # Infinity forces a token, but the engine would take it for a sign of damaged weights.
        forced = scores == np.inf
        return np.where(forced, 0, -np.inf).astype(np.single) if forced.any() else scores

    return steer if process or should_stop else None
