"""The constructor's arguments, and the model that they load."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from . import _checks, _keywords, _native
from ._chat_formats import ChatFormat
from ._keywords import architecture_value
from ._settings import Arguments
from ._tables import LOADING
from ._waiting import in_background

GGML_TYPE_F16 = 1
GGML_TYPE_Q4_0 = 2
GGML_TYPE_Q8_0 = 8
GGML_TYPE_BF16 = 30
LLAMA_POOLING_TYPE_UNSPECIFIED = -1
LLAMA_POOLING_TYPE_NONE = 0
LLAMA_POOLING_TYPE_MEAN = 1
LLAMA_POOLING_TYPE_CLS = 2
LLAMA_POOLING_TYPE_LAST = 3
LLAMA_ROPE_SCALING_TYPE_UNSPECIFIED = -1
LLAMA_ROPE_SCALING_TYPE_NONE = 0
LLAMA_ROPE_SCALING_TYPE_LINEAR = 1
LLAMA_ROPE_SCALING_TYPE_YARN = 2
LLAMA_SPLIT_MODE_NONE = 0
LLAMA_SPLIT_MODE_LAYER = 1

POOLINGS = {
    LLAMA_POOLING_TYPE_NONE: _native.Pooling.none,
    LLAMA_POOLING_TYPE_MEAN: _native.Pooling.mean,
    LLAMA_POOLING_TYPE_CLS: _native.Pooling.cls,
    LLAMA_POOLING_TYPE_LAST: _native.Pooling.last,
}
_CACHE_TYPES = {
    GGML_TYPE_F16: "f16",
    GGML_TYPE_BF16: "bf16",
    GGML_TYPE_Q8_0: "q8_0",
    GGML_TYPE_Q4_0: "q4_0",
}
_ROPE_SCALINGS = {
    LLAMA_ROPE_SCALING_TYPE_NONE: "none",
    LLAMA_ROPE_SCALING_TYPE_LINEAR: "linear",
    LLAMA_ROPE_SCALING_TYPE_YARN: "yarn",
}
_MOST_GPUS = 128
_SPLIT_MODES = {LLAMA_SPLIT_MODE_NONE: "none", LLAMA_SPLIT_MODE_LAYER: "layer"}

_TEMPLATE_KEY = "tokenizer.chat_template"

# With a short context, a cache of one context would leave no room for a batch.
_LEAST_CACHE_TOKENS = 4096
# Smaller values of n_batch, such as LangChain's 8, would only make prompts slower.
_USUAL_BATCH = 512
_CHAT_SETTINGS = [name for name in LOADING if name.startswith(("reasoning", "chat_", "image_"))]
# The keywords whose values are not the library's.
_TRANSLATED = {
    "device",
    "tensor_split",
    "split_mode",
    "type_k",
    "type_v",
    "rope_scaling_type",
    "draft_model",
    "chat_template_kwargs",
    "prompt_cache",
}


def _choice(name: str, value: Any, choices: dict[int, Any]) -> Any:
    """None if the value is unspecified."""
    if value is None or (number := _checks.integer(name, value)) == -1:
        return None
    if number not in choices:
        known = ", ".join(f"{key} ({getattr(word, 'name', word)})" for key, word in choices.items())
        raise ValueError(f"{name}={number} is not supported; use one of {known}")
    return choices[number]


def _override(key: Any, value: Any) -> str:
    name = f"kv_overrides[{_checks.text('a key of kv_overrides', key)!r}]"
    if isinstance(value, bool):
        return f"{key}=bool:{str(value).lower()}"
    if isinstance(value, str):
        return f"{key}=str:{_checks.text(name, value)}"
    if isinstance(value, float):
        return f"{key}=float:{value}"
    return f"{key}=int:{_checks.integer(name, value, -(2**63), 2**63 - 1)}"


def _device(arguments: Arguments, gpu_layers: int) -> str:
    device = _checks.optional_text("device", arguments["device"])
    # llama-cpp-python ignores this keyword, so programs pass PyTorch's names in it.
    if device and ("," in device or not device.lower().startswith(("cuda", "gpu", "mps"))):
        return device
    if gpu_layers == 0:
        return "cpu"
    name = (device or "").lower()
    return name if name.startswith("cuda:") and _native.has_device(name) else "auto"


def _adapters(arguments: Arguments) -> Iterator[tuple[str, float]]:
    """Each one's source and scale, with `lora_path` first."""
    if arguments.get("adapter_scales") is not None:
        raise ValueError("adapter_scales is for a call; give pairs of path and scale in adapters")
    if arguments["lora_path"] not in (None, ""):
        scale = 1 if arguments["lora_scale"] is None else arguments["lora_scale"]
        yield _checks.path("lora_path", arguments["lora_path"]), _checks.number("lora_scale", scale)
    for name, item in _checks.items("adapters", arguments["adapters"]):
        source, scale = item if isinstance(item, tuple | list) and len(item) == 2 else (item, 1)
        yield _checks.path(name, source), _checks.number(f"the scale in {name}", scale)


