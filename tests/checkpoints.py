"""Tiny random transformers checkpoints, one for each architecture and way of saving it.

    model = save_checkpoint("gemma3", folder)
    expected = logprobs(model, harness.tokens(70))

transformers' own initial weights hide faults: attention is uniform, norms are ones and biases are
zeros. These make every tensor and setting move the result, given a prompt of 70 tokens or so.
"""

import itertools
import json
import re
import string
from copy import deepcopy
from dataclasses import dataclass

import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

VOCABULARY = 1536
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
}
END = {"bos_token_id": 1500, "eos_token_id": 1500, "pad_token_id": None}
ROTARY = SIZES | END | {"intermediate_size": 96, "num_key_value_heads": 2, "rms_norm_eps": 1e-2}
GPT2 = SIZES | END | {"layer_norm_epsilon": 1e-2}
ENCODER = SIZES | {"intermediate_size": 96, "layer_norm_eps": 1e-2}
ROBERTA = ENCODER | {"type_vocab_size": 1, "max_position_embeddings": 258}
BIASES = {"attention_bias": True, "mlp_bias": True}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN3 = ROTARY | {"head_dim": 32}
QWEN3_MOE = QWEN3 | {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
}
GEMMA = ROTARY | {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16}
GEMMA2 = GEMMA | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 6.0}
GEMMA3 = GEMMA | {
    "num_hidden_layers": 7,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 5000.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
    },
}
GRANITE = ROTARY | {
    "attention_multiplier": 0.18,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
}
GRANITE4 = GRANITE | {
    "layer_types": ["attention"] * 2,
    "position_embedding_type": "rope",
    "num_local_experts": 0,
    "num_experts_per_tok": 0,
    "shared_intermediate_size": 128,
    "tie_word_embeddings": True,
}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "image_size": 16,
    "patch_size": 8,
}


def rope(kind="default", **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}}


