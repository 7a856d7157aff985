from collections.abc import Generator, Mapping, Sequence
from typing import Any, Literal, Unpack, overload

import numpy as np

from . import _checks, _waiting
from ._base import LlamaBase
from ._callbacks import make_steer
from ._chat import ChatCompletion
from ._completion import Completion, read_prompts
from ._conversation import read_conversation
from ._grammar import LlamaGrammar
from ._native import Pooling, ToolChoice
from ._settings import reply_length
from ._types import (
    ChatArguments,
    ChatCompletionRequestMessage,
    ChatCompletionTool,
    CompletionArguments,
    CreateChatCompletionResponse,
    CreateChatCompletionStreamResponse,
    CreateCompletionResponse,
    CreateCompletionStreamResponse,
    CreateEmbeddingResponse,
    LogitsProcessor,
    Prompt,
    StoppingCriteria,
)

_CompletionStream = Generator[CreateCompletionStreamResponse, None, None]
_ChatStream = Generator[CreateChatCompletionStreamResponse, None, None]


class Llama(LlamaBase):
    """A model with the interface of `llama_cpp.Llama`. Calls from several threads are batched."""

    @overload
    def create_completion(
        self,
        prompt: Prompt | Sequence[Prompt],
        suffix: str | None = None,
        max_tokens: int | None = 16,
        *,
        stream: Literal[False] = False,
        **options: Unpack[CompletionArguments],
    ) -> CreateCompletionResponse: ...
    @overload
    def create_completion(
        self,
        prompt: Prompt | Sequence[Prompt],
        suffix: str | None = None,
        max_tokens: int | None = 16,
        *,
        stream: Literal[True],
        **options: Unpack[CompletionArguments],
    ) -> _CompletionStream: ...
    @overload
    def create_completion(
        self,
        prompt: Prompt | Sequence[Prompt],
        suffix: str | None = None,
        max_tokens: int | None = 16,
        *,
        stream: bool,
        **options: Unpack[CompletionArguments],
    ) -> CreateCompletionResponse | _CompletionStream: ...
    def create_completion(
        self,
        prompt: Prompt | Sequence[Prompt],
        suffix: str | None = None,
        max_tokens: int | None = 16,
        temperature: float = 0.8,
        top_p: float = 0.95,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        logprobs: int | None = None,
        echo: bool = False,
        stop: str | Sequence[str] | None = None,
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        repeat_penalty: float = 1.0,
        top_k: int = 40,
        stream: bool = False,
        seed: int | None = None,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_tau: float = 5.0,
        mirostat_eta: float = 0.1,
        model: str | None = None,
        stopping_criteria: StoppingCriteria | Sequence[StoppingCriteria] | None = None,
        logits_processor: LogitsProcessor | Sequence[LogitsProcessor] | None = None,
        grammar: LlamaGrammar | None = None,
        logit_bias: Mapping[int, float] | Mapping[str, float] | None = None,
    ) -> CreateCompletionResponse | _CompletionStream:
        """Continues a text or a list of ids, or with a `suffix` fills in the middle.

        A list of prompts runs as one batch, and gives a choice for each. `max_tokens` of None or 0
        runs to the end of the context. Dropping or closing a stream cancels it."""
        arguments = locals().copy()
        session, vocabulary = self._loaded.require_session(), self._loaded.vocabulary
        top = None if logprobs is None else _checks.integer("logprobs", logprobs, 0)
        if echo and (suffix or (stream and top is not None)):
            raise ValueError("echo cannot be used with a suffix, or with logprobs in a stream")
        prompts = read_prompts(vocabulary, prompt, suffix)
        requests = []
        for each in prompts:
            length = reply_length(max_tokens, len(each.tokens), self.n_ctx())
            request = self._request(arguments, each.tokens, length)
            request.top_logprobs = top
            request.score_prompt_from = 1 if echo and top is not None else None
            requests.append(request)
        steer = make_steer(logits_processor, stopping_criteria)
        completion = Completion(
            session, vocabulary, prompts, requests, steer, self._name(model), bool(echo)
        )
        return _waiting.started(completion.stream()) if stream else completion.whole()

    __call__ = create_completion

    @overload
    def create_chat_completion(
        self,
        messages: Sequence[ChatCompletionRequestMessage],
        *,
        stream: Literal[False] = False,
        **options: Unpack[ChatArguments],
    ) -> CreateChatCompletionResponse: ...
    @overload
    def create_chat_completion(
        self,
        messages: Sequence[ChatCompletionRequestMessage],
        *,
        stream: Literal[True],
        **options: Unpack[ChatArguments],
    ) -> _ChatStream: ...
    @overload
    def create_chat_completion(
        self,
        messages: Sequence[ChatCompletionRequestMessage],
        *,
        stream: bool,
        **options: Unpack[ChatArguments],
    ) -> CreateChatCompletionResponse | _ChatStream: ...
    def create_chat_completion(
        self,
        messages: Sequence[ChatCompletionRequestMessage],
        functions: Sequence[Mapping[str, Any]] | None = None,
        function_call: str | Mapping[str, Any] | None = None,
        tools: Sequence[ChatCompletionTool] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        temperature: float = 0.2,
        top_p: float = 0.95,
        top_k: int = 40,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        stream: bool = False,
        stop: str | Sequence[str] | None = None,
        seed: int | None = None,
        response_format: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        repeat_penalty: float = 1.0,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_tau: float = 5.0,
        mirostat_eta: float = 0.1,
        model: str | None = None,
        logits_processor: LogitsProcessor | Sequence[LogitsProcessor] | None = None,
        grammar: LlamaGrammar | None = None,
        logit_bias: Mapping[int, float] | Mapping[str, float] | None = None,
        logprobs: bool | None = None,
        top_logprobs: int | None = None,
        *,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> CreateChatCompletionResponse | _ChatStream:
        """The assistant's next message, in OpenAI's form.

        `chat_template_kwargs` are variables for the template, such as `enable_thinking`."""
        arguments = locals().copy()
        session = self._loaded.require_session()
        base = self._request(arguments, [], 0)
        conversation = read_conversation(arguments, base)
        request, parser = self._loaded.chat(conversation, base)
        request.max_tokens = reply_length(max_tokens, len(request.prompt), self.n_ctx())
        if logprobs:
            request.top_logprobs = _checks.integer("top_logprobs", top_logprobs or 0, 0)
        chat = ChatCompletion(
            session,
            self._loaded.vocabulary,
            request,
            parser,
            make_steer(logits_processor, None),
            self._name(model),
            functions is not None or conversation.tool_choice is ToolChoice.named,
        )
        return _waiting.started(chat.stream()) if stream else chat.whole()

    def create_chat_completion_openai_v1(self, *args: Any, **kwargs: Any) -> Any:
        """As `create_chat_completion`, but gives the objects of the openai package."""
        from openai.types import chat

        result = self.create_chat_completion(*args, **kwargs)
        if isinstance(result, dict):
            return chat.ChatCompletion(**result)
        return (chat.ChatCompletionChunk(**chunk) for chunk in result)

    def embed(
        self,
        input: str | Sequence[str],
        normalize: bool = False,
        truncate: bool = True,
        return_count: bool = False,
    ) -> Any:
        """A text's vector, or a list of them for a list of texts; with `return_count`, a pair of
        that and the number of tokens. Without pooling, a text has a vector for each token."""
        session, pooling = self._loaded.require_session(), self._loaded.pooling
        is_one = isinstance(input, str) or input is None
        named = [("input", input)] if is_one else _checks.items("input", input)
        texts = [_checks.text(*item) for item in named]
        embeddings = _waiting.embed(session, texts, pooling, bool(normalize), bool(truncate))
        vectors = []
        for embedding in embeddings:
            rows = np.frombuffer(embedding.values, np.single).reshape(-1, embedding.width).tolist()
            vectors.append(rows if pooling is Pooling.none else rows[0])
        result = vectors[0] if is_one else vectors
        return (result, sum(each.tokens for each in embeddings)) if return_count else result

    def create_embedding(
        self, input: str | Sequence[str], model: str | None = None
    ) -> CreateEmbeddingResponse:
        """As `embed`, in OpenAI's form."""
        texts = [input] if isinstance(input, str) else input
        vectors, count = self.embed(texts, return_count=True)
        return {
            "object": "list",
            "data": [
                {"object": "embedding", "embedding": vector, "index": index}
                for index, vector in enumerate(vectors)
            ],
            "model": self._name(model),
            "usage": {"prompt_tokens": count, "total_tokens": count},
        }

    def _name(self, model: str | None) -> str:
        return self.model_path if model is None else model
