"""The sizes of well-known models."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Recurrent:
    heads: int
    key_heads: int
    key_size: int
    value_size: int

    @property
    def inner(self) -> int:
        return self.heads * self.value_size

    @property
    def convolved(self) -> int:
        return self.inner + 2 * self.key_heads * self.key_size


@dataclass(frozen=True)
class Shape:
    arch: str
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    ffn: int
    vocab: int
    context: int
    rope_base: float = 10000.0
    tied: bool = False
    experts: int = 0
    experts_used: int = 0
    window: int = 0
    keys: dict[str, Any] = field(default_factory=dict)
    recurrent: Recurrent | None = None
    shared_ffn: int = 0  # beside the experts, for every token
    predicts: int = 0  # one for a multi-token prediction layer
    # Gemma 4's: the layers that store no keys, each layer's own embedding, the global KV heads.
    sharing_layers: int = 0
    layer_width: int = 0
    global_kv_heads: int = 0
    # Flash-Next's: the positions that attention sees, and the rows for each head of n-grams.
    budget: int = 0
    ngram_rows: int = 0

    @property
    def encoder(self) -> bool:
        return "bert" in self.arch

    @property
    def classic(self) -> bool:
        """Learned positions, a bias on every projection, and a feed-forward with no gate."""
        return self.arch in ("bert", "gpt2")


GRANITE = {
    "attention.scale": 0.015625,
    "embedding_scale": 12.0,
    "residual_scale": 0.22,
    "logit_scale": 10.0,
    "rope.scaling.finetuned": True,
    "expert_count": 0,
}
GEMMA = {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
GEMMA4 = {"rope.freq_base_swa": 1e4, "final_logit_softcapping": 30.0}
QWEN35 = {
    "rope.dimension_count": 64,
    "rope.dimension_sections": [11, 11, 10, 0],
    "full_attention_interval": 4,
}
GPT_OSS = {
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 32.0,
    "rope.scaling.original_context_length": 4096,
    "rope.scaling.yarn_truncate": True,  # as llama.cpp computes, whatever a file says
}
SIGMOID_ROUTING = {
    "expert_gating_func": 2,
    "expert_weights_norm": True,
    "expert_weights_scale": 1.8,
    "expert_shared_count": 1,
}
SHAPES = {
    "llama3-8b": Shape("llama", 32, 4096, 32, 8, 128, 14336, 128256, 8192, 5e5),
    "llama3.2-1b": Shape("llama", 16, 2048, 32, 8, 64, 8192, 128256, 131072, 5e5, tied=True),
    "causallm-14b": Shape("llama", 40, 5120, 40, 40, 128, 13696, 152064, 8192),
    "qwen2.5-0.5b": Shape("qwen2", 24, 896, 14, 2, 64, 4864, 151936, 32768, 1e6, tied=True),
    "qwen2.5-3b": Shape("qwen2", 36, 2048, 16, 2, 128, 11008, 151936, 32768, 1e6, tied=True),
    "qwen3-4b": Shape("qwen3", 36, 2560, 32, 8, 128, 9728, 151936, 40960, 1e6, tied=True),
    "qwen3-30b-a3b": Shape(
        "qwen3moe", 48, 2048, 32, 4, 128, 768, 151936, 40960, 1e6, experts=128, experts_used=8
    ),
    "gemma3-4b": Shape(
        "gemma3",
        34,
        2560,
        8,
        4,
        256,
        10240,
        262144,
        131072,
        1e6,
        tied=True,
        window=1024,
        keys=GEMMA,
    ),
    "qwen3.5-4b": Shape(
        "qwen35",
        32,
        2560,
        16,
        4,
        256,
        9216,
        248320,
        262144,
        1e7,
        tied=True,
        keys=QWEN35,
        recurrent=Recurrent(32, 16, 128, 128),
    ),
    "qwen3.8-27b": Shape(
        "qwen35",
        64,
        5120,
        24,
        4,
        256,
        17408,
        248320,
        262144,
        1e7,
        keys=QWEN35,
        recurrent=Recurrent(48, 16, 128, 128),
    ),
    "qwen3.6-35b-a3b": Shape(
        "qwen35moe",
        40,
        2048,
        16,
        2,
        256,
        512,
        248320,
        262144,
        1e7,
        experts=256,
        experts_used=8,
        keys=QWEN35,
        recurrent=Recurrent(32, 16, 128, 128),
        shared_ffn=512,
    ),
    # Its table of n-grams alone has 51 billion numbers; --set ngram_rows=100000 cuts that down.
    "qwen3.8-flash-next": Shape(
        "qwen4exp",
        48,
        2560,
        24,
        2,
        256,
        640,
        248320,
        262144,
        1e7,
        experts=512,
        experts_used=10,
        keys=QWEN35,
        recurrent=Recurrent(48, 16, 128, 128),
        shared_ffn=640,
        budget=2048,
        ngram_rows=20_000_003,
    ),
    "gemma4-e4b": Shape(
        "gemma4",
        42,
        2560,
        8,
        2,
        256,
        10240,
        262144,
        131072,
        1e6,
        tied=True,
        window=512,
        keys=GEMMA4,
        sharing_layers=18,
        layer_width=256,
    ),
    "gemma4-26b": Shape(
        "gemma4",
        30,
        2816,
        16,
        8,
        256,
        704,
        262144,
        262144,
        1e6,
        tied=True,
        experts=128,
        experts_used=8,
        window=1024,
        keys=GEMMA4,
        shared_ffn=2112,
        global_kv_heads=2,
    ),
    "gpt-oss-20b": Shape(
        "gpt-oss",
        24,
        2880,
        64,
        8,
        64,
        2880,
        201088,
        131072,
        1.5e5,
        experts=32,
        experts_used=4,
        window=128,
        keys=GPT_OSS,
    ),
    "nemotron3-nano": Shape(
        "nemotron_h_moe",
        52,
        2688,
        32,
        2,
        128,
        1856,
        131072,
        262144,
        experts=128,
        experts_used=6,
        keys=SIGMOID_ROUTING,
        recurrent=Recurrent(64, 8, 128, 64),
        shared_ffn=3712,
    ),
    "glm4.7-flash": Shape(
        "deepseek2",
        47,
        2048,
        20,
        1,
        256,
        1536,
        154880,
        202752,
        1e6,
        experts=64,
        experts_used=4,
        keys=SIGMOID_ROUTING,
        shared_ffn=1536,
    ),
    "granite4-micro": Shape(
        "granite", 40, 2560, 40, 8, 64, 8192, 100352, 131072, 1e7, tied=True, keys=GRANITE
    ),
    "gpt2": Shape("gpt2", 12, 768, 12, 12, 64, 3072, 50257, 1024, tied=True),
    "nomic-embed": Shape(
        "nomic-bert", 12, 768, 12, 12, 64, 3072, 30522, 2048, 1000.0, keys={"pooling_type": 1}
    ),
    "arctic-embed-l": Shape(
        "bert", 24, 1024, 16, 16, 64, 4096, 250002, 8192, keys={"pooling_type": 2}
    ),
}


def shrink(s: Shape) -> Shape:
    """The same architecture in a few megabytes."""
    heads = 256 // s.head_size if s.encoder else max(4, 256 // s.head_size)
    return replace(
        s,
        layers=12 if s.sharing_layers else 7 if s.window else 4 if s.recurrent else 2,
        width=256,
        heads=heads,
        kv_heads=heads if s.kv_heads == s.heads else 1 if s.arch == "deepseek2" else heads // 2,
        ffn=512,
        vocab=1531,
        experts=min(s.experts, 8),
        experts_used=min(s.experts_used, 2),
        window=min(s.window, 32),
        recurrent=s.recurrent and Recurrent(8, 2, 64, 64),
        shared_ffn=min(s.shared_ffn, 512),
        sharing_layers=min(s.sharing_layers, 6),
        global_kv_heads=min(s.global_kv_heads, 1),
        budget=min(s.budget, 48),
        ngram_rows=min(s.ngram_rows, 251),
    )
