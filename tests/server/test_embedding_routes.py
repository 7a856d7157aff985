"""/v1/embeddings, /embedding and /v1/rerank: their forms and limits."""

import numpy as np
import pytest
from protocol_cases import openai_client, refusal

import synth_gguf
from harness import sentence, together

TEXTS = [sentence(5), sentence(40), sentence(9)]


@pytest.fixture
def encoder(model):
    return model("nomic-embed", "Q8_0")


@pytest.fixture
def reranker(tmp_path, monkeypatch):
    shape = synth_gguf.shrink(synth_gguf.SHAPES["arctic-embed-l"])
    head = [
        synth_gguf.Tensor("cls.weight", (shape.width, shape.width), 0.06),
        synth_gguf.Tensor("cls.output.weight", (1, shape.width), 0.06),
    ]
    tensors = [*synth_gguf.tensors(shape), *head]
    monkeypatch.setattr(synth_gguf, "tensors", lambda _: tensors)
    synth_gguf.write(str(tmp_path / "reranker.gguf"), shape, "F32")
    return tmp_path / "reranker.gguf"


def test_openai_embeddings(serve, encoder):
    server = serve(encoder)
    embeddings = openai_client(server, strict=False).embeddings  # its type has no base64
    vectors = server.embed(*TEXTS).astype(np.float32)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)

    reply = embeddings.create(model="any", input=TEXTS)  # in base64, by the client's own choice
    assert [(d.index, d.embedding) for d in reply.data] == list(enumerate(vectors.tolist()))
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (54, 54)
    for size in (7, 8, 9):  # each length of base64's padding
        (short,) = embeddings.create(model="any", input=TEXTS[0], dimensions=size).data
        expected = vectors[0, :size] / np.linalg.norm(vectors[0, :size])
        assert short.embedding == pytest.approx(expected.tolist(), abs=1e-6)


def test_llama_servers_form(serve, encoder):
    server, per_token = serve(encoder), serve(encoder, "--pooling", "none")
    vectors = server.embed(*TEXTS).tolist()
    ids = server.ask("/tokenize", content=TEXTS[0], add_special=True)["tokens"]
    first = {"index": 0, "embedding": vectors[:1]}
    assert server.ask("/embedding", content=TEXTS[0]) == [first]
    assert server.ask("/embedding", input=ids) == [first]
    second = {"index": 1, "embedding": vectors[1:2]}
    assert server.ask("/embedding", content=[ids, TEXTS[1]]) == [first, second]

    rows = np.array(per_token.ask("/embedding", content=TEXTS[0])[0]["embedding"])
    (mean,) = server.ask("/embedding", content=TEXTS[0], embd_normalize=-1)[0]["embedding"]
    assert len(rows) == 5
    many = per_token.ask("/embedding", content=TEXTS)  # long enough to be sent in parts
    assert [np.shape(entry["embedding"]) for entry in many] == [(5, 256), (40, 256), (9, 256)]
    assert mean == pytest.approx(rows.mean(axis=0).tolist(), abs=1e-5)
    assert "--pooling" in refusal(per_token, "/v1/embeddings", {"input": "a"})
    assert "limit" in refusal(per_token, "/embedding", {"content": [TEXTS[1]] * 2000})


VECTOR_IN = {
    "/embedding": lambda reply: reply[0]["embedding"][0],
    "/v1/embeddings": lambda reply: reply["data"][0]["embedding"],
    "/api/extra/embeddings": lambda reply: reply["data"][0]["embedding"],
    "/api/embed": lambda reply: reply["embeddings"][0],
    "/api/embeddings": lambda reply: reply["embedding"],
}


def vector(server, route, text, **fields):
    return np.array(VECTOR_IN[route](server.ask(route, input=text, prompt=text, **fields)))


def test_every_route_takes_every_norm(serve, encoder):
    server = serve(encoder)
    raw = vector(server, "/api/embeddings", TEXTS[0])
    divisors = {-1: 1, 0: abs(raw).max() / 32760} | {p: np.linalg.norm(raw, p) for p in (1, 2, 5)}
    for route in VECTOR_IN:
        for norm, divisor in divisors.items():
            got = vector(server, route, TEXTS[0], embd_normalize=norm)
            assert got == pytest.approx(raw / divisor, rel=1e-5), (route, norm)
        for fields in ({"embd_normalize": -2}, {"embd_normalize": 1.5}, {"lora": [{"scale": 1}]}):
            reply = server.post(route, {"input": "a", "prompt": "a"} | fields)
            assert reply.status_code == 400 and next(iter(fields)) in reply.text