LINEAR = rope("linear", factor=4.0)
YARN = rope("yarn", factor=4.0, original_max_position_embeddings=64)
YARN_SCALED = rope("yarn", factor=4.0, original_max_position_embeddings=64, attention_factor=0.9)
LLAMA3 = rope(
    "llama3",
    factor=8.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=64,
)
# transformers turns to the long factors once a sequence passes 64 tokens.
LONGROPE = {"original_max_position_embeddings": 64} | rope(
    "longrope",
    partial_rotary_factor=0.75,
    short_factor=[1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
    long_factor=[1.5, 2.0, 3.0, 4.0, 6.0, 8.0],
)

# The newer families have sizes that are not multiples of 16, and unequal wherever they may be.
AWKWARD = ROTARY | {
    "hidden_size": 72,
    "intermediate_size": 88,
    "num_attention_heads": 6,
    "num_hidden_layers": 3,
}
HEADS = AWKWARD | {"head_dim": 24}
MIXTURE = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 20}
GROUPED_EXPERTS = {
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "n_shared_experts": 2,
    "moe_intermediate_size": 20,
    "routed_scaling_factor": 1.7,
}
DELTA = HEADS | {
    "num_hidden_layers": 4,
    "full_attention_interval": 3,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 20,
    "linear_value_head_dim": 20,
    "linear_conv_kernel_dim": 3,
}
QWEN35 = DELTA | rope(partial_rotary_factor=0.5, mrope_section=[2, 2, 2])
QWEN35_EXPERTS = MIXTURE | {"shared_expert_intermediate_size": 28}
QWEN3_NEXT = DELTA | QWEN35_EXPERTS | rope(partial_rotary_factor=0.25)
QWEN4EXP = (QWEN35 | QWEN35_EXPERTS) | {
    "output_gate_type": "sigmoid",
    "hc_count": 3,
    "hc_lowrank": 22,
    "ple_layer_ids": [2],
    "ple_embed_dim": 60,
    "heads_per_ngram": 3,
    "ngram_vocab_size_base": 200,
    "make_ngram_vocab_size_divisible_by": 10,
    "split_ngram_parts": 7,
    "indexer_n_heads": 7,  # with few, many blocks score zero, and torch breaks ties its own way
    "indexer_kv_heads": 1,
    "indexer_head_dim": 18,
    "indexer_budget": 24,
    "indexer_compress_ratio": 4,
}
QWEN4EXP_LONGER = QWEN4EXP | {
    "num_hidden_layers": 3,
    "ple_layer_ids": [1],
    "ngram_size": 4,
    "heads_per_ngram": 2,
    "ple_conv_kernel_size": 3,
    "indexer_compress_ratio": 8,
}
GEMMA4 = HEADS | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 16,
    "global_head_dim": 40,
    "final_logit_softcapping": 6.0,
    "pad_token_id": 1501,
    "rope_parameters": {
        "full_attention": {
            "rope_type": "proportional",
            "partial_rotary_factor": 0.25,
            "rope_theta": 5000.0,
        },
        "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
    },
}
GEMMA4_SHARED = GEMMA4 | {
    "num_hidden_layers": 8,
    "layer_types": ["sliding_attention", "full_attention"] * 4,
    "num_kv_shared_layers": 4,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 12,
    "vocab_size_per_layer_input": VOCABULARY,
}
KEYS_AS_VALUES = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_DENSE = GEMMA4 | {"hidden_size_per_layer_input": 0, "final_logit_softcapping": None}
GEMMA4_MOE = KEYS_AS_VALUES | {
    "hidden_size_per_layer_input": 0,
    "enable_moe_block": True,
    "num_experts": 6,
    "top_k_experts": 2,
    "moe_intermediate_size": 20,
    "use_bidirectional_attention": "vision",
}
GPT_OSS = HEADS | {"num_local_experts": 6, "num_experts_per_tok": 2, "sliding_window": 16}
YARN_UNROUNDED = rope("yarn", factor=4.0, original_max_position_embeddings=64, truncate=False)
MINISTRAL3 = HEADS | rope(
    "yarn",
    factor=16.0,
    original_max_position_embeddings=16,
    mscale=1.0,
    mscale_all_dim=0.7,
    llama_4_scaling_beta=0.3,
)
DEVSTRAL = HEADS | rope(
    "yarn",
    factor=4.0,
    original_max_position_embeddings=64,
    beta_fast=4.0,
    mscale=1.0,
    mscale_all_dim=0.0,
    llama_4_scaling_beta=0.0,
)
LATENT = (AWKWARD | GROUPED_EXPERTS) | {
    "num_key_value_heads": 6,
    "q_lora_rank": 28,
    "kv_lora_rank": 36,
    "qk_rope_head_dim": 12,
    "qk_nope_head_dim": 20,
    "v_head_dim": 24,
    "first_k_dense_replace": 1,
    # transformers gives the two latent norms 1e-6 whatever this says, and GGUF has one key for all.
    "rms_norm_eps": 1e-5,
}
DEEPSEEK = (LATENT | {"q_lora_rank": None, "norm_topk_prob": False}) | rope(
    "yarn", factor=4.0, original_max_position_embeddings=64, mscale=0.8, mscale_all_dim=0.8
)
GLM_OCR = HEADS | rope(partial_rotary_factor=0.5, mrope_section=[1, 2, 3])
GLM4_MOE = HEADS | GROUPED_EXPERTS | rope() | {"attention_bias": True, "use_qk_norm": True}
LFM2 = (AWKWARD | rope()) | {
    "layer_types": ["conv", "full_attention", "conv"],
    "norm_eps": 1e-2,
    "rms_norm_eps": None,
    "conv_L_cache": 4,
}
LFM2_ADJUSTED = LFM2 | {"block_ffn_dim_multiplier": 1.3, "block_multiple_of": 20}
GRANITE_HYBRID = (GRANITE4 | AWKWARD) | {
    "layer_types": ["mamba", "attention", "mamba"],
    "shared_intermediate_size": 88,
    "mamba_n_heads": 12,
    "mamba_n_groups": 2,
    "mamba_d_state": 18,  # llama.cpp b9222 wants it to divide the channels
    "mamba_d_conv": 3,
    "mamba_chunk_size": 16,
}
GRANITE_HYBRID_MOE = (GRANITE_HYBRID | EXPERTS) | {
    "intermediate_size": 20,
    "position_embedding_type": "nope",
}
NEMOTRON = HEADS | {
    "hybrid_override_pattern": "M-*M-",
    "num_hidden_layers": 5,
    "mamba_num_heads": 6,
    "mamba_head_dim": 20,
    "n_groups": 2,
    "ssm_state_size": 12,
    "conv_kernel": 3,
    "chunk_size": 16,
    "layer_norm_epsilon": 1e-2,
    "rms_norm_eps": None,
}
NEMOTRON_MOE = (NEMOTRON | GROUPED_EXPERTS) | {
    "hybrid_override_pattern": "ME*ME",
    "n_shared_experts": 1,
    "moe_shared_expert_intermediate_size": 28,
}
MUSE = (HEADS | rope()) | {
    "num_hidden_layers": 5,
    "sliding_window": 16,
    "qk_scale_factor": 1.4,
    "output_multiplier": 0.7,
    "final_logit_softcapping": 6.0,
}

