"""Completions, tokens and callbacks."""

import inspect
import json
import threading

import numpy as np
import pytest
from python_cases import (
    BOS,
    EOS,
    NO_END,
    START,
    TEA,
    TEA_TEXT,
    VOCABULARY,
    activity,
    hold_until_queued,
    text_of,
)
from test_llama_routes import FIM, with_fim_tokens

from harness import tokens
from suri import Llama, LlamaGrammar, LogitsProcessorList, StoppingCriteriaList

pytestmark = pytest.mark.slow


@pytest.fixture
def tea(load, script_file):
    return load(script_file(*TEA))


def log_softmax(logits):
    logits = np.array(logits, np.float64)
    return logits - np.logaddexp.reduce(logits)


@pytest.mark.parametrize(
    ("method", "order"),
    [
        (
            "__call__",
            "prompt suffix max_tokens temperature top_p min_p typical_p logprobs echo stop "
            "frequency_penalty presence_penalty repeat_penalty top_k stream seed tfs_z "
            "mirostat_mode mirostat_tau mirostat_eta model stopping_criteria logits_processor "
            "grammar logit_bias",
        ),
        (
            "create_chat_completion",
            "messages functions function_call tools tool_choice temperature top_p top_k min_p "
            "typical_p stream stop seed response_format max_tokens presence_penalty "
            "frequency_penalty repeat_penalty tfs_z mirostat_mode mirostat_tau mirostat_eta model "
            "logits_processor grammar logit_bias logprobs top_logprobs",
        ),
        ("embed", "input normalize truncate return_count"),
    ],
)
def test_positional_order_is_llama_cpp_pythons(method, order):
    parameters = inspect.signature(getattr(Llama, method)).parameters.values()
    positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    assert positional == ["self", *order.split()]


