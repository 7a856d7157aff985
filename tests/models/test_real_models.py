"""Published models, fetched by name, against their Python references."""

import numpy as np
import pytest
import torch
import transformers

pytestmark = pytest.mark.slow

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [
    "The harbour froze in January, and the ferries waited for the thaw.",
    "Zwölf Boxkämpfer jagen Viktor quer über den großen Sylter Deich. Ça coûte 12,50 €.",
    "猫は窓のそばで眠っている。我们明天去图书馆。오늘은 날씨가 좋습니다.",
    "Съешь ещё этих мягких булок. الشمس تشرق من الشرق. नमस्ते दुनिया 🦉👩‍🔬",
    "def mean(xs):\n\treturn sum(xs) / len(xs)  # 1234567\r\n",
]


@pytest.fixture
def published(hub_snapshot, serve, suri):
    """published(repo, model_class) -> transformers' tokenizer and model, and a server."""
    # One set of kernels rounds the inputs of BF16 matrices. It has a test of its own.
    device = "cpu:avx512" if "BF16" in suri("devices").stdout else "auto"

    def load(repo, model_class):
        folder = hub_snapshot(repo)
        model = model_class.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
        server = serve(repo, "-c", 512, "--device", device)
        return transformers.AutoTokenizer.from_pretrained(folder), model, server

    return load


def test_a_chat_model_answers(hub_snapshot, suri):
    hub_snapshot(CHAT_MODEL)
    for source in (CHAT_MODEL, f"{CHAT_MODEL}:q8_0"):
        reply = suri("run", source, "-p", "What is the capital of France?", "--temp", 0, "-n", 40)
        assert "Paris" in reply.stdout
        assert "diverge" not in suri("check", source).stderr


@pytest.mark.parametrize("repo", [CHAT_MODEL, "openai-community/gpt2"])
def test_logits(published, repo):
    tokenizer, model, server = published(repo, transformers.AutoModelForCausalLM)
    divergences = []
    for text in TEXTS:
        ids = server.ask("/tokenize", content=text)["tokens"]
        assert ids == tokenizer.encode(text, add_special_tokens=False)
        expected = model(torch.tensor([ids])).logits[0].double().log_softmax(-1).numpy()
        for length in (len(ids) // 2, len(ids)):
            truth = expected[length - 1]
            logprobs = server.logprobs(ids[:length], len(truth))
            got = np.array([logprobs[token] for token in range(len(truth))])
            got -= np.log(np.exp(got).sum())  # float32's rounding of the total would show here
            divergences.append(np.sum(np.exp(truth) * (truth - got)))
    print(f"mean KL divergence {np.mean(divergences):.1e}")
    assert np.mean(divergences) < 1e-4


def test_bf16_is_as_accurate_as_in_llama_cpp(hub_snapshot, suri, serve, oracle, tmp_path):
    folder, path = hub_snapshot(CHAT_MODEL), tmp_path / "model.gguf"
    suri("convert", folder, path, "--type", "BF16")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = tokenizer.encode(" ".join(TEXTS))[:128]
    expected = model.requires_grad_(False)(torch.tensor([ids])).logits[0].log_softmax(-1).numpy()
    # llama.cpp reports nothing if it writes part of a character, so "." is forced.
    forced = [[tokenizer.convert_tokens_to_ids("."), 100]]

    def divergence(server):
        """The mean KL divergence among the hundred likeliest next tokens."""
        divergences = []
        for length, truth in enumerate(expected, 1):
            top = server.logprobs(ids[:length], 100, logit_bias=forced)
            pair = np.array([truth[list(top)], list(top.values())], dtype=np.float64)
            wanted, got = pair - np.log(np.exp(pair).sum(axis=1, keepdims=True))
            divergences.append(np.sum(np.exp(wanted) * (wanted - got)))
        return np.mean(divergences)

    ours = divergence(serve(path, "-c", 512, "--device", "cpu"))
    theirs = divergence(oracle(path, "-c", 512))
    print(f"mean KL divergence {ours:.1e}, and {theirs:.1e} in llama.cpp")
    assert ours <= theirs


@pytest.mark.parametrize(
    "name", ["all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2", "all-mpnet-base-v2"]
)
def test_embeddings(published, name):
    tokenizer, model, server = published(f"sentence-transformers/{name}", transformers.AutoModel)
    texts = [*TEXTS, " ".join(TEXTS * 3)]
    cosines = []
    for text, got in zip(texts, server.embed(*texts), strict=True):
        ids = server.ask("/tokenize", content=text, add_special=True)["tokens"]
        assert ids == tokenizer.encode(text)
        mean = model(torch.tensor([ids])).last_hidden_state[0].mean(0).numpy()
        cosines.append(got @ mean / np.linalg.norm(mean))
    print(f"least cosine {min(cosines):.7f}")
    assert min(cosines) >= 0.9999


def test_reranking(published):
    tokenizer, model, server = published(
        "cross-encoder/ms-marco-MiniLM-L6-v2", transformers.AutoModelForSequenceClassification
    )
    query = "Why did the ferries wait?"
    results = server.ask("/v1/rerank", query=query, documents=TEXTS)["results"]
    assert [result["index"] for result in results][:1] == [0]
    errors = []
    for result in results:
        pair = tokenizer(query, TEXTS[result["index"]], return_tensors="pt")
        errors.append(abs(result["relevance_score"] - model(**pair).logits.item()))
    print(f"largest error {max(errors):.5f}")
    assert len(errors) == len(TEXTS)
    assert max(errors) < 0.01
