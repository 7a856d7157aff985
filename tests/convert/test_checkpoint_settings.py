"""What a checkpoint says beside its weights: how to sample, embed and rerank."""

import json

import gguf
import numpy as np
import pytest
import tokenizers
import torch

import checkpoints
from checkpoints import edit_json, save_checkpoint
from harness import sentence

TEXT = "ab cd ef gh"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "checkpoint"


@pytest.fixture
def convert(suri, folder, tmp_path):
    """convert(**files) -> the GGUF of `folder` with those JSON files added; or, if `refused`, the
    error's text."""

    def run(refused=False, **files):
        for name, content in files.items():
            (folder / f"{name}.json").write_text(json.dumps(content))
        done = suri("convert", folder, tmp_path / "out.gguf", "--type", "F32", check=False)
        assert done.returncode == int(refused), done.stderr
        return done.stderr if refused else tmp_path / "out.gguf"

    return run


@pytest.fixture
def embed(suri):
    return lambda path, text, *flags: json.loads(suri("embed", path, "-p", text, *flags).stdout)


def tokenizer_in(folder):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


def assert_close(result, expected):
    assert np.linalg.norm(result["embedding"] - np.asarray(expected)) < 0.003


def keys_of(path, prefix):
    fields = gguf.GGUFReader(path).fields.items()
    return {key.removeprefix(prefix): f.contents() for key, f in fields if key.startswith(prefix)}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"max_new_tokens": 64, "num_beams": 1, "typical_p": 1.0, "top_k": None}, {}),
        ({"do_sample": False, "temperature": 0.5}, {"temp": 0}),
        (
            {"do_sample": True, "temperature": 0.5, "top_k": 0, "top_p": 0.75, "min_p": 0.25},
            {"temp": 0.5, "top_k": 0, "top_p": 0.75, "min_p": 0.25},
        ),
        ({"repetition_penalty": 1.5}, {"penalty_repeat": 1.5, "penalty_last_n": -1}),
    ],
)
def test_generation_settings_become_sampling_keys(folder, convert, settings, expected):
    save_checkpoint("llama", folder)
    assert keys_of(convert(generation_config=settings), "general.sampling.") == expected


def test_banned_tokens_become_suppressed_tokens(folder, convert):
    save_checkpoint("llama", folder)
    path = convert(generation_config={"suppress_tokens": [7, 99999], "bad_words_ids": [[9]]})
    assert keys_of(path, "tokenizer.ggml.")["suppress_tokens"] == [7, 9]


CUSTOM_MODULE = [{"path": "", "type": "custom_st.Transformer"}]
DENSE_MODULE = [{"path": "2_Dense", "type": "sentence_transformers.models.Dense"}]


@pytest.mark.parametrize(
    ("file", "content", "named"),
    [
        ("generation_config", {"num_beams": 4}, "num_beams"),
        ("generation_config", {"no_repeat_ngram_size": 3}, "no_repeat_ngram_size"),
        ("generation_config", {"bad_words_ids": [[1, 2]]}, "bad_words_ids"),
        ("generation_config", {"top_p": 2}, "top_p"),
        ("modules", CUSTOM_MODULE, "custom_st.Transformer"),
        ("modules", DENSE_MODULE, "Dense"),
        ("sentence_bert_config", {"config_args": {"is_causal": False}}, "config_args"),
        ("config_sentence_transformers", {"default_prompt_name": "query"}, "default_prompt_name"),
        ("config_sentence_transformers", {"truncate_dim": 8}, "truncate_dim"),
        ("adapter_config", {"peft_type": "LORA"}, "adapter"),
    ],
)
def test_a_setting_that_no_key_holds_is_refused(folder, convert, file, content, named):
    save_checkpoint("qwen3-embedding", folder)
    error = convert(refused=True, **{file: content})
    assert f"{file}.json" in error and named in error


@pytest.mark.parametrize(
    "setting",
    [{"is_causal": False}, {"use_bidirectional_attention": True}, {"architectures": ["QBiModel"]}],
    ids=str,
)
def test_a_bidirectional_decoder_stays_so(folder, convert, embed, setting):
    model = save_checkpoint("qwen3-embedding", folder)
    edit_json(folder / "config.json", lambda config: config.update(setting))
    ids = tokenizer_in(folder).encode(TEXT).ids
    causal = checkpoints.embedding("qwen3-embedding", model, ids)
    model.config.is_causal = False
    expected = checkpoints.embedding("qwen3-embedding", model, ids)
    assert np.linalg.norm(expected - causal) > 0.05
    assert_close(embed(convert(), TEXT), expected)


PROMPTS = {"prompts": {"query": "ask me ", "document": "say "}, "default_prompt_name": "query"}


