"""Tiny made-up checkpoints, in the files and under the names that transformers uses."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import ByteLevelBPETokenizer, Tokenizer, decoders, models, normalizers, processors
from tokenizers.trainers import BpeTrainer

from minitrans.text.imported import read_tokenizer
from tests.support.toys import TEXT

SENTENCE = "The quick brown fox,  naïve 今天\njumps over the lazy dog."
TEMPLATE = "{{ bos_token }}{% for m in messages %}Q: {{ m.content }}\n{% endfor %}A:"
CHAT = (
    "{% for m in messages %}<go>{{ m.role }}\n{% generation %}{{ m.content }}{% endgeneration %}"
    "<stop>\n{% endfor %}{% if add_generation_prompt %}<go>assistant\n{% endif %}"
)
SIZE, WIDTH = 288, 8  # both tokenisers have fewer ids than this


def edit(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def _draw(shapes, dtype):
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.4, shape).astype(dtype) for name, shape in shapes.items()}


def write_gpt2(folder):
    """With vocab.json and merges.txt, in float32."""
    folder.mkdir()
    tokenizer, d = ByteLevelBPETokenizer(), WIDTH
    tokenizer.train_from_iterator(
        [TEXT], 280, show_progress=False, special_tokens=["<|endoftext|>"]
    )
    tokenizer.save_model(str(folder))
    shape = {"n_embd": d, "n_head": 2, "n_layer": 2, "n_positions": 64, "vocab_size": SIZE}
    edit(folder / "config.json", model_type="gpt2", **shape)
    block = {"ln_1": (d,), "ln_2": (d,), "attn.c_attn": (d, 3 * d), "attn.c_proj": (d, d)}
    block |= {"mlp.c_fc": (d, 4 * d), "mlp.c_proj": (4 * d, d)}
    modules = {f"h.{i}.{name}": shape for i in range(2) for name, shape in block.items()}
    shapes = {"transformer.wte.weight": (SIZE, d), "transformer.wpe.weight": (64, d)}
    for name, shape in (modules | {"ln_f": (d,)}).items():
        shapes |= {f"transformer.{name}.weight": shape, f"transformer.{name}.bias": shape[-1:]}
    save_file(_draw(shapes, np.float32), folder / "model.safetensors", {"format": "pt"})
    return folder


def write_bert(folder):
    """As the first BERTs were saved: with vocab.txt, gamma and beta, and a pooler."""
    folder.mkdir()
    letters, d = "abcdefghijklmnopqrstuvwxyz", 2 * WIDTH
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "lovely", "splendid", "fine"]
    pieces += [*letters, *(f"##{letter}" for letter in letters)]
    (folder / "vocab.txt").write_text("".join(f"{piece}\n" for piece in pieces))
    shape = {"hidden_size": d, "num_attention_heads": 2, "num_hidden_layers": 1}
    shape |= {"intermediate_size": 2 * d, "max_position_embeddings": 64, "vocab_size": len(pieces)}
    edit(folder / "config.json", model_type="bert", **shape)
    maps = {f"attention.self.{name}": (d, d) for name in ("query", "key", "value")}
    maps |= {"attention.output.dense": (d, d), "intermediate.dense": (2 * d, d)}
    maps |= {"output.dense": (d, 2 * d)}
    maps = {f"encoder.layer.0.{name}": shape for name, shape in maps.items()}
    rows = {"word": len(pieces), "position": 64, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (count, d) for name, count in rows.items()}
    for name, shape in (maps | {"pooler.dense": (d, d)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    for name in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"):
        shapes |= {f"{name}.LayerNorm.gamma": (d,), f"{name}.LayerNorm.beta": (d,)}
    tensors = {f"bert.{name}": x for name, x in _draw(shapes, np.float32).items()}
    tensors = {name: x + name.endswith("gamma") for name, x in tensors.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def write_llama(folder):
    """In two shards of bfloat16, with a tokeniser that adds a start symbol and a first space."""
    folder.mkdir()
    tokenizer, d = Tokenizer(models.BPE(unk_token="<unk>")), WIDTH
    spaces = normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")
    tokenizer.normalizer = normalizers.Sequence(list(spaces))
    tokenizer.decoder = decoders.Metaspace()
    trainer = BpeTrainer(
        vocab_size=70, show_progress=False, special_tokens=["<unk>", "<s>", "</s>"]
    )
    tokenizer.train_from_iterator([*TEXT.split()[:20], SENTENCE, "QA:"], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    edit(
        folder / "tokenizer_config.json", bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )
    shape = {"hidden_size": d, "intermediate_size": 12, "num_hidden_layers": 2, "head_dim": 4}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64}
    edit(folder / "config.json", model_type="llama", vocab_size=SIZE, rope_theta=50.0, **shape)
    block = {"input_layernorm": (d,), "post_attention_layernorm": (d,), "self_attn.q_proj": (16, d)}
    block |= {"self_attn.k_proj": (8, d), "self_attn.v_proj": (8, d), "self_attn.o_proj": (d, 16)}
    block |= {"mlp.gate_proj": (12, d), "mlp.up_proj": (12, d), "mlp.down_proj": (d, 12)}
    shapes = {f"model.layers.{i}.{name}.weight": s for i in range(2) for name, s in block.items()}
    shapes |= {"model.embed_tokens.weight": (SIZE, d), "lm_head.weight": (SIZE, d)}
    tensors = _draw(shapes | {"model.norm.weight": (d,)}, ml_dtypes.bfloat16)
    places = {name: f"model-0000{1 + i % 2}-of-00002.safetensors" for i, name in enumerate(tensors)}
    for shard in set(places.values()):
        own = {name: tensor for name, tensor in tensors.items() if places[name] == shard}
        save_file(own, folder / shard, {"format": "pt"})
    edit(folder / "model.safetensors.index.json", metadata={}, weight_map=places)
    return folder


def write_instruct(folder, family="gpt2", template=CHAT):
    """With a template whose turns end in a token that nothing else names as an end."""
    WRITERS[family](folder)
    first = read_tokenizer(folder, {})._model.get_vocab_size()
    markers = {first + i: {"content": m, "special": True} for i, m in enumerate(["<go>", "<stop>"])}
    edit(folder / "tokenizer_config.json", chat_template=template, added_tokens_decoder=markers)
    return folder


def store_a_head(folder, head):
    """Add `head(embedding)` to a checkpoint, whose config.json then says that the two are tied."""
    tensors = {}
    for path in list(folder.glob("model*")):
        tensors |= load_file(path) if path.suffix == ".safetensors" else {}
        path.unlink()
    embedding = tensors.get("transformer.wte.weight", tensors.get("model.embed_tokens.weight"))
    tensors["lm_head.weight"] = head(embedding).copy()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    edit(folder / "config.json", tie_word_embeddings=True)
    return tensors["lm_head.weight"]


WRITERS = {"gpt2": write_gpt2, "llama": write_llama}
