"""Where a sampling setting comes from: the call, the constructor, the file, or llama-cpp-python."""

import pytest
from python_cases import NO_END, text_of

pytestmark = pytest.mark.slow

QUESTION = [{"role": "user", "content": "Tea?"}]
USUAL = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "repeat_penalty": 1.0}


@pytest.fixture
def recommending(load, model):
    """recommending(keys, **keywords) -> a model with those `general.sampling.*` keys."""

    def make(keys, **keywords):
        overrides = {f"general.sampling.{key}": value for key, value in keys.items()}
        return load(model(), kv_overrides=overrides, **keywords)

    return make


def completion(llm, **arguments):
    return text_of(llm("Q", max_tokens=24, seed=1, logit_bias=NO_END, **arguments))


def chat(llm, **arguments):
    arguments |= {"max_tokens": 24, "seed": 1, "logit_bias": NO_END}
    return llm.create_chat_completion(QUESTION, **arguments)["choices"][0]["message"]["content"]


def generated(llm, temperature=None, **arguments):
    llm.set_seed(1)
    tokens = llm.generate([300], temp=temperature, **arguments)
    return [next(tokens) for _ in range(24)]


@pytest.mark.parametrize(("run", "usual"), [(completion, 0.8), (chat, 0.2), (generated, 0.8)])
def test_the_call_then_the_constructor_then_the_file(llm, recommending, run, usual):
    keys = {"temp": 5.0, "top_k": 9}
    assert run(llm) == run(llm, **USUAL | {"temperature": usual})
    assert run(recommending(keys)) == run(llm, temperature=5, top_k=9) != run(llm)
    assert run(recommending({"top_k": 2})) == run(llm, temperature=usual, top_k=2)
    preset = recommending(keys, temperature=3)
    assert run(preset) == run(llm, temperature=3, top_k=9)
    assert run(preset, temperature=usual, top_k=40) == run(llm)


def test_the_window_of_the_penalties(recommending):
    assert recommending({}).last_n_tokens_size == 64
    assert recommending({"penalty_last_n": 5}).last_n_tokens_size == 5
    assert recommending({"penalty_last_n": 5}, last_n_tokens_size=64).last_n_tokens_size == 64


@pytest.mark.parametrize("keys", [{"mirostat": 2}, {"sequence": "temperature"}])
def test_a_files_samplers_never_skip_a_keyword(llm, recommending, keys):
    own = recommending(keys)
    assert completion(own, temperature=5) != completion(llm, temperature=5)
    assert completion(own, temperature=5, top_k=1) == completion(llm, temperature=0)


def test_a_negative_temperature_is_the_models_own_distribution(llm, recommending):
    expected = completion(llm, temperature=1, top_k=0, top_p=1, min_p=0)
    for each in (llm, recommending({"xtc_probability": 1.0, "xtc_threshold": 0.001, "top_k": 2})):
        assert completion(each, temperature=-1) == expected


def test_the_constructor_takes_a_length_and_stop_strings(load, script_file):
    llm = load(script_file(b"a", b"b", b"c", b"d"), max_tokens=1, stop="d")
    assert [text_of(llm("Q", **given)) for given in ({}, {"max_tokens": None})] == ["a", "abc"]
    assert llm.create_chat_completion(QUESTION)["choices"][0]["message"]["content"] == "a"


def test_sparing_newlines_is_refused_where_it_would_matter(llm):
    llm.eval([300])
    llm.sample(penalize_nl=False)
    with pytest.raises(ValueError, match="penalize_nl"):
        llm.sample(penalize_nl=False, repeat_penalty=1.1)
