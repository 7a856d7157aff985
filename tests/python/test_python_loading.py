"""The constructor, `from_pretrained`, embeddings, and the package itself."""

import copy
import pickle
import re
import subprocess
from contextlib import closing

import numpy as np
import pytest
from mock_hub import MockHub
from python_cases import VOCABULARY, activity, logits_of, text_of

import suri
import synth_gguf
from harness import extended, sentence
from suri import Llama

pytestmark = pytest.mark.slow


def test_importing_needs_only_numpy(python):
    code = """
        import sys
        before = set(sys.modules)
        import suri
        new = {name.split(".")[0] for name in set(sys.modules) - before}
        print(*sorted(new - sys.stdlib_module_names), suri.__version__[0].isdigit())
    """
    assert python(code).split() == ["numpy", "suri", "True"]


def test_no_other_library_can_replace_the_modules_symbols():
    command = ["nm", "-D", "--defined-only", "--extern-only", "-j", suri._native.__file__]
    assert subprocess.check_output(command, text=True).split() == ["PyInit__native"]


def test_facts(load, llm, model, capsys):
    assert (llm.n_ctx(), llm.n_embd()) == (int(llm.metadata["llama.context_length"]), 256)
    assert llm.metadata["general.architecture"] == "llama"
    assert llm.metadata["tokenizer.chat_template"] == synth_gguf.CHATML
    assert [load(model(), n_ctx=given).n_ctx() for given in (0, 512)] == [llm.n_ctx(), 512]
    assert capsys.readouterr().err == ""
    load(model(), verbose=True)
    assert f"{model()} on cpu" in capsys.readouterr().err


@pytest.mark.filterwarnings("error")
def test_keywords_that_leave_the_answer_alone(load, llm, model):
    harmless = {"n_parts": -1, "f16_kv": True, "never_heard_of": object(), "lora_path": None}
    harmless |= {"n_batch": 8, "flash_attn": True, "yarn_beta_fast": 32.0, "device": "cuda"}
    harmless |= {"yarn_beta_slow": 3, "yarn_ext_factor": 0, "revision": "main", "lora_scale": 2}
    other = load(model(), **harmless, use_mmap=False, draft_model=object(), logits_all=True)
    other.set_cache(suri.LlamaRAMCache(capacity_bytes=1))
    assert text_of(other("Q", seed=1)) == text_of(llm("Q", seed=1))


def test_a_numbered_cuda_device_is_used_if_it_is_there(python, model, cuda_emulator, monkeypatch):
    monkeypatch.setenv("CUDA_EMULATOR_DEVICES", "sm_86,sm_86")
    code = f"""
        import sys, suri
        sys.stderr = sys.stdout
        for device in ("cuda:1", "cuda:2"):
            suri.Llama({str(model())!r}, device=device, verbose=True).close()
    """
    assert re.findall(r" on (cuda:\d)", python(code)) == ["cuda:1", "cuda:0"]


def test_keywords_for_several_gpus_reach_the_library(load, model):
    # These are read before any GPU is looked for.
    load(model(), tensor_split=[3, 0.5], main_gpu=1, split_mode=suri.LLAMA_SPLIT_MODE_NONE)
    for keywords, cause in (
        ({"tensor_split": [3, -0.5]}, 'not "3.0,-0.5"'),
        ({"split_mode": 2}, "split_mode=2 is not supported"),
        ({"device": "cuda:0,cpu"}, "takes only GPUs"),
    ):
        with pytest.raises(ValueError, match=cause):
            load(model(), **keywords)


@pytest.mark.parametrize(
    "keywords",
    [
        {"type_k": suri.GGML_TYPE_Q8_0},
        {"type_v": suri.GGML_TYPE_Q8_0},
        {"rope_freq_base": 100},
        {"rope_freq_scale": 0.5},
        {"rope_scaling_type": suri.LLAMA_ROPE_SCALING_TYPE_YARN, "rope_freq_scale": 0.5},
        {"kv_overrides": {"llama.rope.freq_base": 100.0}},
    ],
)
def test_keywords_that_change_the_logits(load, llm, model, keywords):
    assert logits_of(load(model(), **keywords)) != logits_of(llm)


