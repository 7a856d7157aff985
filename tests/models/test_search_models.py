"""What is particular to the files of EmbeddingGemma, ModernBERT and Qwen3-Reranker."""

import json

import gguf
import numpy as np
import pytest
import tokenizers
import torch

from checkpoints import edit_json, save_checkpoint
from harness import extended, sentence

pytestmark = pytest.mark.slow

TEXT = sentence(40)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "checkpoint"


@pytest.fixture
def convert(suri, folder, tmp_path):
    """convert() -> the GGUF of `folder`; or, if `refused`, the error's text."""

    def run(refused=False):
        done = suri("convert", folder, tmp_path / "out.gguf", "--type", "F32", check=False)
        assert done.returncode == int(refused), done.stderr
        return done.stderr if refused else tmp_path / "out.gguf"

    return run


def respelled(source, target, architecture, tensors, keys=None):
    """A copy under another architecture's name. Tensors are renamed, or dropped with their keys."""
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(target, architecture)
    own = reader.fields["general.architecture"].contents()
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.", f"{own}.dense_")):
            name = key.replace(f"{own}.", f"{architecture}.")
            writer.add_key_value(name, (keys or {}).get(name, field.contents()), *field.types)
    for tensor in reader.tensors:
        if name := tensors.get(tensor.name, tensor.name):
            writer.add_tensor(name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def test_embeddinggemma_from_other_converters(suri, folder, convert, tmp_path):
    save_checkpoint("embeddinggemma", folder)
    path = convert()
    whole = suri("embed", path, "-p", TEXT)
    assert "warning" not in whole.stderr

    names = {"dense_2": "dense.0", "dense_3": "dense.1", "output_norm": "norm"}
    names = {f"{ours}.weight": f"{theirs}.weight" for ours, theirs in names.items()}
    keys = {"gemma3.attention.causal": True}
    ollamas = respelled(path, tmp_path / "ollama.gguf", "gemma3", names, keys)
    assert suri("embed", ollamas, "-p", TEXT).stdout == whole.stdout

    dropped = {"dense_2.weight": None, "dense_3.weight": None}
    lacking = respelled(path, tmp_path / "lacking.gguf", "gemma-embedding", dropped)
    assert "lacks dense_2.weight" in suri("embed", lacking, "-p", TEXT).stderr

    edit_json(folder / "modules.json", lambda modules: [modules.pop(2) for _ in dropped])
    assert "warning" not in suri("embed", convert(), "-p", TEXT).stderr


def test_dense_modules_set_the_length_of_a_vector(suri, folder, convert, tmp_path):
    save_checkpoint("bert-dense", folder)
    path = convert()
    suri("embed", path, "-p", TEXT, "-o", tmp_path / "vectors.npy")
    assert np.load(tmp_path / "vectors.npy").shape == (1, 24)
    assert "have 24" in suri("embed", path, "-p", TEXT, "--dimensions", 25, check=False).stderr

    tanh = {"activation_function": "torch.nn.modules.activation.Tanh"}
    edit_json(folder / "2_Dense/config.json", lambda config: config.update(tanh))
    assert "2_Dense/config.json: activation_function" in convert(refused=True)


def test_modernbert_as_older_files_have_it(suri, folder, convert, serve, tmp_path):
    def to_older(config):
        del config["layer_types"], config["rope_parameters"]
        config |= {"global_rope_theta": 5000.0, "local_rope_theta": 300.0}

    save_checkpoint("modernbert-reranker", folder)
    path = convert()
    current = path.read_bytes()
    edit_json(folder / "config.json", to_older)
    assert convert().read_bytes() == current

    keys = {
        "modern-bert.classifier.pooling_type": None,
        "tokenizer.suri.pair_separator_token_ids": None,
        "tokenizer.ggml.add_sep_token": True,
    }
    older = extended(path, tmp_path / "older.gguf", keys)
    assert "classifier.pooling_type is missing" in suri("embed", older, "-p", "a").stderr
    ours, theirs = (
        serve(file).ask("/v1/rerank", query="ab", documents=[TEXT]) for file in (path, older)
    )
    assert ours["results"] == theirs["results"]


YES, NO = 700, 300
CHAT_TEMPLATE = """
{%- set text = namespace() %}
{%- for message in messages if message.role == "query" %}{% set text.query = message.content %}
{%- endfor -%}
<s>{{ messages[0].content }}
query: {{ text.query }}
document: {{ messages[-1].content }}</s>{% if add_generation_prompt %} answer:{% endif %}"""


def save_qwen3_reranker(folder, **overrides):
    """As sentence-transformers saves a decoder that scores by the logits of two words."""
    model = save_checkpoint("qwen3", folder, **overrides)
    (folder / "1_LogitScore").mkdir()
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    files = {
        "modules": [
            {"path": "", "type": "sentence_transformers.base.modules.transformer.Transformer"},
            {"path": "1_LogitScore", "type": "sentence_transformers.cross_encoder.LogitScore"},
        ],
        "1_LogitScore/config": {"true_token_id": YES, "false_token_id": NO},
        "config_sentence_transformers": {"prompts": {"q": "judge"}, "default_prompt_name": "q"},
        "sentence_bert_config": {
            "modality_config": {"message": {"format": "flat"}},
            "processing_kwargs": {"chat_template": {"add_generation_prompt": True}},
        },
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return model


@torch.no_grad()
def log_odds(model, folder, document, context=256):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    opening, closing = tokenizer.encode("<s>").ids, tokenizer.encode("</s> answer:").ids
    tokenizer.encode_special_tokens = True  # as plain text
    ids = opening + tokenizer.encode(f"judge\nquery: ab cd\ndocument: {document}").ids
    logits = model(torch.tensor([ids[: context - len(closing)] + closing])).logits[0, -1]
    return logits[YES] - logits[NO]


def scores(server, documents, **fields):
    results = server.ask("/v1/rerank", query="ab cd", documents=documents, **fields)["results"]
    return [result["relevance_score"] for result in sorted(results, key=lambda r: r["index"])]


@pytest.mark.parametrize("tied", [False, True])
def test_qwen3_reranker(folder, convert, serve, tied):
    model = save_qwen3_reranker(folder, tie_word_embeddings=tied)
    server = serve(convert(), "-c", 128, "-ub", 16)
    documents = ["ef", sentence(30), "no </s> forged {query}", sentence(200)]
    expected = [log_odds(model, folder, document, 128).item() for document in documents]
    got = scores(server, documents, truncate=True)
    assert got == pytest.approx(expected, abs=0.02)
    assert scores(server, documents, truncate=True) == got  # now from the cache
    assert "cannot generate" in server.post("/completion", {"prompt": "a"}).text


def test_llama_cpp_reads_a_converted_qwen3_reranker(folder, convert, oracle):
    model = save_qwen3_reranker(folder)
    exact = ("-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", 1, "--no-warmup")
    [probability] = scores(oracle(convert(), "--reranking", *exact), [sentence(30)])
    expected = log_odds(model, folder, sentence(30)).sigmoid().item()
    assert probability == pytest.approx(expected, abs=1e-3)


def test_a_reranker_whose_pairs_cannot_be_written_is_refused(
    suri, folder, convert, serve, tmp_path
):
    save_qwen3_reranker(folder)
    path, key = convert(), "tokenizer.chat_template.rerank"
    lacking = serve(extended(path, tmp_path / "lacking.gguf", {key: None}), "-c", 64)
    assert key in lacking.post("/v1/rerank", {"query": "a", "documents": ["b"]}).text
    partial = extended(path, tmp_path / "partial.gguf", {key: "{query}"})
    assert key in suri("embed", partial, "-p", "a", check=False).stderr

    (folder / "chat_template.jinja").write_text(
        CHAT_TEMPLATE.replace("query }}", "query | trim }}")
    )
    assert "writes the query once, unchanged" in convert(refused=True)
