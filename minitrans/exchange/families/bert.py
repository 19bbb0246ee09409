"""BERT (Devlin et al. 2019) and DistilBERT (Sanh et al. 2019): post-norm Transformer encoders."""

from dataclasses import replace

from .family import Family, Field

BERT = Family(
    title="BERT or DistilBERT",
    architecture="BertModel",
    prefix="bert.",
    assumed={
        "model_type": ["bert", "distilbert"],
        "hidden_act": ["gelu", "relu"],
        "position_embedding_type": ["absolute"],
        "is_decoder": [False],
        "quantization_config": [None],
    },
    needs={
        "task": ["labels"],
        "source_tokens": ["imported"],
        "target_tokens": ["classes"],
        "arch": ["encoder"],
        "body": ["bert"],
        "positions": ["learned"],
        "norm_position": ["post"],
        "activation": ["erf_gelu"],
    },
    activation="hidden_act",
    fields={
        "width": Field("hidden_size"),
        "layers": Field("num_hidden_layers"),
        "heads": Field("num_attention_heads"),
        "ff_width": Field("intermediate_size"),
        "norm_eps": Field("layer_norm_eps", 1e-12),
        "max_positions": Field("max_position_embeddings", 512),
    },
    written={},
    modules={
        "embed": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "norm": "embeddings.LayerNorm",
        "blocks.{}.attention.branch.query": "encoder.layer.{}.attention.self.query",
        "blocks.{}.attention.branch.key": "encoder.layer.{}.attention.self.key",
        "blocks.{}.attention.branch.value": "encoder.layer.{}.attention.self.value",
        "blocks.{}.attention.branch.out": "encoder.layer.{}.attention.output.dense",
        "blocks.{}.attention.norm": "encoder.layer.{}.attention.output.LayerNorm",
        "blocks.{}.feed_forward.branch.up": "encoder.layer.{}.intermediate.dense",
        "blocks.{}.feed_forward.branch.down": "encoder.layer.{}.output.dense",
        "blocks.{}.feed_forward.norm": "encoder.layer.{}.output.LayerNorm",
    },
    transposed=True,
    stack="encoder",
)
DISTILBERT = replace(
    BERT,
    architecture="DistilBertModel",
    prefix="distilbert.",
    assumed=BERT.assumed | {"activation": ["gelu", "relu"]},
    activation="activation",
    fields=BERT.fields
    | {
        "width": Field("dim"),
        "layers": Field("n_layers"),
        "heads": Field("n_heads"),
        "ff_width": Field("hidden_dim"),
    },
    modules=BERT.modules
    | {
        "blocks.{}.attention.branch.query": "transformer.layer.{}.attention.q_lin",
        "blocks.{}.attention.branch.key": "transformer.layer.{}.attention.k_lin",
        "blocks.{}.attention.branch.value": "transformer.layer.{}.attention.v_lin",
        "blocks.{}.attention.branch.out": "transformer.layer.{}.attention.out_lin",
        "blocks.{}.attention.norm": "transformer.layer.{}.sa_layer_norm",
        "blocks.{}.feed_forward.branch.up": "transformer.layer.{}.ffn.lin1",
        "blocks.{}.feed_forward.branch.down": "transformer.layer.{}.ffn.lin2",
        "blocks.{}.feed_forward.norm": "transformer.layer.{}.output_layer_norm",
    },
)
