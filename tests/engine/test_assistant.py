"""Gemma 4's assistant guesses from the model's own keys, values and hidden states."""

import gguf
import numpy as np
import pytest

import synth_gguf
from harness import rewrite, together

pytestmark = pytest.mark.slow

CYCLE, WIDTH, VOCABULARY, HEADS = 251, 256, 1531, 4
SAME = np.eye(WIDTH, dtype=np.float32)
STATES = SAME[np.arange(VOCABULARY) % CYCLE]
# Turns the state of a token into that of the next.
ONE_ON = SAME[:, np.r_[1:CYCLE, 0, CYCLE:WIDTH]]
# Scores the token after the one whose state it is given.
HEAD = np.zeros_like(STATES)
HEAD[256 : 256 + CYCLE] = STATES[255 : 255 + CYCLE]


@pytest.fixture(scope="module")
def counting_model(model, tmp_path_factory):
    """Its blocks add nothing. In each head, a key is all ones and a value is the token's state."""

    def change(name, values):
        if name.endswith("attn_v.weight"):
            return np.tile(SAME, (len(values) // WIDTH, 1))
        is_one = name.endswith(("attn_k.weight", "scale.weight")) or "rope_freqs" in name
        is_one |= "norm" in name and "post_" not in name
        return {"token_embd.weight": STATES, "output.weight": HEAD}.get(
            name, np.full_like(values, is_one)
        )

    source = model("gemma4-e4b", "F16", tied=False, layer_width=0, ffn=32)
    return rewrite(source, tmp_path_factory.mktemp("counts") / "counts-F32.gguf", tensor=change)


def write_assistant(path, source):
    """One layer with a window. It counts on from the `source` that is named."""
    writer = gguf.GGUFWriter(path, "gemma4-assistant")
    synth_gguf.add_byte_bpe(writer, VOCABULARY)
    sizes = {
        "block_count": 1,
        "nextn_predict_layers": 1,
        "context_length": 4096,
        "embedding_length": WIDTH,
        "embedding_length_out": WIDTH,
        "feed_forward_length": 32,
        "attention.head_count": HEADS,
        "attention.head_count_kv": 2,
        "attention.key_length": 512,
        "attention.key_length_swa": WIDTH,
        "attention.sliding_window": 32,
    }
    for key, value in sizes.items():
        writer.add_uint32(f"gemma4-assistant.{key}", value)
    writer.add_layer_norm_rms_eps(1e-6)

    # This query scores highest with the key that is exactly one position before it.
    back = -(1e4 ** (-np.arange(WIDTH // 2) / (WIDTH // 2)))
    query = np.r_[np.cos(back) - np.sin(back), np.sin(back) + np.cos(back)]
    ones, zeros = np.ones(WIDTH), np.zeros((WIDTH, WIDTH))
    inputs = {"token": [SAME, zeros], "hidden": [zeros, ONE_ON], "values": [0.001 + zeros, zeros]}
    tensors = {
        "nextn.pre_projection": np.hstack(inputs[source]),
        "nextn.post_projection": SAME,
        "token_embd": HEAD,
        "blk.0.attn_q": np.ones((HEADS * WIDTH, WIDTH)),
        "blk.0.attn_q_norm": 2 * query,
        "blk.0.attn_output": np.hstack([ONE_ON, *[zeros] * (HEADS - 1)]),
        "blk.0.post_attention_norm": ones * (source == "values"),
        "blk.0.ffn_down": np.zeros((WIDTH, 32)),
        **dict.fromkeys(["blk.0.ffn_gate", "blk.0.ffn_up"], np.zeros((32, WIDTH))),
        **dict.fromkeys(
            ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm", "blk.0.post_ffw_norm"], ones
        ),
    }
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


# All guesses of a step see the same values, so those can give only one.
@pytest.mark.parametrize(("source", "most"), [("token", 5), ("hidden", 5), ("values", 1)])
def test_an_assistant_that_counts_is_never_wrong(serve, counting_model, source, most):
    write_assistant(counting_model.with_name("mtp-counts-F16.gguf"), source)
    server = serve(counting_model, "-ub", 32, "--draft-max", most)
    for reply in together(
        lambda length: server.complete(list(range(300, 300 + length)), 80), [70, 3]
    ):
        assert reply["tokens"] == list(range(reply["tokens"][0], reply["tokens"][0] + 80))
        assert reply["timings"]["draft_n_accepted"] == reply["timings"]["draft_n"] > 30


def test_an_assistant_is_refused_for_another_model(suri, model, tmp_path):
    assistant = write_assistant(tmp_path / "assistant.gguf", "token")
    assert "only for Gemma 4" in suri("info", model(), "-md", assistant, check=False).stderr
