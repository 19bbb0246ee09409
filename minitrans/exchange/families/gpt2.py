"""GPT-2 (Radford et al. 2019): a pre-norm Transformer decoder with learned positions and GELU."""

from collections.abc import Mapping
from typing import Any

from ...models.transformer import TransformerSettings
from .family import Family, Source

ASSUMED: dict[str, list[Any]] = {
    "model_type": ["gpt2"],
    "activation_function": ["gelu_new", "gelu_pytorch_tanh", "relu"],
    "scale_attn_weights": [True],
    "scale_attn_by_inverse_layer_idx": [False],
    "add_cross_attention": [False],
    "quantization_config": [None],
}
NEEDS: dict[str, list[Any]] = {
    "positions": ["learned", "sinusoidal", "none"],  # each is a table, for a bounded context
    "norm": ["layer"],
    "activation": ["gelu", "relu"],
}


def settings(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "width": config["n_embd"],
        "layers": config["n_layer"],
        "heads": config["n_head"],
        "ff_width": config.get("n_inner"),
        "activation": "relu" if config.get("activation_function") == "relu" else "gelu",
        "norm_eps": config.get("layer_norm_epsilon", 1e-5),
        "positions": "learned",
        "max_positions": config["n_positions"],
        "context": config["n_positions"],
        "tie_embeddings": config.get("tie_word_embeddings", True),
        "scale_embeddings": False,
    }


def config(c: TransformerSettings) -> dict[str, Any]:
    return {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "n_embd": c.width,
        "n_layer": c.layers,
        "n_head": c.heads,
        "n_inner": c.ff_width,
        "activation_function": "relu" if c.activation == "relu" else "gelu_new",
        "layer_norm_epsilon": c.norm_eps,
        "n_positions": c.max_positions,
        "tie_word_embeddings": c.tie_embeddings,
        **dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], c.dropout),
    }


def tensors(c: TransformerSettings) -> dict[str, Source]:
    """Its linear maps are (inputs, outputs) like ours, with query, key and value in one."""
    modules = {"ln_f": ["decoder.norm"]}
    for i in range(c.layers):
        attention = f"decoder.blocks.{i}.attention"
        feed_forward = f"decoder.blocks.{i}.feed_forward"
        modules |= {
            f"h.{i}.ln_1": [f"{attention}.norm"],
            f"h.{i}.attn.c_attn": [f"{attention}.branch.{x}" for x in ("query", "key", "value")],
            f"h.{i}.attn.c_proj": [f"{attention}.branch.out"],
            f"h.{i}.ln_2": [f"{feed_forward}.norm"],
            f"h.{i}.mlp.c_fc": [f"{feed_forward}.branch.up"],
            f"h.{i}.mlp.c_proj": [f"{feed_forward}.branch.down"],
        }
    found = {
        "wte.weight": Source(["decoder.embed.table"]),
        "wpe.weight": Source(["decoder.positions.table"]),
    }
    for theirs, paths in modules.items():
        weight = "gain" if "ln_" in theirs else "weight"
        found[f"{theirs}.weight"] = Source([f"{path}.{weight}" for path in paths])
        found[f"{theirs}.bias"] = Source([f"{path}.bias" for path in paths])
    if not c.tie_embeddings:
        found["lm_head.weight"] = Source(["decoder.head.table"])
    return found


GPT2 = Family("GPT-2", "transformer.", ASSUMED, settings, tensors, NEEDS, config)
