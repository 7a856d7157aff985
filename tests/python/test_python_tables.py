"""Every row of the library's tables of settings reaches Python's users, and the manual."""

import inspect
from pathlib import Path

import pytest
from python_cases import NO_END, text_of

from suri import Llama, _tables, _types

pytestmark = pytest.mark.slow


def test_type_checkers_and_help_see_every_keyword():
    assert _tables.LOADING.keys() <= inspect.signature(Llama).parameters.keys()
    for method in (Llama.create_completion, Llama.create_chat_completion):
        more = _tables.SAMPLING.keys() - inspect.signature(method).parameters.keys()
        assert more == _types.MoreSampling.__annotations__.keys()
        assert all(f"{keyword}: " in method.__doc__ for keyword in more)


def test_the_manual_lists_every_setting():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    for keyword, setting in (_tables.SAMPLING | _tables.LOADING).items():
        assert f"| `{setting.name}` |" in page and f"`{keyword}`" in page


def test_a_sampler_that_llama_cpp_python_lacks(load, llm, model):
    def completion(llm, **keywords):
        return text_of(llm("Q", max_tokens=24, seed=1, logit_bias=NO_END, **keywords))

    greedy = completion(llm, temperature=0)
    assert completion(llm, top_n_sigma=1e-6) == greedy != completion(llm)
    preset = load(model(), top_n_sigma=1e-6)
    assert (completion(preset), completion(preset, top_n_sigma=0)) == (greedy, completion(llm))
    with pytest.raises(TypeError, match="top_z"):
        completion(llm, top_z=1)
    with pytest.raises(ValueError, match="min_keep"):
        completion(llm, min_keep=-1)


def test_a_size_is_bytes_or_has_a_unit(load, model):
    for size in ("1G", 2**30):
        load(model(), ram_limit=size)
    with pytest.raises(ValueError, match="memory"):
        load(model(), ram_limit="1K", use_mmap=False)
    with pytest.raises(ValueError, match="ram_limit should be a size"):
        load(model(), ram_limit=8)
