"""The half of `Llama` that loads a model and works in tokens."""

import os
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from . import _checks, _keywords, _loading, _native
from ._callbacks import make_steer
from ._chat_formats import read_chat_format
from ._chat_handler import (
    VisionChatHandler,
    check_names_one_of,
    projector_keywords,
    read_chat_handler,
)
from ._download import download_to, hub_source
from ._grammar import LlamaGrammar
from ._settings import (
    LLAMA_DEFAULT_SEED,
    Arguments,
    Seeds,
    make_request,
    read_seed,
    reply_length,
    with_presets,
)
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
    # For a subclass that uses these before it calls the constructor.
    _chat_format: str | None = None
    _chat_handler: VisionChatHandler | None = None
    lora_path: _Path | None = None
    lora_base = None

    def __init__(
        self,
        model_path: _Path,
        *,
        n_ctx: int | None = None,
        n_gpu_layers: int | None = None,
        split_mode: int | None = _loading.LLAMA_SPLIT_MODE_LAYER,
        main_gpu: int | None = None,
        tensor_split: Sequence[float] | None = None,
        n_threads: int | None = None,
        n_batch: int = 512,
        seed: int | None = LLAMA_DEFAULT_SEED,
        chat_format: str | None = None,
        chat_handler: VisionChatHandler | None = None,
        lora_path: _Path | None = None,
        lora_scale: float = 1.0,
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
        last_n_tokens_size: int | None = None,
        spm_infill: bool = False,
        draft_model: object = None,
        verbose: bool = True,
        device: str | None = None,
        cache_tokens: int | None = None,
        deterministic: bool = False,
        parallel: int | None = None,
        draft_tokens: int | None = None,
        cpu_expert_layers: int | None = None,
        vram_limit: int | str | None = None,
        ram_limit: int | str | None = None,
        reasoning: str | None = None,
        reasoning_effort: str | None = None,
        reasoning_budget: int | None = None,
        reasoning_format: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        vision: bool = True,
        projector: _Path | None = None,
        projector_on_gpu: bool = True,
        image_min_tokens: int | None = None,
        image_max_tokens: int | None = None,
        adapters: Sequence[_Path | tuple[_Path, float]] | None = None,
        prompt_cache: _Path | None = None,
        prompt_cache_limit: int | str | None = None,
        prompt_cache_read_only: bool = False,
        op_offload: bool | None = None,
        **kwargs: Any,
    ) -> None:
        """Loads a GGUF file, a Hugging Face folder or "owner/repo[:quant]".

        Without `n_ctx` the context is the model's own, or as much of it as fits. Without
        `n_gpu_layers` as many layers as fit go to a GPU, and 0 keeps to the CPU. A call's sampling
        keywords may be given here, for the calls that leave them out.

        A model that sees brings its projector, or `projector` names one. `adapters` are LoRA
        adapters, each a path or a pair of a path and a scale."""
        arguments = locals().copy()
        self._arguments = {
            name: value
            for name, value in arguments.items()
            if name not in ("self", "kwargs", "__class__")
        } | kwargs
        for name, value in kwargs.items():
            _keywords.refuse_if_unsupported(name, value)
        self._arguments |= projector_keywords(self._arguments)
        # To refuse a wrong name before the model loads.
        read_chat_format(chat_format, chat_handler is not None)
        self._seeds = Seeds(seed)
        self._loaded = _loading.load(self._arguments)
        self._history: list[int] = []
        self.model_path = (
            os.fsdecode(model_path) if os.path.isfile(model_path) else self._loaded.path
        )
        self.metadata = dict(self._loaded.metadata)
        self._set_chat(chat_format, chat_handler)
        self.lora_path, self.lora_scale = lora_path, lora_scale
        self.last_n_tokens_size = (
            self._recommended().repeat_last_n if last_n_tokens_size is None else last_n_tokens_size
        )
        self.spm_infill = spm_infill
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
        for name, value in kwargs.items():
            _keywords.refuse_if_unsupported(name, value)  # before a download
        repo_id = _checks.text("repo_id", repo_id)
        filename = _checks.optional_text("filename", filename)
        if local_dir is not None or cache_dir is not None:
            others = [
                _checks.text(*item) for item in _checks.items("additional_files", additional_files)
            ]
            path = download_to(repo_id, filename, others, local_dir, cache_dir)
            return cls(model_path=path, **kwargs)
        return cls(model_path=hub_source(repo_id, filename), **kwargs)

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
        settable = ("chat_format", "chat_handler", "last_n_tokens_size", "spm_infill", "verbose")
        return self._arguments | {name: getattr(self, name) for name in settable}

    def __setstate__(self, state: dict[str, Any]) -> None:
        LlamaBase.__init__(self, **state)

    def __setattr__(self, name: str, value: Any) -> None:
        # Other names, such as `tokenizer`, are free for a subclass to use.
        if name in ("lora_base", "tokenizer_"):
            _keywords.refuse_if_unsupported(name, value)
        if name in ("lora_path", "lora_scale") and hasattr(self, "_loaded"):
            _keywords.refuse_new_adapter(name, value, self._arguments)
        super().__setattr__(name, value)

    @property
    def chat_format(self) -> str | None:
        """A format's name, a Jinja template's source, or None for the model's own template."""
        return self._chat_format

    @chat_format.setter
    def chat_format(self, chat_format: str | None) -> None:
        self._set_chat(chat_format, self._chat_handler)

    @property
    def chat_handler(self) -> VisionChatHandler | None:
        """With one, a user's message may name an image by a URL or a path."""
        return self._chat_handler

    @chat_handler.setter
    def chat_handler(self, given: VisionChatHandler | None) -> None:
        handler = read_chat_handler(given)
        if handler and hasattr(self, "_loaded"):
            check_names_one_of(handler, [self._loaded.projector, self._arguments["projector"]])
        self._set_chat(self._chat_format, handler)

    def _set_chat(self, chat_format: str | None, handler: VisionChatHandler | None) -> None:
        if hasattr(self, "_loaded"):  # a subclass may set either before it calls the constructor
            self._chatting = self._loaded.chatting(read_chat_format(chat_format, bool(handler)))
        self._chat_format, self._chat_handler = chat_format, handler

    def can_see(self) -> bool:
        """Whether the model has a projector, and so takes images."""
        return self._loaded.vocabulary.can_see()

    def n_ctx(self) -> int:
        return self._loaded.context

    def n_vocab(self) -> int:
        return self._loaded.vocabulary.size

    def n_embd(self) -> int:
        return int(_keywords.architecture_value(self._loaded.metadata, "embedding_length") or 0)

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
        self._arguments["seed"] = seed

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
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        typical_p: float | None = None,
        temp: float | None = None,
        repeat_penalty: float | None = None,
        frequency_penalty: float | None = None,
        presence_penalty: float | None = None,
        tfs_z: float | None = None,
        mirostat_mode: int | None = None,
        mirostat_eta: float | None = None,
        mirostat_tau: float | None = None,
        penalize_nl: bool = True,
        logits_processor: LogitsProcessor | Sequence[LogitsProcessor] | None = None,
        grammar: LlamaGrammar | None = None,
    ) -> int:
        """Chooses a token to follow the sequence, without appending it."""
        tokens = self._run(
            with_presets(locals().copy(), self._arguments), self._history, max_tokens=1
        )
        return tokens[0] if tokens else self.token_eos()

    def generate(
        self,
        tokens: Sequence[int],
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        typical_p: float | None = None,
        temp: float | None = None,
        repeat_penalty: float | None = None,
        reset: bool = True,
        frequency_penalty: float | None = None,
        presence_penalty: float | None = None,
        tfs_z: float | None = None,
        mirostat_mode: int | None = None,
        mirostat_tau: float | None = None,
        mirostat_eta: float | None = None,
        penalize_nl: bool = True,
        logits_processor: LogitsProcessor | Sequence[LogitsProcessor] | None = None,
        stopping_criteria: StoppingCriteria | Sequence[StoppingCriteria] | None = None,
        grammar: LlamaGrammar | None = None,
    ) -> Generator[int, Sequence[int] | None, None]:
        """Yields tokens, EOS included, until the context is full or the grammar is complete.

        Tokens that are sent to the generator follow the one that it last yielded."""
        arguments = with_presets(locals().copy(), self._arguments)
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
                        goes_on = sent is not None or arguments["grammar"] is None
                        break

    def _tokens(self, tokens: Any) -> list[int]:
        return _checks.tokens("tokens", tokens, self.n_vocab())

    def _recommended(self, temperature: float | None = None) -> _native.SamplingOptions:
        """The file's settings, over llama-cpp-python's. Those are the library's too, but for a
        chat's `temperature`."""
        usual = _native.SamplingOptions()
        if temperature is not None:
            usual.temperature = temperature
        return self._loaded.sampling.over(usual)

    def _request(
        self,
        arguments: Arguments,
        prompt: list[int],
        length: int,
        usual_temperature: float | None = None,
    ) -> _native.Request:
        sampling = self._recommended(usual_temperature)
        if (window := self.last_n_tokens_size) is not None:
            sampling.repeat_last_n = _checks.integer("last_n_tokens_size", window)
        request = make_request(arguments, sampling, self.n_vocab())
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