GEMMA3_TOWER = {"vision_config": VISION, "mm_tokens_per_image": 4}
TOWER = {"vision_config": VISION}
PIXTRAL_TOWER = {"vision_config": VISION | {"model_type": "pixtral"}, "tie_word_embeddings": False}
SMALL_TOWER = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 1}
QWEN_TOWER = {"vision_config": SMALL_TOWER | {"out_hidden_size": 72}}
GEMMA4_TOWERS = {
    "vision_config": VISION | {"num_key_value_heads": 1, "position_embedding_size": 4},
    "audio_config": VISION | {"output_proj_dims": 16},
}
UNIFIED_TOWERS = {
    "vision_config": {"patch_size": 2, "mm_embed_dim": 16, "output_proj_dims": 16},
    "audio_config": {"audio_embed_dim": 16},
}
MUSE_TOWER = TOWER | {"out_hidden_size": 64, "projector_hidden_size": 16}


@dataclass(frozen=True)
class Recipe:
    model_class: str
    config: dict
    pooling: str | None = None
    """The mode in sentence-transformers' files: mean_tokens, cls_token or lasttoken."""
    old_config: bool = False
    """Write rope_theta and rope_scaling, as transformers 4 did."""
    fused: bool = False
    """Keep the experts fused, as they are in memory."""
    wrapper: dict | None = None
    """The settings of a multimodal model, beside its text_config."""
    dense: tuple[tuple[int, bool], ...] = ()
    """For each Dense module after the pooling, its outputs and whether it has a bias."""