def test_langchains_rotation_leaves_the_files_alone(load, model):
    scaled = {"llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": 4.0}
    own = logits_of(load(model(), kv_overrides=scaled))
    for name, value, way in (
        ("rope_freq_base", 10000, {"kv_overrides": scaled | {"llama.rope.freq_base": 10000.0}}),
        ("rope_freq_scale", 1.0, {"rope_scaling_type": suri.LLAMA_ROPE_SCALING_TYPE_NONE}),
    ):
        with pytest.warns(RuntimeWarning, match=f"{name}.* pass {next(iter(way))}"):
            assert logits_of(load(model(), kv_overrides=scaled, **{name: value})) == own
        assert logits_of(load(model(), **{"kv_overrides": scaled} | way)) != own


def test_yarns_betas_are_the_files_keys(load, model):
    yarn = {"rope_scaling_type": suri.LLAMA_ROPE_SCALING_TYPE_YARN, "rope_freq_scale": 0.25}
    usual = logits_of(load(model(), **yarn, yarn_ext_factor=1.0, yarn_beta_fast=32))
    for name in ("yarn_beta_fast", "yarn_beta_slow"):
        stated = load(model(), **yarn, kv_overrides={f"llama.rope.scaling.{name}": 8.0})
        assert logits_of(load(model(), **yarn, **{name: 8})) == logits_of(stated) != usual


def test_unsupported_keywords_are_named(load, llm, model):
    refused = {"lora_base": "a.gguf", "chat_handler": print, "type_k": 3, "pooling_type": 4}
    refused |= {"yarn_attn_factor": 2, "yarn_ext_factor": 0.5, "revision": "v2"}
    for name, value in (refused | {"chat_format": "vicuna"}).items():
        with pytest.raises(ValueError, match=name):
            load(model(), **{name: value})
    for name in ("chat_handler", "lora_path", "tokenizer_", "chat_format"):
        setattr(llm, name, None)
        with pytest.raises(ValueError, match=name):
            setattr(llm, name, "other")
        assert getattr(llm, name) is None


def test_vocab_only(load, llm, model):
    words = load(model(), vocab_only=True)
    assert words.tokenize(b"a tea") == llm.tokenize(b"a tea") and words.n_vocab() == VOCABULARY
    with pytest.raises(RuntimeError, match="vocab_only"):
        words("Q")


def test_copies_load_the_model_again(load, model):
    llm = load(model(), n_ctx=99, seed=5, unknown=1)
    llm.set_seed(6)
    llm.chat_format, llm.last_n_tokens_size = "gemma", 3
    expected = text_of(llm("Q"))
    llm.close()
    for other in (pickle.loads(pickle.dumps(llm)), copy.deepcopy(llm)):
        assert (other.n_ctx(), text_of(other("Q"))) == (99, expected)
        assert (other.chat_format, other.last_n_tokens_size) == ("gemma", 3)


def test_from_pretrained(model, monkeypatch, tmp_path):
    def name(filename, **keywords):
        llm = Llama.from_pretrained("acme/tiny", filename, vocab_only=True, **keywords)
        return llm.model_path.rpartition("/")[2]

    with closing(MockHub()) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        hub.files = dict.fromkeys(["tiny-q8_0.gguf", "more/tiny-Q4_K_M.gguf"], model().read_bytes())
        for filename in ("tiny-q8_0.gguf", "*q8_0.gguf", "tiny-q?_0*", "*Q8_0*", "Q8_0"):
            assert name(filename) == "tiny-q8_0.gguf"
        assert name(None) == name("*[45]_K*") == "tiny-Q4_K_M.gguf"
        with pytest.raises(ValueError, match="has no"):
            name("*q2*")
        hub.files["tiny-q8_0.gguf"] += b"\0"
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
        with pytest.raises(ValueError, match="several"):
            name("*.gguf")


