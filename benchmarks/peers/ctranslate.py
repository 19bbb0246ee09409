"""The decoding workloads in CTranslate2, in float32, with the weights of our own model."""

import tempfile

import ctranslate2
import numpy as np

from minitrans import ops
from minitrans.bench import TRAINING


def _specification(model):
    c, w = model.config, model.weights
    spec = ctranslate2.specs.TransformerSpec.from_config(c.layers, c.heads)
    table = w["encoder.embed.table"]

    def linear(into, *paths):
        into.weight = np.hstack([w[f"{path}.weight"] for path in paths]).T.copy()
        into.bias = np.concatenate([w[f"{path}.bias"] for path in paths])

    def norm(into, path):
        into.gamma, into.beta = w[f"{path}.gain"], w[f"{path}.bias"]

    def attention(into, path, *groups):
        norm(into.layer_norm, f"{path}.norm")
        for part, names in zip(into.linear, [*groups, "out"], strict=True):
            linear(part, *(f"{path}.branch.{name}" for name in names.split()))

    spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = table
    spec.decoder.projection.weight = table
    for name, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        stack.position_encodings.encodings = ops.sinusoids(np.arange(1024), c.width, table)
        norm(stack.layer_norm, f"{name}.norm")
        for i, layer in enumerate(stack.layer):
            block = f"{name}.blocks.{i}"
            attention(layer.self_attention, f"{block}.attention", "query key value")
            if name == "decoder":
                attention(layer.attention, f"{block}.cross", "query", "key value")
            norm(layer.ffn.layer_norm, f"{block}.feed_forward.norm")
            linear(layer.ffn.linear_0, f"{block}.feed_forward.branch.up")
            linear(layer.ffn.linear_1, f"{block}.feed_forward.branch.down")
    tokens = ["<s>", "</s>", "<unk>", *map(str, range(3, len(table)))]
    spec.register_source_vocabulary(tokens)
    spec.register_target_vocabulary(tokens)
    spec.validate()
    spec.optimize()
    return spec


def translator_of(model, inter=1, intra=1):
    """`inter` batches side by side, each on `intra` threads."""
    with tempfile.TemporaryDirectory() as folder:
        _specification(model).save(folder)
        return ctranslate2.Translator(
            folder, compute_type="float32", inter_threads=inter, intra_threads=intra
        )


def generator_of(folder, compute_type, threads):
    """Greedy generation from a converted checkpoint: (the prompt's tokens, count) -> ids"""
    generator = ctranslate2.Generator(str(folder), compute_type=compute_type, intra_threads=threads)

    def generate(tokens, count):
        (result,) = generator.generate_batch(
            [tokens], min_length=count, max_length=count, include_prompt_in_result=False
        )
        return result.sequences_ids[0]

    return generate


def prepare(workload, inter, intra):
    translator = translator_of(TRAINING[workload.model].model(), inter, intra)
    source = [list(map(str, ids)) for ids in workload.source().tolist()]
    options = dict.fromkeys(["min_decoding_length", "max_decoding_length"], workload.length)
    if workload.temperature:
        options |= {"sampling_temperature": workload.temperature, "sampling_topp": workload.top_p}
        options["sampling_topk"] = 0
    size = -(-len(source) // inter)
    return lambda: translator.translate_batch(
        source, beam_size=workload.beam, max_batch_size=size, **options
    )
