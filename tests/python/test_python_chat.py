"""Chat completions, and LangChain."""

import json
import os
import shutil
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from protocol_cases import AGENT_TURN, BREW, CALLS, HALF_A_CALL, HISTORY, QUESTION, TEMPLATE, TOOLS
from python_cases import BOS, EOS, TEA, TEA_TEXT, logits_of

import suri
from harness import sentence

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/chat.py"
# A system message S, then the turns A, B and C.
FORMATS = {
    "{{ messages[-1].content }}": "C",
    "gemma": "<start_of_turn>user\nS\n\nA<end_of_turn>\n<start_of_turn>model\nB<end_of_turn>\n"
    "<start_of_turn>user\nC<end_of_turn>\n<start_of_turn>model\n",
    "llama-3": "<|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|>"
    "<|start_header_id|>user<|end_header_id|>\n\nA<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\nB<|eot_id|>"
    "<|start_header_id|>user<|end_header_id|>\n\nC<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\n",
    "mistral-instruct": "[INST] S\n\nA [/INST]B</s>[INST] C [/INST]",
    "qwen": "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nA<|im_end|>\n<|im_start|>assistant"
    "\nB<|im_end|>\n<|im_start|>user\nC<|im_end|>\n<|im_start|>assistant\n",
    "zephyr": "<|system|>\nS</s>\n<|user|>\nA</s>\n<|assistant|>\nB</s>\n<|user|>\nC</s>\n"
    "<|assistant|>\n",
}


def message_of(result):
    return result["choices"][0]["message"]


def prompt_of(llm, messages, **arguments):
    prompts = []
    arguments["logits_processor"] = lambda ids, scores: prompts.append(ids) or scores
    llm.create_chat_completion(messages, max_tokens=1, **arguments)
    return llm.detokenize(prompts[0], special=True).decode()


def test_result_and_stream(load, script_file):
    llm = load(script_file(*TEA))
    result = llm.create_chat_completion(QUESTION)
    assert result["id"].startswith("chatcmpl-") and result["object"] == "chat.completion"
    message = {"role": "assistant", "content": TEA_TEXT}
    assert result["choices"] == [
        {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
    ]
    assert result["usage"]["completion_tokens"] == 6

    stream = llm.create_chat_completion(QUESTION, stream=True, max_tokens=2)
    choices = [chunk["choices"][0] for chunk in stream]
    deltas = [{"role": "assistant"}, {"content": "Tea"}, {"content": " is"}, {}]
    assert [choice["delta"] for choice in choices] == deltas
    assert [choice["finish_reason"] for choice in choices] == [None, None, None, "length"]


def test_logprobs_as_openai_objects(load, script_file):
    llm = load(script_file(*TEA))
    arguments = {"messages": QUESTION, "logprobs": True, "top_logprobs": 2}
    entries = llm.create_chat_completion_openai_v1(**arguments).choices[0].logprobs.content
    assert [bytes(entry.bytes) for entry in entries] == list(TEA)
    assert [len(entry.top_logprobs) for entry in entries] == [2] * 6
    chunks = list(llm.create_chat_completion_openai_v1(**arguments, stream=True))[1:-1]
    assert [entry for chunk in chunks for entry in chunk.choices[0].logprobs.content] == entries


def test_tool_calls_and_reasoning(load, script_file):
    llm = load(script_file(*AGENT_TURN), chat_format=TEMPLATE, n_ctx=2048)
    result = llm.create_chat_completion(QUESTION, tools=TOOLS)
    message = message_of(result)
    assert (message["reasoning_content"], message["content"]) == ("Hm, café.", "On it.")
    calls = [call["function"] for call in message["tool_calls"]]
    assert [(call["name"], json.loads(call["arguments"])) for call in calls] == CALLS
    assert result["choices"][0]["finish_reason"] == "tool_calls"

    joined = [{"name": "", "arguments": ""} for _ in calls]
    for chunk in llm.create_chat_completion_openai_v1(QUESTION, tools=TOOLS, stream=True):
        for call in chunk.choices[0].delta.tool_calls or []:
            joined[call.index]["name"] += call.function.name or ""
            joined[call.index]["arguments"] += call.function.arguments
    assert joined == calls and chunk.choices[0].finish_reason == "tool_calls"

    cut = llm.create_chat_completion(QUESTION, tools=TOOLS, max_tokens=HALF_A_CALL)
    assert cut["choices"][0]["finish_reason"] == "length"
    as_object = llm.create_chat_completion_openai_v1(QUESTION, tools=TOOLS).choices[0].message
    assert prompt_of(llm, [*QUESTION, as_object]) == prompt_of(llm, [*QUESTION, message])


@pytest.mark.parametrize(
    "arguments",
    [
        {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "pour"}}},
        {"functions": [tool["function"] for tool in TOOLS], "function_call": {"name": "pour"}},
    ],
)
def test_a_named_tool_is_called(load, model, arguments):
    message = message_of(load(model(), n_ctx=2048).create_chat_completion(QUESTION, **arguments))
    (call,) = message["tool_calls"]
    assert message["content"] is None and message["function_call"] == call["function"]
    assert call["function"]["name"] == "pour"
    jsonschema.validate(json.loads(call["function"]["arguments"]), BREW)


