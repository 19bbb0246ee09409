"""Llama (Touvron et al. 2023) and its kin: a pre-norm Transformer decoder with RMSNorm, rotary
positions, SwiGLU, grouped-query attention and no biases."""

from collections.abc import Mapping
from typing import Any

from ..limits import MAX_CONTEXT
from .foreign import Family, Source, refuse_unless
from .transformer import TransformerSettings

ASSUMED: dict[str, list[Any]] = {
    "model_type": ["llama", "mistral"],
    "hidden_act": ["silu", "swish"],
    "rope_scaling": [None],
    "rope_interleaved": [False],
    "partial_rotary_factor": [1],
    "quantization_config": [None],
}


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


def tensors(c: TransformerSettings) -> dict[str, Source]:
    """Its linear maps are (outputs, inputs): the transposes of ours."""
    found = {
        "embed_tokens.weight": Source(["decoder.embed.table"]),
        "norm.weight": Source(["decoder.norm.gain"]),
    }
    value = "value" if c.kv_heads in (None, c.heads) else "value.linear"
    linears = {
        "self_attn.q_proj": "attention.branch.query.linear",
        "self_attn.k_proj": "attention.branch.key.linear",
        "self_attn.v_proj": f"attention.branch.{value}",
        "self_attn.o_proj": "attention.branch.out",
        "mlp.gate_proj": "feed_forward.branch.gate",
        "mlp.up_proj": "feed_forward.branch.up",
        "mlp.down_proj": "feed_forward.branch.down",
    }
    norms = {"input_layernorm": "attention.norm", "post_attention_layernorm": "feed_forward.norm"}
    for i in range(c.layers):
        block = f"decoder.blocks.{i}"
        for theirs, ours in norms.items():
            found[f"layers.{i}.{theirs}.weight"] = Source([f"{block}.{ours}.gain"])
        for theirs, ours in linears.items():
            found[f"layers.{i}.{theirs}.weight"] = Source([f"{block}.{ours}.weight"], True)
            if c.bias:
                found[f"layers.{i}.{theirs}.bias"] = Source([f"{block}.{ours}.bias"])
    if not c.tie_embeddings:
        found["lm_head.weight"] = Source(["decoder.head.table"])
    return found


LLAMA = Family("a Llama-style model", "model.", ASSUMED, settings, tensors)
