"""The C++ library, whose headers in include/suri/ say what each field means.

Its errors arrive as ValueError. A closed or inherited session raises RuntimeError."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import ClassVar

version: str

# The next two classes and LoadOptions have more members, of which these are used by name.
class SamplerStep(Enum):
    penalties = auto()

# A setting's name, kind, least and greatest value, help, and sampler.
SettingRow = tuple[str, str, float, float, str, SamplerStep | None]

class SamplingOptions:
    settings: ClassVar[list[SettingRow]]
    temperature: float
    repeat_last_n: int
    repeat_penalty: float
    frequency_penalty: float
    presence_penalty: float
    mirostat: int
    logit_bias: list[tuple[int, float]]
    seed: int | None
    order: list[SamplerStep] | None

class SamplingDefaults:
    def over(self, usual: SamplingOptions, /) -> SamplingOptions: ...

class Request:
    prompt: list[int]
    max_tokens: int
    sampling: SamplingOptions
    stop: list[str]
    grammar: str
    json_schema: str
    top_logprobs: int | None
    score_prompt_from: int | None
    adapter_scales: list[float] | None
    @property
    def preserved_tokens(self) -> list[str]: ...

class FinishReason(Enum):
    end_of_text = auto()
    stop_string = auto()
    max_tokens = auto()
    context_full = auto()
    cancelled = auto()
    error = auto()

class TokenLogprob:
    token: int
    logprob: float

class GeneratedToken:
    token: int
    logprob: float
    top: list[TokenLogprob]

class Summary:
    reason: FinishReason
    detail: str
    prompt_tokens: int
    prompt_logprobs: list[float]
    prompt_top: list[list[TokenLogprob]]

class Update:
    text: str
    tokens: list[GeneratedToken]
    summary: Summary | None

class Pooling(Enum):
    none = auto()
    mean = auto()
    cls = auto()
    last = auto()

class Embedding:
    values: bytes  # float32
    width: int
    tokens: int
    truncated: bool

class Image:
    @staticmethod
    def from_bytes(data: bytes, /) -> Image: ...
    @staticmethod
    def from_file(path: bytes, /) -> Image: ...
    @staticmethod
    def from_base64(text: str, /) -> Image: ...

class ToolCall:
    def __init__(self, id: str, name: str, arguments: str, /) -> None: ...

class Message:
    def __init__(
        self,
        role: str,
        content: str,
        reasoning: str,
        tool_calls: Sequence[ToolCall],
        tool_call_id: str,
        name: str,
        /,
    ) -> None: ...
    def add_image(self, image: Image, offset: int, /) -> None: ...

class ToolChoice(Enum):
    automatic = auto()
    none = auto()
    required = auto()
    named = auto()

class ChatRequest:
    messages: list[Message]
    tools: list[str]
    tool_choice: ToolChoice
    tool_name: str
    template_variables: str
    reasoning_effort: str
    reasoning_budget: int

class DeltaKind(Enum):
    content = auto()
    reasoning = auto()
    call = auto()
    arguments = auto()

class ChatDelta:
    kind: DeltaKind
    text: str
    index: int
    id: str
    name: str

class ReplyParser:
    def push(self, text: str, /) -> list[ChatDelta]: ...
    def finish(self, is_cut_short: bool, /) -> list[ChatDelta]: ...

class LoadOptions:
    settings: ClassVar[list[SettingRow]]
    device: str
    context: int
    cache_tokens: int
    batch_tokens: int
    cache_type_k: str
    cache_type_v: str
    overrides: list[str]
    rope_scaling: str
    rope_freq_base: float
    rope_freq_scale: float
    chat_template: str
    chat_template_kwargs: str
    gpu_layers: int
    tensor_split: str
    split_mode: str
    draft_model: str
    vision: bool
    projector: str
    prompt_cache: str
    def add_adapter(self, source: str, scale: float, /) -> None: ...

class Loading:
    def status(self) -> tuple[str, int, int]: ...
    def cancel(self) -> None: ...

def parse_size(text: str, /) -> int | None: ...
def has_device(name: str) -> bool: ...
def inspect(
    source: bytes, options: LoadOptions, loading: Loading, /
) -> tuple[bytes, dict[str, str], SamplingDefaults, bytes]: ...  # the last is the projector's path

class Vocabulary:
    size: int
    bos: int | None
    eos: int | None
    chat_template: str
    @staticmethod
    def load(source: bytes, options: LoadOptions, loading: Loading, /) -> Vocabulary: ...
    def can_see(self) -> bool: ...
    def ends_reply(self, token: int, /) -> bool: ...
    def tokenize(self, text: bytes, add_special: bool, parse_special: bool, /) -> list[int]: ...
    def spell(self, tokens: Sequence[int], special: bool, /) -> bytes: ...
    def infill_prompt(self, prefix: str, suffix: str, /) -> list[int]: ...
    def chat(self, conversation: ChatRequest, base: Request, /) -> tuple[Request, ReplyParser]: ...

class Activity:
    running: int
    waiting: int
    steps: int
    computed_tokens: int

class Session:
    def __init__(self, source: bytes, options: LoadOptions, loading: Loading, /) -> None: ...
    def vocabulary(self) -> Vocabulary: ...
    def device(self) -> str: ...
    def context(self) -> int: ...
    def default_pooling(self) -> Pooling: ...
    def activity(self) -> Activity: ...
    def require_open(self) -> None: ...
    def close(self) -> None: ...

class Steering:
    def await_question(self) -> None: ...
    def take_question(self) -> tuple[bytes, bytes] | None: ...  # int32 tokens, float32 logits
    def answer(self, logits: bytes, go_on: bool, /) -> None: ...
    def end(self) -> None: ...
    def has_ended(self) -> bool: ...

class Call:
    def __init__(self, session: Session, /) -> None: ...
    def generate(self, requests: Sequence[Request], steered: bool, /) -> None: ...
    def embed(
        self,
        texts: Sequence[str],
        pooling: Pooling,
        normalize: bool,
        truncate: bool,
        prompt_name: str | None,
        adapter_scales: Sequence[float] | None,
        /,
    ) -> None: ...
    def await_updates(self, or_question: bool, /) -> list[tuple[int, Update]]: ...
    def await_embeddings(self) -> list[Embedding] | None: ...
    def steering(self) -> Steering: ...
    def cancel(self) -> None: ...