DECODERS = {
    "llama": Recipe("LlamaForCausalLM", ROTARY | rope()),
    "llama-tied": Recipe("LlamaForCausalLM", ROTARY | {"tie_word_embeddings": True}),
    "llama-biases": Recipe("LlamaForCausalLM", ROTARY | BIASES),
    "llama-linear": Recipe("LlamaForCausalLM", ROTARY | LINEAR, old_config=True),
    "llama-yarn": Recipe("LlamaForCausalLM", ROTARY | YARN_SCALED),
    "llama3": Recipe("LlamaForCausalLM", ROTARY | LLAMA3),
    "llama3-old": Recipe("LlamaForCausalLM", ROTARY | LLAMA3, old_config=True),
    "mistral": Recipe("MistralForCausalLM", ROTARY | {"head_dim": 32, "sliding_window": None}),
    "mixtral": Recipe("MixtralForCausalLM", ROTARY | EXPERTS),
    "mixtral-fused": Recipe("MixtralForCausalLM", ROTARY | EXPERTS, fused=True),
    "qwen2": Recipe("Qwen2ForCausalLM", ROTARY | rope()),
    "qwen2-yarn": Recipe("Qwen2ForCausalLM", ROTARY | YARN, old_config=True),
    "gpt2": Recipe("GPT2LMHeadModel", GPT2),
    "qwen3": Recipe("Qwen3ForCausalLM", QWEN3),
    "qwen3moe": Recipe("Qwen3MoeForCausalLM", QWEN3_MOE),
    "qwen3moe-fused": Recipe("Qwen3MoeForCausalLM", QWEN3_MOE, fused=True),
    "gemma2": Recipe("Gemma2ForCausalLM", GEMMA2),
    "gemma3": Recipe("Gemma3ForCausalLM", GEMMA3),
    "gemma3-old": Recipe("Gemma3ForCausalLM", GEMMA3 | {"sliding_window_pattern": 3}, None, True),
    "gemma3-vision": Recipe("Gemma3ForConditionalGeneration", GEMMA3, wrapper=GEMMA3_TOWER),
    "granite": Recipe("GraniteForCausalLM", GRANITE),
    "granite4": Recipe("GraniteMoeHybridForCausalLM", GRANITE4),
    "granitemoe": Recipe("GraniteMoeForCausalLM", GRANITE | EXPERTS),
    "granitemoe-fused": Recipe("GraniteMoeForCausalLM", GRANITE | EXPERTS, fused=True),
    "phi3": Recipe("Phi3ForCausalLM", ROTARY | {"original_max_position_embeddings": 256}),
    "phi3-longrope": Recipe("Phi3ForCausalLM", ROTARY | LONGROPE),
    "qwen35": Recipe("Qwen3_5ForCausalLM", QWEN35),
    "qwen35-vision": Recipe("Qwen3_5ForConditionalGeneration", QWEN35, wrapper=QWEN_TOWER),
    "qwen35moe": Recipe("Qwen3_5MoeForCausalLM", QWEN35 | QWEN35_EXPERTS),
    "qwen35moe-vision": Recipe(
        "Qwen3_5MoeForConditionalGeneration",
        QWEN35 | QWEN35_EXPERTS,
        fused=True,
        wrapper=QWEN_TOWER,
    ),
    "qwen3next": Recipe("Qwen3NextForCausalLM", QWEN3_NEXT),
    "qwen4exp": Recipe("Qwen4ExpForCausalLM", QWEN4EXP),
    "qwen4exp-vision": Recipe(
        "Qwen4ExpForConditionalGeneration", QWEN4EXP_LONGER, fused=True, wrapper=QWEN_TOWER
    ),
    "gemma4": Recipe("Gemma4ForCausalLM", GEMMA4_DENSE),
    "gemma4-shared": Recipe("Gemma4ForConditionalGeneration", GEMMA4_SHARED, wrapper=GEMMA4_TOWERS),
    "gemma4-moe": Recipe("Gemma4ForCausalLM", GEMMA4_MOE),
    "gemma4-unified": Recipe(
        "Gemma4UnifiedForConditionalGeneration", KEYS_AS_VALUES, wrapper=UNIFIED_TOWERS
    ),
    "gpt-oss": Recipe("GptOssForCausalLM", GPT_OSS | YARN),
    "gpt-oss-unrounded": Recipe("GptOssForCausalLM", GPT_OSS | YARN_UNROUNDED, old_config=True),
    "ministral3": Recipe("Ministral3ForCausalLM", MINISTRAL3),
    "ministral3-vision": Recipe(
        "Mistral3ForConditionalGeneration",
        DEVSTRAL | {"model_type": "ministral3"},
        wrapper=PIXTRAL_TOWER,
    ),
    "mistral3-vision": Recipe(
        "Mistral3ForConditionalGeneration",
        HEADS | {"model_type": "mistral", "sliding_window": None},
        wrapper=PIXTRAL_TOWER,
    ),
    "glm4moelite": Recipe("Glm4MoeLiteForCausalLM", LATENT | rope()),
    "deepseek3": Recipe("DeepseekV3ForCausalLM", DEEPSEEK),
    "glm4": Recipe("Glm4ForCausalLM", HEADS | rope()),
    "glm-ocr": Recipe("GlmOcrForConditionalGeneration", GLM_OCR, wrapper=QWEN_TOWER),
    "glm4moe": Recipe("Glm4MoeForCausalLM", GLM4_MOE),
    "lfm2": Recipe("Lfm2ForCausalLM", LFM2_ADJUSTED),
    "lfm2moe": Recipe("Lfm2MoeForCausalLM", LFM2 | MIXTURE | {"num_dense_layers": 1}),
    "granitehybrid": Recipe("GraniteMoeHybridForCausalLM", GRANITE_HYBRID),
    "granitehybrid-moe": Recipe("GraniteMoeHybridForCausalLM", GRANITE_HYBRID_MOE),
    "nemotron-h": Recipe("NemotronHForCausalLM", NEMOTRON),
    "nemotron-h-moe": Recipe("NemotronHForCausalLM", NEMOTRON_MOE),
    "nemotron-h-latent": Recipe(
        "NemotronHForCausalLM", NEMOTRON_MOE | {"moe_latent_size": 36}, fused=True
    ),
    "muse-glimmer": Recipe("MuseGlimmerForConditionalGeneration", MUSE, wrapper=MUSE_TOWER),
}
EMBEDDING_GEMMA = GEMMA3 | {"hidden_size": 72, "use_bidirectional_attention": True}
MPNET = ENCODER | {"hidden_size": 60, "num_attention_heads": 3, "max_position_embeddings": 258}
MODERNBERT = SIZES | {
    "hidden_size": 60,
    "num_attention_heads": 3,
    "num_hidden_layers": 5,
    "intermediate_size": 44,
    "norm_eps": 1e-2,
    "local_attention": 12,
    "rope_parameters": {
        "full_attention": {"rope_type": "default", "rope_theta": 5000.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
    },
    **dict.fromkeys(("bos_token_id", "cls_token_id"), 1501),
    **dict.fromkeys(("eos_token_id", "sep_token_id"), 1502),
    "pad_token_id": 1500,
}
MODERNBERT_VARIANT = MODERNBERT | {
    "local_attention": 7,
    "global_attn_every_n_layers": 2,
    "hidden_activation": "silu",
    "classifier_activation": "silu",
    **dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), True),
}
EMBEDDERS = {
    "bert": Recipe("BertModel", ENCODER, "mean_tokens"),
    "xlm-roberta": Recipe("XLMRobertaModel", ROBERTA, "cls_token"),
    "nomic-bert": Recipe("NomicBertModel", ENCODER | rope(), "mean_tokens"),
    "qwen3-embedding": Recipe("Qwen3Model", QWEN3, "lasttoken"),
    "bert-dense": Recipe("BertModel", ENCODER, "mean_tokens", dense=((24, True),)),
    "embeddinggemma": Recipe(
        "Gemma3TextModel", EMBEDDING_GEMMA, "mean_tokens", dense=((104, False), (72, False))
    ),
    "modernbert": Recipe("ModernBertModel", MODERNBERT, "cls_token"),
    "modernbert-variant": Recipe("ModernBertModel", MODERNBERT_VARIANT, "mean_tokens"),
    "mpnet": Recipe("MPNetModel", MPNET, "mean_tokens"),
}
RERANKERS = {
    "bert-reranker": Recipe("BertForSequenceClassification", ENCODER | {"num_labels": 1}),
    "xlm-roberta-reranker": Recipe(
        "XLMRobertaForSequenceClassification", ROBERTA | {"num_labels": 1}
    ),
    "modernbert-reranker": Recipe(
        "ModernBertForSequenceClassification",
        MODERNBERT | {"num_labels": 1, "classifier_pooling": "mean"},
    ),
    "modernbert-variant-reranker": Recipe(
        "ModernBertForSequenceClassification",
        MODERNBERT_VARIANT | {"num_labels": 1, "classifier_pooling": "cls"},
    ),
    "mpnet-reranker": Recipe("MPNetForSequenceClassification", MPNET | {"num_labels": 1}),
}
RECIPES = DECODERS | EMBEDDERS | RERANKERS