def test_every_route_reads_control_tokens_and_prompt_names(serve, encoder):
    server, text = serve(encoder), "ab[SEP]cd"
    for parse in (True, False):
        ids = server.ask("/tokenize", content=text, add_special=True, parse_special=parse)["tokens"]
        expected = server.ask("/embedding", input=ids)[0]["embedding"][0]
        fields = {"embd_normalize": 2} | ({} if parse else {"parse_special": False})
        for route in VECTOR_IN:
            assert vector(server, route, text, **fields).tolist() == expected, (route, parse)
    for route in VECTOR_IN:
        reply = server.post(route, {"input": "a", "prompt": "a", "prompt_name": "riddle"})
        assert reply.status_code == 400 and "riddle" in reply.text


def test_ollamas_num_ctx_is_refused_where_it_would_cut_otherwise(serve, encoder):
    server = serve(encoder, "-c", 128)
    for length, limit, status in [(9, 16, 200), (40, 16, 400), (40, 512, 200), (333, 512, 400)]:
        reply = server.post(
            "/api/embed", {"input": sentence(length), "options": {"num_ctx": limit}}
        )
        assert (reply.status_code, "num_ctx" in reply.text) == (status, status == 400)


def test_refusals_and_truncation(serve, encoder):
    server, long = serve(encoder, "-c", 128), sentence(333)
    for route in ("/v1/embeddings", "/embedding"):
        message = refusal(server, route, {"input": ["a", long]})
        assert "333" in message and "128" in message
    assert server.ask("/v1/embeddings", input=long, truncate=True)["usage"]["prompt_tokens"] == 128
    for fields, words in [
        ({"input": None}, '"input" is missing'),
        ({"input": []}, "not empty"),
        ({"input": ["a", {}]}, "input[1]"),
        ({"input": [5, 6]}, "check_embedding_ctx_length=False"),
        ({"input": [[5, 6]]}, "check_embedding_ctx_length=False"),
        ({"input": ["a"] * 2049}, "2048"),
        ({"dimensions": 0}, "dimensions"),
        ({"dimensions": 10**6}, "dimensions"),
        ({"encoding_format": "hex"}, "encoding_format"),
    ]:
        assert words in refusal(server, "/v1/embeddings", {"input": "a"} | fields)
    assert "cannot rerank" in refusal(server, "/v1/rerank", {"query": "a", "documents": ["b"]})
    assert "encoder" in refusal(server, "/v1/completions", {"prompt": "a"})


@pytest.mark.slow
def test_parallel_inputs_that_overflow_a_micro_batch(serve, model):
    server = serve(model("arctic-embed-l", "Q8_0"), "-ub", 256, "-c", 1024, "-np", 4)
    texts = [sentence(n) for n in (830, 255, 852, 246)]
    for text, got in zip(texts, together(server.embed, texts), strict=True):
        assert (got == server.embed(text)).all()


def test_rerank(serve, reranker):
    server = serve(reranker, "-c", 128)

    def rank(**fields):
        return server.ask("/v1/rerank", query="ab", **fields)

    scores = [rank(documents=[text])["results"][0]["relevance_score"] for text in TEXTS]
    assert len(set(scores)) == 3
    order = sorted(range(3), key=lambda i: -scores[i])
    assert rank(documents=TEXTS)["results"] == [
        {"index": i, "relevance_score": scores[i]} for i in order
    ]
    objects = [{"text": text} for text in TEXTS]
    best = rank(documents=objects, top_n=2, return_documents=True)["results"]
    assert [result["document"] for result in best] == [objects[i] for i in order[:2]]
    assert rank(texts=TEXTS, return_text=True) == [
        {"index": i, "score": scores[i], "text": TEXTS[i]} for i in order
    ]
    (best,) = rank(texts=TEXTS, raw_scores=False, top_n=1)
    assert best["score"] == pytest.approx(1 / (1 + np.exp(-max(scores))))
    coheres = server.ask("/v2/rerank", query="ab", documents=TEXTS)["results"]
    assert coheres[0] == {"index": order[0], "relevance_score": best["score"]}
    assert rank(documents=[])["results"] == []
    assert rank(documents=[sentence(333)], truncate=True)["usage"]["prompt_tokens"] == 128
    for fields, words in [
        ({"documents": [sentence(333)]}, "128"),
        ({"documents": None}, '"documents" is missing'),
        ({"query": 5}, '"query"'),
        ({"top_n": 0}, "top_n"),
        ({"documents": [{"text": "b", "image": "AAAA"}]}, "documents[0].image"),
        ({"max_tokens_per_doc": 5}, "max_tokens_per_doc"),
        ({"query": " " * 20_000, "documents": ["b"] * 1000}, "fewer documents"),
    ]:
        assert words in refusal(server, "/v1/rerank", {"query": "a", "documents": ["b"]} | fields)