def test_result(tea, script_file):
    result = tea("Q")
    assert result.pop("id").startswith("cmpl-") and isinstance(result.pop("created"), int)
    assert result == {
        "object": "text_completion",
        "model": str(script_file(*TEA)),
        "choices": [{"text": TEA_TEXT, "index": 0, "logprobs": None, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 1, "completion_tokens": 6, "total_tokens": 7},
    }
    assert tea("Q", model="mine")["model"] == "mine"


@pytest.mark.parametrize(
    ("arguments", "chunks", "reason"),
    [
        ({}, ["Tea", " is", " caf", "é", " hot", "!"], "stop"),
        ({"max_tokens": 2}, ["Tea", " is"], "length"),
        ({"max_tokens": 3}, ["Tea", " is", " caf", "\ufffd"], "length"),
        ({"stop": "fé h"}, ["Tea", " is", " ca"], "stop"),
        ({"stop": [" is not", "!"]}, ["Tea", " is", " caf", "é", " hot"], "stop"),
        ({"echo": True, "max_tokens": 1}, ["Q", "Tea"], "length"),
        ({"stopping_criteria": lambda ids, _: len(ids) == 3}, ["Tea", " is"], "stop"),
    ],
)
def test_a_stream_has_a_chunk_for_each_token(tea, arguments, chunks, reason):
    stream = list(tea("Q", stream=True, **arguments))
    choices = [chunk["choices"][0] for chunk in stream]
    assert [choice["text"] for choice in choices] == [*chunks, ""]
    assert [choice["finish_reason"] for choice in choices] == [None] * len(chunks) + [reason]
    assert len({chunk["id"] for chunk in stream}) == 1
    whole = tea("Q", **arguments)["choices"][0]
    assert (whole["text"], whole["finish_reason"]) == ("".join(chunks), reason)


def test_streams_of_any_bytes_equal_whole_replies(llm):
    for seed in range(4):
        arguments = {"max_tokens": 24, "seed": seed, "temperature": 9, "top_k": 0, "min_p": 0}
        arguments |= {"logit_bias": dict.fromkeys([*range(128, 256), START], 25), "logprobs": 0}
        whole, stream = llm("Q", **arguments), list(llm("Q", stream=True, **arguments))
        assert text_of(stream) == text_of(whole)
        scored = [chunk["choices"][0]["logprobs"]["token_logprobs"] for chunk in stream[:-1]]
        assert sum(scored, []) == whole["choices"][0]["logprobs"]["token_logprobs"]


def test_length_is_bounded_by_the_context(load, model):
    llm = load(model(), n_ctx=40)
    assert llm("Q", logit_bias=NO_END)["usage"]["completion_tokens"] == 16
    for max_tokens in (None, 0, -1, 10**30):
        result = llm(tokens(30), max_tokens=max_tokens, logit_bias=NO_END)
        assert result["usage"]["total_tokens"] == 40
        assert result["choices"][0]["finish_reason"] == "length"
    with pytest.raises(ValueError, match="exceed context window of 40"):
        llm(tokens(40))
    assert llm("")["usage"]["prompt_tokens"] == 1


def test_seeds(load, model):
    def replies(llm, **arguments):
        return [text_of(llm("Q", temperature=2, logit_bias=NO_END, **arguments)) for _ in range(2)]

    llm = load(model(), seed=7)
    first, second = replies(llm)
    assert first != second and replies(load(model(), seed=7)) == [first, second]
    llm.set_seed(7)
    assert replies(llm) == [first, second]
    for seed in (0, -2, -(2**63), 2**128):
        assert len(set(replies(llm, seed=seed))) == 1
    assert replies(load(model())) != replies(load(model()))
    assert replies(load(model(), seed=-1)) != replies(load(model(), seed=-1))


def test_logprobs_are_the_models_own(llm):
    prompt, seen = tokens(5), []

    def keep(ids, logits):
        seen.append(log_softmax(logits))
        return logits + np.where(np.arange(VOCABULARY) == 300 + len(ids), 1000, 0)

    choice = llm(prompt, max_tokens=2, logprobs=3, logits_processor=keep)["choices"][0]
    columns = choice["logprobs"]
    names = [llm.detokenize([token]).decode() for token in (305, 306)]
    assert columns["tokens"] == names and choice["text"] == "".join(names)
    assert columns["token_logprobs"] == pytest.approx([seen[0][305], seen[1][306]], abs=1e-4)
    start = len(llm.detokenize(prompt))
    assert columns["text_offset"] == [start, start + len(names[0])]
    top = columns["top_logprobs"][0]
    assert next(iter(top.values())) == pytest.approx(seen[0].max(), abs=1e-4) and names[0] in top

    echo = llm([BOS, *prompt, 305], max_tokens=1, logprobs=0, echo=True, logit_bias={306: 1000})
    echoed = echo["choices"][0]["logprobs"]
    assert "".join(echoed["tokens"]) == text_of(echo) and len(echoed["tokens"]) == 7
    assert all(map(text_of(echo).startswith, echoed["tokens"], echoed["text_offset"]))
    llm.eval([BOS, *prompt])
    assert echoed["token_logprobs"][0] is None
    own = log_softmax(llm.eval_logits[-1])
    assert echoed["token_logprobs"][5] == pytest.approx(own[305], abs=1e-4)
    ranked = llm([BOS, *prompt, 305], max_tokens=1, logprobs=3, echo=True)["choices"][0]["logprobs"]
    assert ranked["top_logprobs"][0] is None and all(ranked["top_logprobs"][1:])
    best = {
        llm.detokenize([int(token)]).decode(): own[token] for token in [*np.argsort(own)[-3:], 305]
    }
    assert ranked["top_logprobs"][5] == pytest.approx(best, abs=1e-4)


def test_a_list_of_prompts_is_one_batch(llm):
    prompts = [tokens(9), "ab", *(tokens(4, salt) for salt in range(4))]
    arguments = {"max_tokens": 8, "seed": 3, "logit_bias": NO_END}
    _hold = hold_until_queued(llm, len(prompts))
    batch = llm(prompts, **arguments)
    assert activity(llm).steps <= 1 + 8
    alone = [llm(prompt, **arguments) for prompt in prompts]
    assert [(each["index"], each["text"]) for each in batch["choices"]] == [
        *enumerate(map(text_of, alone))
    ]
    assert batch["usage"]["total_tokens"] == sum(each["usage"]["total_tokens"] for each in alone)
    streamed = [""] * len(prompts)
    for chunk in llm(prompts, stream=True, **arguments):
        streamed[chunk["choices"][0]["index"]] += chunk["choices"][0]["text"]
    assert streamed == [*map(text_of, alone)]
    assert text_of(llm(np.array(prompts[0]), **arguments)) == streamed[0]


def test_suffix(load, llm, model, tmp_path):
    coder, prompts = load(with_fim_tokens(model(), tmp_path / "fim.gguf")), []
    coder("a", "b", stopping_criteria=lambda ids, _: prompts.append(ids) or True)
    assert coder.detokenize(prompts[0], special=True).decode().endswith("{}a{}b{}".format(*FIM))
    coder.spm_infill = True
    coder("a", "b", stopping_criteria=lambda ids, _: prompts.append(ids) or True)
    usual, suffix_first = (coder.detokenize(ids, special=True).decode() for ids in prompts)
    assert suffix_first == usual.replace("{}a{}b".format(*FIM), "{1}b{0}a".format(*FIM))
    with pytest.raises(ValueError, match="fill"):
        llm("a", "b")


def test_grammars(llm, tmp_path):
    file = tmp_path / "yes.gbnf"
    file.write_bytes(b'\xef\xbb\xbfroot ::= word "!"\r\n\r\nword ::= "yes"\r\n')
    for grammar in (LlamaGrammar.from_file(file), LlamaGrammar.from_string('root ::= "yes!"')):
        assert text_of(llm("Q", grammar=grammar)) == "yes!"
    schema = {"type": "array", "items": {"const": 7}, "minItems": 1, "maxItems": 1}
    for given in (schema, json.dumps(schema)):
        result = llm("Q", grammar=LlamaGrammar.from_json_schema(given), max_tokens=200)
        assert json.loads(text_of(result)) == [7]
    with pytest.raises(ValueError, match="missing"):
        llm("Q", grammar=LlamaGrammar.from_string("root ::= missing"))


def test_callbacks_see_the_sequence_on_the_callers_thread(tea):
    calls = []

    def note(ids, scores):
        assert (ids.dtype, scores.dtype, scores.shape) == (np.intc, np.single, (VOCABULARY,))
        calls.append((tea.detokenize(ids), threading.get_ident()))
        return scores

    def end_after_two(ids, scores):
        scores[EOS] += 1000 * (len(ids) == 3)
        return scores

    result = tea(
        "Q",
        logits_processor=LogitsProcessorList([note, end_after_two]),
        stopping_criteria=StoppingCriteriaList([lambda *_: False]),
    )
    assert text_of(result) == "Tea is"
    assert calls == [(text, threading.get_ident()) for text in (b"Q", b"QTea", b"QTea is")]


@pytest.mark.parametrize("score", [np.inf, np.finfo(np.single).max])
def test_a_processor_forces_a_token_with_an_extreme_score(llm, score):
    def force(_, scores):
        scores[ord("a")] = score
        return scores

    for temperature in (0, 0.2, 2):
        assert text_of(llm("Q", None, 3, temperature, logits_processor=force)) == "aaa"


def test_tokenize_and_detokenize(llm):
    text = " café\0 <|im_start|>x".encode()
    plain, special = llm.tokenize(text), llm.tokenize(text, special=True)
    assert START in special and START not in plain and llm.tokenize(text.decode()) == plain
    assert llm.detokenize(plain) == llm.detokenize(special, special=True) == text
    assert llm.detokenize(special) == text.replace(b"<|im_start|>", b"")
    assert (llm.token_bos(), llm.token_eos(), llm.n_vocab()) == (BOS, EOS, VOCABULARY)
    assert llm.detokenize([llm.token_nl()]) == b"\n"


def test_generate(load, script_file):
    tea = load(script_file(*TEA), n_ctx=12)
    prompt = tea.tokenize(b"Q")
    reply = list(tea.generate(prompt))
    assert len(reply) == 11 and reply[6] == EOS and reply[7:] == reply[:4]
    assert tea.detokenize(reply[:6]).decode() == TEA_TEXT
    assert list(tea.generate(prompt, stopping_criteria=lambda ids, _: len(ids) > 2)) == reply[:2]
    generator = tea.generate(prompt)
    assert (next(generator), generator.send([reply[3]])) == (reply[0], reply[4])
    assert tea.input_ids.tolist() == [*prompt, reply[0], reply[3]]
    assert next(tea.generate([], reset=False)) == reply[4]


def test_eval_sample_and_states(llm):
    prompt = tokens(70)
    llm.eval(prompt[:30])
    state = llm.save_state()
    llm.eval(prompt[30:])
    best = llm.sample(temp=0)
    assert activity(llm).computed_tokens <= 72
    assert best == np.argmax(llm.eval_logits[-1]) == next(llm.generate(prompt, temp=0))
    llm.load_state(state)
    assert list(llm.eval_tokens) == prompt[:30]
    llm.reset()
    assert llm.n_tokens == 0