def test_from_pretrained_into_a_folder(python, model, monkeypatch, tmp_path):
    # In a process of its own, since huggingface_hub reads its variables when it is imported.
    code = """
        import sys
        from suri import Llama
        for filename, keyword in (("tiny-q8_0.gguf", "local_dir"), ("*Q4*", "cache_dir")):
            folder = {keyword: f"{sys.argv[1]}/{keyword}"}
            llm = Llama.from_pretrained("acme/tiny", filename, vocab_only=True, **folder)
            print(llm.model_path)
        try:
            Llama.from_pretrained("acme/tiny", "*.gguf", local_dir=sys.argv[1])
        except ValueError as error:
            print(error)
    """
    with closing(MockHub()) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "usual"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        hub.files = dict.fromkeys(["tiny-q8_0.gguf", "more/tiny-Q4_K_M.gguf"], model().read_bytes())
        local, cached, refusal = python(code, tmp_path).splitlines()
    assert local == f"{tmp_path}/local_dir/tiny-q8_0.gguf"
    assert cached.startswith(f"{tmp_path}/cache_dir/models--acme--tiny/") and "Q4_K_M" in cached
    assert "local_dir" in refusal and "matches 2" in refusal
    assert len(hub.downloads) == 2 and not list(tmp_path.glob("usual/models--*/blobs/*"))


def test_embeddings_are_the_servers(load, serve, model):
    llm, texts = load(model("nomic-embed"), embedding=True), [sentence(5), sentence(9)]
    expected = serve(model("nomic-embed")).embed(*texts)
    assert np.allclose(llm.embed(texts, normalize=True), expected, rtol=0, atol=1e-7)
    assert activity(llm).steps == 1
    vectors, count = llm.embed(texts, return_count=True)
    assert count == 14 and llm.embed(texts[0]) == vectors[0] and llm.embed([]) == []
    assert abs(np.linalg.norm(vectors[0]) - 1) > 0.01
    assert llm.create_embedding(texts[1]) == {
        "object": "list",
        "data": [{"object": "embedding", "embedding": vectors[1], "index": 0}],
        "model": llm.model_path,
        "usage": {"prompt_tokens": 9, "total_tokens": 9},
    }
    with pytest.raises(ValueError, match="encoder"):
        llm("Q")


@pytest.mark.filterwarnings("error")
def test_a_long_text_is_embedded_whole(load, model):
    assert load(model("nomic-embed")).embed(sentence(600), return_count=True)[1] == 600


def test_the_text_of_a_control_token_is_embedded_as_text(llm):
    text = "a<|im_start|>"
    assert len(llm.embed(text)) == len(llm.tokenize(text)) > len(llm.tokenize(text, special=True))


def test_a_models_prompt_goes_before_the_text(load, llm, model, tmp_path):
    keys = {"prompt_names": ["a", "b"], "prompts": ["A: ", "B: "], "default_prompt_name": "a"}
    keys = {f"suri.embedding.{key}": value for key, value in keys.items()}
    prompted = load(extended(model(), tmp_path / "prompts.gguf", keys))
    for name, prompt in ((None, "A: "), ("b", "B: "), ("", "")):
        assert prompted.embed("tea", prompt_name=name) == llm.embed(f"{prompt}tea")


def test_pooling_and_truncation(load, llm, model):
    rows = llm.embed("a tea")
    assert np.shape(rows) == (len(llm.tokenize("a tea")), llm.n_embd())
    assert llm.pooling_type() == suri.LLAMA_POOLING_TYPE_NONE
    mean = load(model(), pooling_type=suri.LLAMA_POOLING_TYPE_MEAN, n_ctx=8)
    assert np.allclose(mean.embed("a tea"), np.mean(rows, axis=0), atol=1e-6)
    count = len(mean.tokenize("a tea " * 9))
    for embed in (mean.embed, mean.create_embedding):
        with pytest.warns(RuntimeWarning, match=f"1 of 2 .* text 1 has {count} .* to 8;") as caught:
            embed(["a", "a tea " * 9])
        assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(ValueError, match="more than the context of 8"):
        mean.embed("a tea " * 9, truncate=False)