@pytest.mark.parametrize(
    "arguments",
    [
        {"response_format": {"type": "json_object", "schema": BREW}},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": BREW}}},
        {"grammar": suri.LlamaGrammar.from_json_schema(BREW)},
    ],
)
def test_structured_replies(llm, arguments):
    content = message_of(llm.create_chat_completion(QUESTION, **arguments))["content"]
    jsonschema.validate(json.loads(content), BREW)


def test_json_mode_opens_an_object(llm):
    result = llm.create_chat_completion(
        QUESTION, response_format={"type": "json_object"}, max_tokens=30
    )
    assert message_of(result)["content"].lstrip().startswith("{")


def test_the_prompt_is_the_servers(load, serve, model, tmp_path):
    (tmp_path / "template").write_text(TEMPLATE)
    server = serve(model(), "--chat-template-file", tmp_path / "template")
    expected = server.ask("/apply-template", messages=HISTORY, tools=TOOLS)["prompt"]
    llm = load(model(), chat_format=TEMPLATE, n_ctx=2048)
    assert prompt_of(llm, HISTORY, tools=TOOLS) == expected


def test_the_control_of_thinking(load, model):
    def message(llm, **keywords):
        messages = [{"role": "user", "content": "Tea?"}]
        reply = llm.create_chat_completion(messages, max_tokens=30, temperature=0, **keywords)
        return reply["choices"][0]["message"]

    opening = TEMPLATE + "{{ '<think>' if enable_thinking and deep }}"
    llm = load(model(), chat_format=opening, chat_template_kwargs={"deep": 1}, reasoning_budget=3)
    short, long = message(llm), message(llm, reasoning_budget=8)
    assert short["content"] and len(short["reasoning_content"]) < len(long["reasoning_content"])
    assert "reasoning_content" not in message(llm, reasoning_effort="none")
    with pytest.raises(ValueError, match="reasoning"):
        load(model(), reasoning="often")


def test_chat_formats(load, model):
    own = {"tokenizer.chat_template": "{{ messages[0].content }}{{ mark }}"}
    parts = [{"role": "user", "content": [{"type": "text", "text": text} for text in "ab"]}]
    llm = load(model(), kv_overrides=own)
    assert prompt_of(llm, parts, chat_template_kwargs={"mark": "!"}) == "a\nb!"
    with_bos = own | {"tokenizer.ggml.add_bos_token": True}
    chatml = load(model(), kv_overrides=with_bos, chat_format="chatml")
    expected = "<|endoftext|><|im_start|>user\nTea?<|im_end|>\n<|im_start|>assistant\n"
    assert prompt_of(chatml, QUESTION) == expected
    assert chatml.metadata["tokenizer.chat_template"] == own["tokenizer.chat_template"]


def test_chat_format_can_be_set_later(load, model, tmp_path):
    path = shutil.copy(model(), tmp_path)
    llm = load(path)
    own = prompt_of(llm, QUESTION)
    turns = {"S": "system", "A": "user", "B": "assistant", "C": "user"}
    messages = [{"role": role, "content": text} for text, role in turns.items()]
    for name, expected in FORMATS.items():
        llm.chat_format = name
        assert (llm.chat_format, prompt_of(llm, messages)) == (name, expected)
    llm.chat_format = None
    assert prompt_of(llm, QUESTION) == own
    os.replace(shutil.copy(model("nomic-embed"), tmp_path), path)
    with pytest.raises(ValueError, match="has changed"):
        llm.chat_format = "chatml"


