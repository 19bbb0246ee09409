"""Llama (Touvron et al. 2023) and its kin: a pre-norm Transformer decoder with RMSNorm, rotary
positions, SwiGLU, grouped-query attention and no biases.

StarCoder2 (Lozhkov et al. 2024) is the same with LayerNorm and a plain feed-forward block. That is
the language model which `train` makes by default, so it leaves under that name.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .family import Family, Field, refuse_unless


class LlamaFamily(Family):
    def read(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Newer files gather the fields of the rotary positions in `rope_parameters`."""
        ours = super().read({**config, **(config.get("rope_parameters") or {})})
        usual_window = 4096 if config.get("model_type") == "mistral" else None
        refuse_unless("sliding_window", config.get("sliding_window", usual_window), [None])
        bias = config.get("attention_bias", False)
        refuse_unless("mlp_bias", config.get("mlp_bias", False), [bias])
        return ours


LLAMA = LlamaFamily(
    title="a Llama-style model",
    architecture="LlamaForCausalLM",
    prefix="model.",
    assumed={
        "model_type": ["llama", "mistral"],
        "hidden_act": ["silu", "swish"],
        "rope_scaling": [None],
        "rope_type": ["default"],
        "rope_interleaved": [False],
        "partial_rotary_factor": [1],
        "quantization_config": [None],
    },
    needs={"positions": ["rotary"], "norm": ["rms"], "activation": ["swiglu"]},
    activation="hidden_act",
    fields={
        "width": Field("hidden_size"),
        "layers": Field("num_hidden_layers"),
        "heads": Field("num_attention_heads"),
        "kv_heads": Field("num_key_value_heads", None),
        "head_width": Field("head_dim", None),
        "ff_width": Field("intermediate_size"),
        "bias": Field("attention_bias", False),
        "norm_eps": Field("rms_norm_eps", 1e-6),
        "rotary_base": Field("rope_theta", 10_000),
        "max_positions": Field("max_position_embeddings", 2048),
        "tie_embeddings": Field("tie_word_embeddings", False),
    },
    written={"mlp_bias": "bias"},
    modules={
        "embed": "embed_tokens",
        "blocks.{}.attention.norm": "layers.{}.input_layernorm",
        "blocks.{}.attention.branch.query": "layers.{}.self_attn.q_proj",
        "blocks.{}.attention.branch.key": "layers.{}.self_attn.k_proj",
        "blocks.{}.attention.branch.value": "layers.{}.self_attn.v_proj",
        "blocks.{}.attention.branch.out": "layers.{}.self_attn.o_proj",
        "blocks.{}.feed_forward.norm": "layers.{}.post_attention_layernorm",
        "blocks.{}.feed_forward.branch.gate": "layers.{}.mlp.gate_proj",
        "blocks.{}.feed_forward.branch.up": "layers.{}.mlp.up_proj",
        "blocks.{}.feed_forward.branch.down": "layers.{}.mlp.down_proj",
        "norm": "norm",
        "head": "lm_head",
    },
    transposed=True,
)
STARCODER2 = replace(
    LLAMA,
    title="StarCoder2",
    architecture="Starcoder2ForCausalLM",
    assumed={"model_type": ["starcoder2"], "hidden_act": ["gelu_pytorch_tanh", "relu"]},
    needs={"positions": ["rotary"], "norm": ["layer"], "activation": ["gelu", "relu"]},
    fields={
        **LLAMA.fields,
        "bias": Field("use_bias", True),
        "norm_eps": Field("norm_epsilon", 1e-5),
        "tie_embeddings": Field("tie_word_embeddings", True),
    },
    written={},
    modules={
        **LLAMA.modules,
        "blocks.{}.feed_forward.branch.up": "layers.{}.mlp.c_fc",
        "blocks.{}.feed_forward.branch.down": "layers.{}.mlp.c_proj",
    },
)
