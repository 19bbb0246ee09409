"""Llama (Touvron et al. 2023) and its kin: a pre-norm Transformer decoder with RMSNorm, rotary
positions, SwiGLU, grouped-query attention and no biases.

StarCoder2 (Lozhkov et al. 2024) is the same with LayerNorm and a plain feed-forward block. That is
the language model which `train` makes by default, so it leaves under that name.
"""

from collections.abc import Mapping
from typing import Any

from ...limits import MAX_CONTEXT
from ...models.transformer import TransformerSettings
from .family import Family, Source, refuse_unless

ASSUMED: dict[str, list[Any]] = {
    "model_type": ["llama", "mistral"],
    "hidden_act": ["silu", "swish"],
    "rope_scaling": [None],
    "rope_interleaved": [False],
    "partial_rotary_factor": [1],
    "quantization_config": [None],
}
NEEDS: dict[str, list[Any]] = {"positions": ["rotary"], "norm": ["rms"], "activation": ["swiglu"]}


def settings(config: Mapping[str, Any]) -> dict[str, Any]:
    rope = config.get("rope_parameters") or {}
    refuse_unless("rope_parameters.rope_type", rope.get("rope_type", "default"), ["default"])
    refuse_unless(
        "rope_parameters.partial_rotary_factor", rope.get("partial_rotary_factor", 1), [1]
    )
    window = config.get("sliding_window", 4096 if config.get("model_type") == "mistral" else None)
    refuse_unless("sliding_window", window, [None])
    bias = config.get("attention_bias", False)
    refuse_unless("mlp_bias", config.get("mlp_bias", False), [bias])
    return {
        "width": config["hidden_size"],
        "layers": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "kv_heads": config.get("num_key_value_heads"),
        "head_width": config.get("head_dim"),
        "ff_width": config["intermediate_size"],
        "activation": "swiglu",
        "bias": bias,
        "norm": "rms",
        "norm_eps": config.get("rms_norm_eps", 1e-6),
        "positions": "rotary",
        "rotary_base": rope.get("rope_theta", config.get("rope_theta", 10_000)),
        "context": min(config.get("max_position_embeddings", 2048), MAX_CONTEXT),
        "tie_embeddings": config.get("tie_word_embeddings", False),
        "scale_embeddings": False,
    }


def config(c: TransformerSettings) -> dict[str, Any]:
    return _shape(c) | {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "hidden_act": "silu",
        "rms_norm_eps": c.norm_eps,
        "attention_bias": c.bias,
        "mlp_bias": c.bias,
    }


def _shape(c: TransformerSettings) -> dict[str, Any]:
    return {
        "hidden_size": c.width,
        "num_hidden_layers": c.layers,
        "num_attention_heads": c.heads,
        "num_key_value_heads": c.kv_heads,
        "head_dim": c.head_width,
        "intermediate_size": c.ff_width,
        "rope_theta": c.rotary_base,
        "max_position_embeddings": c.max_positions,
        "tie_word_embeddings": c.tie_embeddings,
    }


def tensors(c: TransformerSettings) -> dict[str, Source]:
    """Its linear maps are (outputs, inputs): the transposes of ours."""
    found = {"embed_tokens.weight": Source(["decoder.embed.table"])}
    value = "value" if c.kv_heads in (None, c.heads) else "value.linear"
    linears = {
        "self_attn.q_proj": "attention.branch.query.linear",
        "self_attn.k_proj": "attention.branch.key.linear",
        "self_attn.v_proj": f"attention.branch.{value}",
        "self_attn.o_proj": "attention.branch.out",
    }
    gated = {"gate_proj": "gate", "up_proj": "up", "down_proj": "down"}
    mlp = gated if c.activation == "swiglu" else {"c_fc": "up", "c_proj": "down"}
    linears |= {f"mlp.{theirs}": f"feed_forward.branch.{ours}" for theirs, ours in mlp.items()}
    norms = {"norm": "decoder.norm"}
    for i in range(c.layers):
        block = f"decoder.blocks.{i}"
        norms[f"layers.{i}.input_layernorm"] = f"{block}.attention.norm"
        norms[f"layers.{i}.post_attention_layernorm"] = f"{block}.feed_forward.norm"
        for theirs, ours in linears.items():
            found[f"layers.{i}.{theirs}.weight"] = Source([f"{block}.{ours}.weight"], True)
            if c.bias:
                found[f"layers.{i}.{theirs}.bias"] = Source([f"{block}.{ours}.bias"])
    for theirs, ours in norms.items():
        found[f"{theirs}.weight"] = Source([f"{ours}.gain"])
        if c.norm == "layer":
            found[f"{theirs}.bias"] = Source([f"{ours}.bias"])
    if not c.tie_embeddings:
        found["lm_head.weight"] = Source(["decoder.head.table"])
    return found


def _starcoder2_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    return settings(config) | {
        "activation": "relu" if config.get("hidden_act") == "relu" else "gelu",
        "bias": config.get("use_bias", True),
        "norm": "layer",
        "norm_eps": config.get("norm_epsilon", 1e-5),
        "tie_embeddings": config.get("tie_word_embeddings", True),
    }


def _starcoder2_config(c: TransformerSettings) -> dict[str, Any]:
    return _shape(c) | {
        "model_type": "starcoder2",
        "architectures": ["Starcoder2ForCausalLM"],
        "hidden_act": "relu" if c.activation == "relu" else "gelu_pytorch_tanh",
        "norm_epsilon": c.norm_eps,
        "use_bias": c.bias,
    }


LLAMA = Family("a Llama-style model", "model.", ASSUMED, settings, tensors, NEEDS, config)
STARCODER2 = Family(
    "StarCoder2",
    "model.",
    ASSUMED | {"model_type": ["starcoder2"], "hidden_act": ["gelu_pytorch_tanh", "relu"]},
    _starcoder2_settings,
    tensors,
    NEEDS | {"norm": ["layer"], "activation": ["gelu", "relu"]},
    _starcoder2_config,
)