def test_a_prompt_goes_before_the_text(suri, folder, convert, embed):
    model, tokenizer = save_checkpoint("bert", folder), tokenizer_in(folder)
    path = convert(config_sentence_transformers=PROMPTS)
    for prompt, flags in {
        "ask me ": [],
        "say ": ["--prompt-name", "document"],
        "": ["--prompt-name", ""],
    }.items():
        expected = checkpoints.embedding("bert", model, tokenizer.encode(prompt + TEXT).ids)
        assert_close(embed(path, TEXT, *flags), expected)
    done = suri("embed", path, "-p", TEXT, "--prompt-name", "title", check=False)
    assert done.returncode == 1 and '"title"' in done.stderr and "document, query" in done.stderr


def test_only_the_prompts_control_tokens_count_in_a_literal_text(folder, convert, embed):
    model, tokenizer = save_checkpoint("bert", folder), tokenizer_in(folder)
    prompts = {"prompts": {"query": "[MASK] "}, "default_prompt_name": "query"}
    result = embed(convert(config_sentence_transformers=prompts), "a [SEP]", "--no-parse-special")
    ids = tokenizer.encode("[MASK] a [ SEP ]").ids
    assert_close(result, checkpoints.embedding("bert", model, ids))


@torch.no_grad()
def test_a_prompt_may_be_left_out_of_the_pooling(folder, convert, embed):
    model, tokenizer = save_checkpoint("bert", folder), tokenizer_in(folder)
    edit_json(folder / "1_Pooling/config.json", lambda config: config.update(include_prompt=False))
    states = model(torch.tensor([tokenizer.encode(f"ask me {TEXT}").ids])).last_hidden_state[0]
    mean = states[len(tokenizer.encode("ask me ").ids) - 1 :].mean(0)
    assert_close(embed(convert(config_sentence_transformers=PROMPTS), TEXT), mean / mean.norm())


def test_the_text_is_lowered_if_the_checkpoint_asks(folder, convert, embed):
    model, text = save_checkpoint("qwen3-embedding", folder), "AB École İ"
    ids = tokenizer_in(folder).encode(text.lower()).ids
    path = convert(sentence_bert_config={"do_lower_case": True})
    assert_close(embed(path, text), checkpoints.embedding("qwen3-embedding", model, ids))


@pytest.mark.parametrize(
    "files",
    [
        {"sentence_bert_config": {"max_seq_length": 12}},
        {"tokenizer_config": {"model_max_length": 12}},
    ],
    ids=str,
)
def test_the_publishers_length_is_the_default_context(suri, folder, convert, embed, files):
    model, tokenizer = save_checkpoint("bert", folder), tokenizer_in(folder)
    path, text = convert(**files), sentence(30)
    assert "context of 12" in suri("embed", path, "-p", text, check=False).stderr
    whole = checkpoints.embedding("bert", model, tokenizer.encode(text).ids)
    assert_close(embed(path, text, "-c", 64), whole)
    tokenizer.enable_truncation(12)
    cut = checkpoints.embedding("bert", model, tokenizer.encode(text).ids)
    assert_close(embed(path, text, "--truncate"), cut)


def test_dynamic_scaling_ends_the_context_where_it_would_start(suri, folder, convert):
    save_checkpoint("llama", folder, **checkpoints.rope("dynamic", factor=2.0))
    done = suri("embed", convert(), "-p", "a " * 300, "-c", 1024, check=False)
    assert done.returncode == 1 and "context of 256" in done.stderr


def test_a_control_token_in_a_text_is_that_token(folder, convert, embed):
    model, text = save_checkpoint("bert", folder), "ab [SEP] cd"
    ids = tokenizer_in(folder).encode(text).ids
    assert ids.count(3) == 2
    assert_close(embed(convert(), text), checkpoints.embedding("bert", model, ids))


def save_reranker(folder, labels):
    labelled = {"num_labels": len(labels), "id2label": dict(enumerate(labels))}
    return save_checkpoint("bert-reranker", folder, **labelled)


@torch.no_grad()
@pytest.mark.parametrize(
    ("labels", "relevant"),
    [
        (["LABEL_0", "LABEL_1"], 1),
        (["Relevant", "Not relevant"], 0),
        (["contradiction", "entailment", "neutral"], 1),
    ],
)
def test_a_score_is_the_log_odds_of_the_relevant_label(folder, convert, serve, labels, relevant):
    model, pair = save_reranker(folder, labels), tokenizer_in(folder).encode("ab", TEXT)
    logits = model(torch.tensor([pair.ids]), token_type_ids=torch.tensor([pair.type_ids])).logits
    reply = serve(convert(), "-c", 64).ask("/v1/rerank", query="ab", documents=[TEXT])
    expected = logits[0].softmax(0)[relevant].logit().item()
    assert reply["results"][0]["relevance_score"] == pytest.approx(expected, abs=0.005)


def test_labels_that_do_not_say_which_is_relevant_are_refused(folder, convert, serve):
    save_reranker(folder, ["red", "green", "blue"])
    path, key, body = convert(), "suri.rerank.relevant_label", {"query": "a", "documents": ["b"]}
    reply = serve(path, "-c", 64).post("/v1/rerank", body)
    assert reply.status_code == 400 and key in reply.text
    assert serve(path, "-c", 64, "--override-kv", f"{key}=int:2").post("/v1/rerank", body).ok
