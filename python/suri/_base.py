"""The half of `Llama` that loads a model and works in tokens."""

import os
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from . import _checks, _loading, _native
from ._callbacks import make_steer
from ._grammar import LlamaGrammar
from ._settings import LLAMA_DEFAULT_SEED, Arguments, Seeds, make_request, read_seed, reply_length
from ._types import Logits, LogitsProcessor, StoppingCriteria, Tokens
from ._waiting import generating

_Path = str | os.PathLike[str]


class LlamaRAMCache:
    """Does nothing, since every model already reuses the prefixes that it has computed."""

    def __init__(self, capacity_bytes: int = 2 << 30) -> None:
        self.capacity_bytes = capacity_bytes


class LlamaDiskCache(LlamaRAMCache):
    """Does nothing, and writes no files."""

    def __init__(self, cache_dir: _Path = "", capacity_bytes: int = 2 << 30) -> None:
        super().__init__(capacity_bytes)


@dataclass(frozen=True)
class LlamaState:
    """The tokens given to `eval`. Their work is found in the cache again, or is redone."""

    input_ids: Tokens
    n_tokens: int


class LlamaBase:
    def __init__(
        self,
        model_path: _Path,
        *,
        n_ctx: int = 512,
        n_gpu_layers: int | None = None,
        n_threads: int | None = None,
        n_batch: int = 512,
        seed: int | None = LLAMA_DEFAULT_SEED,
        chat_format: str | None = None,
        pooling_type: int = _loading.LLAMA_POOLING_TYPE_UNSPECIFIED,
        vocab_only: bool = False,
        use_mmap: bool = True,
        use_mlock: bool = False,
        kv_overrides: Mapping[str, bool | int | float | str] | None = None,
        type_k: int | None = None,
        type_v: int | None = None,
        rope_scaling_type: int | None = _loading.LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED,
        rope_freq_base: float = 0.0,
        rope_freq_scale: float = 0.0,
        yarn_orig_ctx: int = 0,
        last_n_tokens_size: int = 64,
        draft_model: object = None,
        verbose: bool = True,
        device: str | None = None,
        cache_tokens: int | None = None,
        deterministic: bool = False,
        **kwargs: Any,
    ) -> None:
        """Loads a GGUF file, a Hugging Face folder or "owner/repo[:quant]".

        `n_ctx=0` is the model's own context. Without `n_gpu_layers` as many layers as fit go to a
        GPU, and 0 keeps to the CPU. Other keywords are ignored, unless they change answers."""
        arguments = locals().copy()
        self._arguments = {
            name: value for name, value in arguments.items() if name not in ("self", "kwargs")
        } | kwargs
        self._seeds = Seeds(seed)
        self._loaded = _loading.load(self._arguments)
        self._history: list[int] = []
        self.model_path = (
            os.fsdecode(model_path) if os.path.isfile(model_path) else self._loaded.path
        )
        self.metadata = dict(self._loaded.metadata)
        self.chat_format = chat_format
        self.last_n_tokens_size = last_n_tokens_size
        self.n_batch = n_batch
        self.verbose = verbose
        self.cache: object = None

    @classmethod
    def from_pretrained(
        cls,
        repo_id: str,
        filename: str | None = None,
        additional_files: Sequence[str] | None = None,
        local_dir: _Path | None = None,
        local_dir_use_symlinks: bool | str = "auto",
        cache_dir: _Path | None = None,
        **kwargs: Any,
    ) -> Self:
        """Loads a Hugging Face repository's model, downloading it if it is not in the cache.

        `filename` is a name, a glob that matches one model, or a quant. Without it suri picks a
        file, or converts the repository's safetensors. A split model always comes whole."""
        for name, folder in (("local_dir", local_dir), ("cache_dir", cache_dir)):
            if folder is not None:
                _loading.warn(f"suri ignores {name}; HF_HUB_CACHE moves its downloads", depth=1)
        # In a link, a question mark would begin the query.
        tag = _checks.optional_text("filename", filename).replace("?", "[!/]")
        source = f"hf.co/{_checks.text('repo_id', repo_id)}"
        return cls(model_path=f"{source}:{tag}" if tag else source, **kwargs)

    def close(self) -> None:
        """Frees the model. Calls in progress, and later ones, raise RuntimeError."""
        if self._loaded.session:
            self._loaded.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy loads the model again."""
        return self._arguments

    def __setstate__(self, state: dict[str, Any]) -> None:
        LlamaBase.__init__(self, **state)

    def n_ctx(self) -> int:
        return self._loaded.context

    def n_vocab(self) -> int:
        return self._loaded.vocabulary.size

    def n_embd(self) -> int:
        return int(_loading.architecture_value(self._loaded.metadata, "embedding_length") or 0)

    def pooling_type(self) -> int:
        return next(key for key, kind in _loading.POOLINGS.items() if kind is self._loaded.pooling)

    def token_bos(self) -> int:
        """-1 if there is none, here and in the next two."""
        token = self._loaded.vocabulary.bos
        return -1 if token is None else token

    def token_eos(self) -> int:
        token = self._loaded.vocabulary.eos
        return -1 if token is None else token

    def token_nl(self) -> int:
        tokens = self.tokenize(b"\n", add_bos=False)
        return tokens[-1] if tokens else -1

    def tokenize(self, text: bytes | str, add_bos: bool = True, special: bool = False) -> list[int]:
        """`add_bos` adds whatever the model wants around a text. `special` reads the text of a
        control token, such as "<|im_end|>", as that token."""
        data = bytes(text) if isinstance(text, bytes | bytearray) else None
        if data is None:
            data = _checks.text("text", text).encode()
        return self._loaded.vocabulary.tokenize(data, bool(add_bos), bool(special))

    def detokenize(
        self, tokens: Sequence[int], prev_tokens: Sequence[int] | None = None, special: bool = False
    ) -> bytes:
        """The tokens' bytes, less a space after a leading BOS. `special` shows control tokens."""
        ids = self._tokens(tokens)
        data = self._loaded.vocabulary.spell(ids, bool(special))
        return data.removeprefix(b" ") if ids[:1] == [self.token_bos()] else data

    def set_seed(self, seed: int | None) -> None:
        """Makes the calls that follow repeatable. -1 makes them random."""
        self._seeds = Seeds(seed)

    def set_cache(self, cache: object) -> None:
        """Has no effect, since computed prefixes are always reused."""
        self.cache = cache

    # The methods from here to `generate` share one sequence, and so suit one thread. Completions
    # neither read it nor change it.

    @property
    def n_tokens(self) -> int:
        return len(self._history)

    @n_tokens.setter
    def n_tokens(self, count: int) -> None:
        del self._history[_checks.integer("n_tokens", count, 0, len(self._history)) :]

    @property
    def input_ids(self) -> Tokens:
        return np.array(self._history, np.intc)

    @property
    def eval_tokens(self) -> deque[int]:
        return deque(self._history)

    @property
    def eval_logits(self) -> deque[list[float]]:
        """Holds the logits after the last token, and no earlier ones."""
        rows: deque[list[float]] = deque(maxlen=1)

        def keep(_: Tokens, logits: Logits) -> bool:
            rows.append(logits.tolist())
            return True

        if self._history:
            self._run({"stopping_criteria": keep}, self._history, max_tokens=1)
        return rows

    def reset(self) -> None:
        self._history = []

    def save_state(self) -> LlamaState:
        return LlamaState(self.input_ids, self.n_tokens)

    def load_state(self, state: LlamaState) -> None:
        if not isinstance(state, LlamaState):
            raise _checks.wrong_type("state", "a LlamaState", state)
        self._history = self._tokens(state.input_ids)

    def eval(self, tokens: Sequence[int]) -> None:
        """Appends tokens to the sequence, and computes them."""
        if sequence := self._history + self._tokens(tokens):
            self._run({}, sequence, max_tokens=0)
        self._history = sequence

    def sample(
        self,
        top_k: int = 40,
        top_p: float = 0.95,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        temp: float = 0.8,
        repeat_penalty: float = 1.0,
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_eta: float = 0.1,
        mirostat_tau: float = 5.0,
        penalize_nl: bool = True,
        logits_processor: LogitsProcessor | Sequence[LogitsProcessor] | None = None,
        grammar: LlamaGrammar | None = None,
    ) -> int:
        """Chooses a token to follow the sequence, without appending it."""
        tokens = self._run(locals().copy(), self._history, max_tokens=1)
        return tokens[0] if tokens else self.token_eos()

    def generate(
        self,
        tokens: Sequence[int],
        top_k: int = 40,
        top_p: float = 0.95,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        temp: float = 0.8,
        repeat_penalty: float = 1.0,
        reset: bool = True,
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_tau: float = 5.0,
        mirostat_eta: float = 0.1,
        penalize_nl: bool = True,
        logits_processor: LogitsProcessor | Sequence[LogitsProcessor] | None = None,
        stopping_criteria: StoppingCriteria | Sequence[StoppingCriteria] | None = None,
        grammar: LlamaGrammar | None = None,
    ) -> Generator[int, Sequence[int] | None, None]:
        """Yields tokens, EOS included, until the context is full or the grammar is complete.

        Tokens that are sent to the generator follow the one that it last yielded."""
        arguments = locals().copy()
        sequence = self._history = ([] if reset else self._history) + self._tokens(tokens)
        reply_length(None, len(sequence), self.n_ctx())
        steer = make_steer(logits_processor, stopping_criteria)
        # The engine ends a request at EOS, and sent tokens outdate one, so it may take several.
        goes_on = True
        while goes_on and len(sequence) < self.n_ctx():
            goes_on = False
            request = self._request(arguments, sequence, self.n_ctx() - len(sequence))
            session = self._loaded.require_session()
            with generating(session, [request], steer, attended=False) as updates:
                for token in (chosen.token for _, news in updates for chosen in news.tokens):
                    sent = yield token
                    sequence += [token] if sent is None else [token, *self._tokens(sent)]
                    if sent is not None or self._loaded.vocabulary.ends_reply(token):
                        goes_on = sent is not None or grammar is None
                        break

    def _tokens(self, tokens: Any) -> list[int]:
        return _checks.tokens("tokens", tokens, self.n_vocab())

    def _request(self, arguments: Arguments, prompt: list[int], length: int) -> _native.Request:
        settings = {**arguments, "last_n_tokens_size": self.last_n_tokens_size}
        request = make_request(settings, self.n_vocab())
        request.prompt, request.max_tokens = prompt, length
        seed = read_seed(arguments.get("seed"))
        request.sampling.seed = self._seeds.draw() if seed is None else seed
        return request

    def _run(self, arguments: Arguments, prompt: list[int], max_tokens: int) -> list[int]:
        session = self._loaded.require_session()
        request = self._request(arguments, prompt, max_tokens)
        steer = make_steer(arguments.get("logits_processor"), arguments.get("stopping_criteria"))
        with generating(session, [request], steer, attended=True) as updates:
            return [chosen.token for _, update in updates for chosen in update.tokens]
