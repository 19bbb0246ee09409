"""GPT-2 (Radford et al. 2019): a pre-norm Transformer decoder with learned positions and GELU."""

from .family import Family, Field

GPT2 = Family(
    title="GPT-2",
    architecture="GPT2LMHeadModel",
    prefix="transformer.",
    assumed={
        "model_type": ["gpt2"],
        "activation_function": ["gelu_new", "gelu_pytorch_tanh", "relu"],
        "scale_attn_weights": [True],
        "scale_attn_by_inverse_layer_idx": [False],
        "add_cross_attention": [False],
        "quantization_config": [None],
    },
    needs={
        "positions": ["learned", "sinusoidal", "none"],  # each is a table, for a bounded context
        "norm": ["layer"],
        "activation": ["gelu", "relu"],
    },
    activation="activation_function",
    fields={
        "width": Field("n_embd"),
        "layers": Field("n_layer"),
        "heads": Field("n_head"),
        "ff_width": Field("n_inner", None),
        "norm_eps": Field("layer_norm_epsilon", 1e-5),
        "max_positions": Field("n_positions"),
        "tie_embeddings": Field("tie_word_embeddings", True),
    },
    written={"attn_pdrop": "dropout", "embd_pdrop": "dropout", "resid_pdrop": "dropout"},
    modules={
        "embed": "wte",
        "positions": "wpe",
        "blocks.{}.attention.norm": "h.{}.ln_1",
        "blocks.{}.attention.branch.query": "h.{}.attn.c_attn",
        "blocks.{}.attention.branch.key": "h.{}.attn.c_attn",
        "blocks.{}.attention.branch.value": "h.{}.attn.c_attn",
        "blocks.{}.attention.branch.out": "h.{}.attn.c_proj",
        "blocks.{}.feed_forward.norm": "h.{}.ln_2",
        "blocks.{}.feed_forward.branch.up": "h.{}.mlp.c_fc",
        "blocks.{}.feed_forward.branch.down": "h.{}.mlp.c_proj",
        "norm": "ln_f",
        "head": "lm_head",
    },
    transposed=False,
)