def _load_options(arguments: Arguments) -> _native.LoadOptions:
    options = _native.LoadOptions()
    for keyword, setting in LOADING.items():
        if keyword not in _TRANSLATED and arguments.get(keyword) is not None:
            setattr(options, setting.name, setting.read(keyword, arguments[keyword]))
    if (variables := arguments["chat_template_kwargs"]) is not None:
        name = "chat_template_kwargs"
        options.chat_template_kwargs = _checks.json_text(name, _checks.mapping(name, variables))
    options.device = _device(arguments, options.gpu_layers)
    shares = list(islice(_checks.items("tensor_split", arguments["tensor_split"]), _MOST_GPUS + 1))
    if len(shares) > _MOST_GPUS:
        raise ValueError(f"tensor_split has more than {_MOST_GPUS} shares")
    options.tensor_split = ",".join(str(_checks.number(name, share)) for name, share in shares)
    options.split_mode = _choice("split_mode", arguments["split_mode"], _SPLIT_MODES) or "layer"
    _keywords.keep_own_context(arguments, options)
    if arguments["cache_tokens"] is None and 0 < options.context < _LEAST_CACHE_TOKENS:
        options.cache_tokens = _LEAST_CACHE_TOKENS
    if options.batch_tokens <= _USUAL_BATCH:
        options.batch_tokens = 0
    options.cache_type_k = _choice("type_k", arguments["type_k"], _CACHE_TYPES) or "f16"
    options.cache_type_v = _choice("type_v", arguments["type_v"], _CACHE_TYPES) or "f16"
    if arguments["kv_overrides"] is not None:
        overrides = _checks.mapping("kv_overrides", arguments["kv_overrides"])
        options.overrides = [_override(key, value) for key, value in overrides.items()]
    scaling = _choice("rope_scaling_type", arguments["rope_scaling_type"], _ROPE_SCALINGS)
    options.rope_scaling = scaling or ""
    # Any other draft model changes only the speed, and prompt lookup is the library's default.
    if isinstance(draft := arguments["draft_model"], str | os.PathLike):
        options.draft_model = _checks.text("draft_model", os.fspath(draft))
    if arguments["prompt_cache"] is not None:
        options.prompt_cache = _checks.path("prompt_cache", arguments["prompt_cache"])
    for source, scale in _adapters(arguments):
        options.add_adapter(source, scale)
    if arguments["vocab_only"]:
        options.vision, options.projector = False, ""
    return options


def _version_of(path: bytes) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class Chatting:
    """A model's tokens, with the template that `chat_format` asks for."""

    vocabulary: _native.Vocabulary
    stop: str | None = None

    def prepare(
        self, conversation: _native.ChatRequest, base: _native.Request
    ) -> tuple[_native.Request, _native.ReplyParser]:
        request, parser = self.vocabulary.chat(conversation, base)
        if self.stop:
            request.stop += [self.stop]
        return request, parser