def test_a_formats_end_of_turn_ends_the_reply(load, script_file):
    llm = load(script_file(b"Tea", b"<end_of", b"_turn>", b"!"), chat_format="gemma")
    assert message_of(llm.create_chat_completion(QUESTION))["content"] == "Tea"


def test_neither_of_two_overlapping_keywords_is_dropped(llm):
    first, second = TOOLS
    both = prompt_of(llm, QUESTION, tools=[first], functions=[second])
    assert both == prompt_of(llm, QUESTION, tools=TOOLS)
    with pytest.raises(ValueError, match="tool_choice and function_call"):
        prompt_of(llm, QUESTION, tools=TOOLS, tool_choice="required", function_call="none")
    grammar = suri.LlamaGrammar.from_string('root ::= "a"')
    with pytest.raises(ValueError, match="grammar and response_format"):
        prompt_of(llm, QUESTION, grammar=grammar, response_format={"type": "json_object"})


@pytest.mark.filterwarnings("error")
def test_the_llama_2_format(load, model):
    llm = load(model(), chat_format="llama-2")
    bos, eos = (llm.detokenize([token], special=True).decode() for token in (BOS, EOS))
    turns = {"S": "system", "A\n": "user", "B": "assistant", "C": "user"}
    messages = [{"role": role, "content": text} for text, role in turns.items()]
    last = f"{bos}[INST] C [/INST]"
    assert (
        prompt_of(llm, messages) == f"{bos}[INST] <<SYS>>\nS\n<</SYS>>\n\nA [/INST] B {eos}{last}"
    )
    assert prompt_of(llm, messages[-1:]) == last


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::RuntimeWarning")
def test_langchain(monkeypatch, llm, model, script_file):
    monkeypatch.setitem(sys.modules, "llama_cpp", suri)
    # Otherwise LangChain spends seconds on importing it, for a tokenizer that is not used.
    monkeypatch.setitem(sys.modules, "transformers", None)
    from langchain_community.chat_models import ChatLlamaCpp
    from langchain_community.embeddings import LlamaCppEmbeddings
    from langchain_community.llms import LlamaCpp

    usual = {"verbose": False, "n_threads": 1, "n_gpu_layers": 0}
    for wrapper in (LlamaCpp, ChatLlamaCpp):
        wrapped = wrapper(**usual, model_path=str(model())).client
        assert (wrapped.n_ctx(), logits_of(wrapped)) == (llm.n_ctx(), logits_of(llm))

    tea = usual | {"model_path": str(script_file(*TEA))}
    llm = LlamaCpp(**tea)
    assert llm.invoke("Q") == TEA_TEXT and llm.get_num_tokens("Q") == 1
    assert list(llm.stream("Q", stop=["caf"])) == ["Tea", " is", " ", ""]
    assert LlamaCpp(**tea, streaming=False).batch(["Q", "R"]) == [TEA_TEXT] * 2
    assert LlamaCpp(**tea, grammar='root ::= "Coffee"').invoke("Q") == "Coffee"

    chat = ChatLlamaCpp(**tea, n_ctx=2048)
    assert "".join(chunk.content for chunk in chat.stream("Q")) == TEA_TEXT
    (call,) = chat.bind_tools(TOOLS, tool_choice="pour").invoke("Q").tool_calls
    jsonschema.validate(call["args"], BREW)

    embedder = LlamaCppEmbeddings(**usual, model_path=str(model("nomic-embed")))
    texts = [sentence(5), sentence(600)]
    assert np.array_equal(embedder.embed_documents(texts)[1], embedder.embed_query(texts[1]))


def test_the_example(python, script_file):
    assert python(EXAMPLE, script_file(*TEA), "Tea?") == TEA_TEXT + "\n"


def test_a_real_model(load, hub_snapshot, monkeypatch, tmp_path):
    monkeypatch.setenv("SURI_CACHE", str(tmp_path))
    llm = load(hub_snapshot("HuggingFaceTB/SmolLM2-135M-Instruct"))
    question = [{"role": "user", "content": "What is the capital of France?"}]
    result = llm.create_chat_completion(question, temperature=0, max_tokens=12)
    assert "Paris" in message_of(result)["content"]