def words(count):
    """Words of two letters and then three, each a shorter one plus a letter."""
    spellings = (itertools.product(string.ascii_lowercase, repeat=size) for size in (2, 3))
    return ["".join(word) for word in itertools.islice(itertools.chain(*spellings), count)]


def byte_level_tokenizer():
    """Ids below 256 are those bytes. The model has more rows than there are tokens."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = itertools.count(256)
    pieces = [chr(byte if byte in printable else next(others)) for byte in range(256)]
    merged = words(1500 - 256)
    ids = {piece: index for index, piece in enumerate(pieces + merged)}
    tokenizer = tokenizers.Tokenizer(models.BPE(ids, [(word[:-1], word[-1]) for word in merged]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    # llama.cpp looks for all four in any model with "phi3" in its name.
    tokenizer.add_special_tokens(["<|endoftext|>", "<s>", "</s>", "<unk>"])
    return tokenizer, {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>"}


def framed_byte_level_tokenizer():
    tokenizer, _ = byte_level_tokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>",
        pair="<s> $A </s> $B </s>",
        special_tokens=[("<s>", 1501), ("</s>", 1502)],
    )
    return tokenizer, {"cls_token": "<s>", "sep_token": "</s>"}


def wordpiece_tokenizer():
    special = {
        f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")
    }
    letters = list(string.ascii_lowercase)
    pieces = [*special.values(), *letters, *(f"##{letter}" for letter in letters)]
    pieces += words(VOCABULARY - len(pieces))
    ids = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer, special


def unigram_tokenizer():
    special = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    pieces = [*special.values(), "▁", *string.ascii_lowercase]
    pieces += [f"▁{word}" for word in words(VOCABULARY - len(pieces))]
    scored = [(piece, -5 - index / 1000) for index, piece in enumerate(pieces)]
    tokenizer = tokenizers.Tokenizer(models.Unigram(scored, unk_id=3))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>",
        pair="<s> $A </s> </s> $B </s>",
        special_tokens=[("<s>", 0), ("</s>", 2)],
    )
    return tokenizer, special | {"cls_token": "<s>", "sep_token": "</s>"}


def save_tokenizer(model_type, folder):
    make = {
        "bert": wordpiece_tokenizer,
        "nomic_bert": wordpiece_tokenizer,
        "mpnet": wordpiece_tokenizer,
        "modernbert": framed_byte_level_tokenizer,
        "xlm-roberta": unigram_tokenizer,
    }.get(model_type, byte_level_tokenizer)
    tokenizer, special = make()
    tokenizer.add_special_tokens(list(special.values()))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(special))


@torch.no_grad()
def randomize(model):
    is_gemma = model.config.model_type.startswith("gemma")
    for name, values in model.named_parameters():
        owner = model.get_submodule(name.rpartition(".")[0])
        if name.endswith("bias"):
            values.normal_(0, 0.3)
        elif name.endswith("A_log"):
            values.normal_(-3, 0.7)  # states last for tens of tokens
        elif name.endswith("sinks"):
            values.normal_(3, 1)  # to be felt beside 70 keys
        elif name.endswith("q_norm.weight") and model.config.model_type.startswith("gemma4"):
            values.normal_(0.3, 0.1)  # nothing else scales its scores down
        elif values.ndim == 1:
            values.normal_(values.mean().round(), 0.3)  # some norms add the one themselves
        elif type(owner).__name__ == "GptOssExperts":
            # Inputs by outputs, and large enough to meet the clamp at 7.
            values.normal_(0, (4 if "gate_up" in name else 0.1) * values.shape[1] ** -0.5)
        elif isinstance(owner, torch.nn.Embedding):
            values.normal_(0, 0.15 if is_gemma else 0.3)
        else:
            inputs = values.shape[0 if type(owner).__name__ == "Conv1D" else -1]
            values.normal_(0, 1.3 * inputs**-0.5)
    for name, values in model.named_buffers():
        if name.endswith("bias"):
            values.normal_(0, 0.15)  # of a router, beside scores from 0 to 1
        elif name.endswith("layer_scalar"):
            values.uniform_(0.6, 1.4)


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def edit_tensors(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


def to_old_config(config):
    settings = config.pop("rope_parameters")
    if "sliding_attention" in settings:
        config["rope_local_base_freq"] = settings["sliding_attention"]["rope_theta"]
        settings = settings["full_attention"]
        del config["layer_types"]
    config["rope_theta"] = settings.pop("rope_theta")
    config["rope_scaling"] = {"type": settings.pop("rope_type"), **settings}


def add_prediction_layer(folder):
    """transformers has no such layers. This one is a copy of the last layer that attends, whose
    number is returned, and new tensors around it."""
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", config)
    width, layers = text["hidden_size"], text["num_hidden_layers"]
    tensors = load_file(folder / "model.safetensors")
    projections = (re.fullmatch(r"(.*layers\.)(\d+)\.self_attn\.o_proj.weight", n) for n in tensors)
    copied, stem = max((int(found[2]), found[1]) for found in projections if found)
    if config["model_type"].startswith("qwen"):
        text["mtp_num_hidden_layers"] = 1
        layer, norms = "mtp.layers.0.", ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")
        shapes = {"mtp.fc": (width, 2 * width)} | {f"mtp.{norm}": (width,) for norm in norms}
    else:
        text["num_nextn_predict_layers"] = 1
        layer, norms = f"{stem}{layers}.", ("enorm", "hnorm", "shared_head.norm")
        shapes = {f"{layer}eh_proj": (width, 2 * width)} | {
            layer + norm: (width,) for norm in norms
        }
        shapes |= {
            layer + name: (VOCABULARY, width) for name in ("embed_tokens", "shared_head.head")
        }
    for name in [name for name in tensors if name.startswith(f"{stem}{copied}.")]:
        tensors[name.replace(f"{stem}{copied}.", layer)] = tensors[name].clone()
    torch.manual_seed(1)
    tensors |= {f"{name}.weight": 0.1 * torch.randn(shape) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return copied


def save_pooling(mode, folder):
    modules = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    listed = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"}
        for path, kind in modules.items()
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{mode}": True}))


def save_dense_modules(sizes, inputs, folder):
    """Puts them after the pooling, and returns them as one module."""
    layers, listed = torch.nn.Sequential(), json.loads((folder / "modules.json").read_text())
    for number, (outputs, bias) in enumerate(sizes, 2):
        layers.append(torch.nn.Linear(inputs, outputs, bias))
        path = folder / f"{number}_Dense"
        path.mkdir()
        save_file(layers[-1].state_dict(prefix="linear."), path / "model.safetensors")
        config = {"in_features": inputs, "out_features": outputs, "bias": bias}
        config["activation_function"] = "torch.nn.modules.linear.Identity"
        (path / "config.json").write_text(json.dumps(config))
        listed.insert(number, {"path": path.name, "type": "sentence_transformers.models.Dense"})
        inputs = outputs
    (folder / "modules.json").write_text(json.dumps(listed))
    return layers


def save_checkpoint(name, folder, dtype=torch.float32, shard_size="1GB", **overrides):
    """Saves RECIPES[name] in `folder`, and returns the model with the saved values in float32."""
    recipe = RECIPES[name]
    model_class = getattr(transformers, recipe.model_class)
    settings = deepcopy(recipe.config | overrides)
    if recipe.wrapper:
        settings = {"text_config": settings} | deepcopy(recipe.wrapper)
    # Only the eager implementation applies Gemma 2's soft cap.
    config = model_class.config_class(**settings, attn_implementation="eager")
    torch.manual_seed(0)
    model = model_class(config).eval()
    randomize(model)
    for values in model.parameters():  # not model.to(), which would round the rotary frequencies
        values.data = values.data.to(dtype)
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder, max_shard_size=shard_size, save_original_format=not recipe.fused)
    save_tokenizer(config.model_type, folder)
    if recipe.old_config:
        edit_json(folder / "config.json", to_old_config)
    if recipe.pooling:
        save_pooling(recipe.pooling, folder)
        model.after_pooling = save_dense_modules(recipe.dense, config.hidden_size, folder)
    return model.float()


@torch.no_grad()
def logprobs(model, tokens):
    """The next token's distribution after each of `tokens`, as [token, vocabulary]."""
    return model(torch.tensor([tokens]), use_cache=False).logits[0].log_softmax(-1).numpy()


@torch.no_grad()
def embedding(name, model, tokens):
    """The pooled vector, of unit length, of one of EMBEDDERS."""
    states = model(torch.tensor([tokens])).last_hidden_state[0]
    pooled = {"mean_tokens": states.mean(0), "cls_token": states[0], "lasttoken": states[-1]}
    vector = model.after_pooling(pooled[RECIPES[name].pooling])
    return torch.nn.functional.normalize(vector, dim=0).numpy()


@torch.no_grad()
def score(model, tokens, token_types=None):
    """The relevance that one of RERANKERS gives. The token types are zeros by default."""
    types = torch.tensor([token_types or [0] * len(tokens)])
    return model(torch.tensor([tokens]), token_type_ids=types).logits.item()