@dataclass(frozen=True)
class Loaded:
    path: str
    # Its absolute path, or empty if the model cannot see.
    projector: str
    metadata: dict[str, str]
    vocabulary: _native.Vocabulary
    # None under `vocab_only`.
    session: _native.Session | None
    context: int
    pooling: _native.Pooling
    sampling: _native.SamplingDefaults
    # A new `chat_format` reads the vocabulary again, which must come from the same file.
    absolute_path: bytes
    version: tuple[int, ...]
    overrides: list[str]
    chat_settings: dict[str, str | int]

    def require_session(self) -> _native.Session:
        if self.session is None:
            raise RuntimeError("the model was loaded with vocab_only=True, and so cannot run")
        self.session.require_open()
        return self.session

    def chatting(self, chat_format: ChatFormat | None) -> Chatting:
        if chat_format is None:
            return Chatting(self.vocabulary)
        path = self.absolute_path
        if not os.path.exists(path) or _version_of(path) != self.version:
            raise ValueError(f"chat_format cannot be set: {self.path} has changed since it loaded")
        options = _native.LoadOptions()
        options.overrides, options.chat_template = self.overrides, chat_format.template
        options.vision = bool(self.projector)
        for name, value in self.chat_settings.items():
            setattr(options, name, value)
        return Chatting(_native.Vocabulary.load(path, options, _native.Loading()), chat_format.stop)


class _ProgressLine:
    """Shown on standard error only if loading takes a while."""

    def __init__(self, loading: _native.Loading) -> None:
        self._loading = loading
        self._line = ""

    def update(self) -> None:
        task, done, total = self._loading.status()
        self._show(f"suri: {task}: {100 * done // total}%" if done < total else "")

    def clear(self) -> None:
        self._show("")

    def _show(self, line: str) -> None:
        if line != self._line:
            print(line.ljust(len(self._line)), end="\r", file=sys.stderr, flush=True)
        self._line = line


def load(arguments: Arguments) -> Loaded:
    source = os.fsencode(arguments["model_path"])
    options = _load_options(arguments)
    pooling = _choice("pooling_type", arguments["pooling_type"], POOLINGS)
    loading = _native.Loading()
    progress = _ProgressLine(loading)
    show_progress = progress.update if arguments["verbose"] else lambda: None

    def open_model(
        path: bytes, metadata: dict[str, str], sampling: _native.SamplingDefaults, projector: str
    ) -> Loaded:
        version = _version_of(path)
        session = None if arguments["vocab_only"] else _native.Session(path, options, loading)
        if session:
            vocabulary, context = session.vocabulary(), session.context()
        else:
            vocabulary = _native.Vocabulary.load(path, options, loading)
            context = options.context or int(architecture_value(metadata, "context_length") or 0)
        if _TEMPLATE_KEY in metadata:
            metadata[_TEMPLATE_KEY] = vocabulary.chat_template  # whole, where others are abridged
        # As in llama.cpp, a model that names no pooling has none.
        own_pooling = _native.Pooling.none
        if session and architecture_value(metadata, "pooling_type") not in (None, "0"):
            own_pooling = session.default_pooling()
        chat_settings = {name: getattr(options, name) for name in _CHAT_SETTINGS}
        projector = os.path.abspath(projector) if vocabulary.can_see() else ""
        if options.projector:
            chat_settings["projector"] = projector
        return Loaded(
            path=os.fsdecode(path),
            projector=projector,
            metadata=metadata,
            vocabulary=vocabulary,
            session=session,
            context=context,
            pooling=own_pooling if pooling is None else pooling,
            sampling=sampling,
            absolute_path=os.path.abspath(path),
            version=version,
            overrides=options.overrides,
            chat_settings=chat_settings,
        )

    try:
        path, metadata, sampling, projector = in_background(
            lambda: _native.inspect(source, options, loading), show_progress
        )
        options.vision = bool(projector)  # or one that was left out would warn again
        _keywords.keep_own_rotation(arguments, metadata, options)
        _keywords.apply_yarn(arguments, metadata, options)
        loaded = in_background(
            lambda: open_model(path, metadata, sampling, os.fsdecode(projector)), show_progress
        )
    finally:
        loading.cancel()
        progress.clear()

    if arguments["verbose"] and loaded.session:
        device = loaded.session.device()
        print(f"suri: {loaded.path} on {device}, n_ctx={loaded.context}", file=sys.stderr)
    return loaded
