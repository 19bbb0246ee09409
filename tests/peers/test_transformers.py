"""Imported models against transformers: tiny ones and, if asked, real ones from the hub."""

import os

import numpy as np
import pytest

import minitrans
from minitrans.exchange.families.bert import BERT, DISTILBERT
from minitrans.exchange.families.gpt2 import GPT2
from minitrans.exchange.families.llama import LLAMA
from minitrans.layers import Run
from minitrans.runs.prompts import prompt_examples
from minitrans.text.conversations import as_pair, turns
from tests.support.checkpoints import (
    CHAT,
    SENTENCE,
    WRITERS,
    store_a_head,
    write_bert,
    write_instruct,
)

REAL = {"gpt2": "distilbert/distilgpt2", "llama": "HuggingFaceTB/SmolLM2-135M-Instruct"}


@pytest.mark.parametrize("real", [False, True], ids=["tiny", "real"])
@pytest.mark.parametrize(("kind", "family"), [("gpt2", GPT2), ("llama", LLAMA)], ids=list(REAL))
def test_ids_logits_loss_and_gradients_equal_those_of_transformers(kind, family, real, tmp_path):
    if real and not os.environ.get("MINITRANS_TEST_HUB"):
        pytest.skip("set MINITRANS_TEST_HUB=1 to download real models")
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    name = REAL[kind] if real else WRITERS[kind](tmp_path / kind)
    trained = getattr(minitrans, f"import_{kind}")(name, tmp_path / "run")
    model, batch, ids = (
        trained.model,
        trained.batch([SENTENCE]),
        trained.codec.target.encode(SENTENCE),
    )
    run = Run(model.zero_grads())
    loss, backward = model.objective()(model, batch, run)
    backward(1 / len(batch.targets))

    if real:
        # This class follows tokenizer.json; GPT2Tokenizer drops SmolLM2's splitting of digits.
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name)
        text = f"{SENTENCE} In 2024,  12 cafe\u0301s.<|endoftext|>"
        assert trained.codec.target.encode(text).tolist() == tokenizer.encode(text)
        if tokenizer.chat_template:
            message = [{"role": "user", "content": SENTENCE}]
            wanted = tokenizer.apply_chat_template(
                message, add_generation_prompt=True, return_dict=True
            )
            assert trained.codec.target.chat(SENTENCE).tolist() == wanted["input_ids"]
    peer = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokens = torch.tensor(ids.tolist())
    logits = peer(tokens[None]).logits[0, :-1]
    # PyTorch's float32 softmax over 50,000 ids is itself 1e-4 from the truth.
    peer_loss = torch.nn.functional.cross_entropy(logits.double(), tokens[1:])
    peer_loss.backward()

    def error(ours, theirs):
        return np.linalg.norm(ours - theirs.detach().numpy()) / theirs.norm().item()

    assert error(model(batch, Run())[0], logits) < 1e-4
    assert loss / len(batch.targets) == pytest.approx(peer_loss.item(), 1e-4)
    sources = family.tensors(model)
    for key, parameter in peer.named_parameters():
        ours = sources.pop(key.removeprefix(family.prefix)).join(run.grads)
        assert error(ours, parameter.grad) < 1e-4, key
    assert not sources


ENCODERS = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased"


@pytest.mark.parametrize("name", ["bert", "distilbert", *ENCODERS])
def test_an_encoders_ids_states_and_gradients_equal_those_of_transformers(name, tmp_path):
    if name in ENCODERS and not os.environ.get("MINITRANS_TEST_HUB"):
        pytest.skip("set MINITRANS_TEST_HUB=1 to download real models")
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    family = DISTILBERT if "distil" in name else BERT
    source = name if name in ENCODERS else write_bert(tmp_path / name)
    if name == "distilbert":
        sizes = {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 32, "vocab_size": 61}
        torch.manual_seed(0)
        config = transformers.DistilBertConfig(**sizes, initializer_range=0.4)
        transformers.DistilBertForMaskedLM(config).save_pretrained(source)
    trained = minitrans.import_bert(source, tmp_path / "run")
    model, (pieces, _) = trained.model, trained.codec.pieces([SENTENCE])
    assert pieces.ids.tolist() == transformers.AutoTokenizer.from_pretrained(source).encode(
        SENTENCE
    )
    run = Run(model.zero_grads(), pieces.packing)
    states, backward = model.encoder(pieces.ids, run)
    dstates = np.random.default_rng(0).standard_normal(states.shape, np.float32)
    backward(dstates)

    peer = transformers.AutoModel.from_pretrained(source).double().eval()
    wanted = peer(torch.tensor(pieces.tolist())).last_hidden_state[0]
    wanted.backward(torch.tensor(dstates))
    assert np.abs(states - wanted.detach().numpy()).max() < 1e-4
    theirs = {key: parameter.grad for key, parameter in peer.named_parameters()}
    for key, part in family.tensors(model).items():
        error = np.linalg.norm(part.join(run.grads) - theirs[key].numpy())
        # A key's bias has no gradient but rounding, so it is held to the query's.
        size = theirs[key.replace("key.bias", "query.bias").replace("k_lin.b", "q_lin.b")].norm()
        assert error < 1e-4 * size, key


TEMPLATES = {
    "markers": CHAT,
    "space": CHAT.replace("\n{% gen", ": {% gen").replace("\n{% endif", ": {% endif"),
    "space before the end": "{% for m in messages %}{% if m.role == 'assistant' %}"
    "{{ ' ' + m.content + ' ' + eos_token }}{% else %}<go> {{ m.content }} <stop>{% endif %}"
    "{% endfor %}",
}
MESSAGES = [
    {"role": role, "content": content}
    for role, content in [
        ("system", "the lazy dog"),
        ("user", "the fox"),
        ("assistant", "jumps\n  over"),
        ("user", "quick"),
        ("assistant", "the brown fox"),
    ]
]


def peer_tokenizer(trained, template):
    transformers, ours = pytest.importorskip("transformers"), trained.codec.target
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=ours._model,
        chat_template=template,
        eos_token=ours._model.id_to_token(ours.end),
    )


@pytest.mark.parametrize("template", TEMPLATES.values(), ids=list(TEMPLATES))
@pytest.mark.parametrize("kind", WRITERS)
def test_each_turn_has_the_ids_of_apply_chat_template(kind, template, tmp_path):
    folder = write_instruct(tmp_path / kind, kind, template)
    trained = getattr(minitrans, f"import_{kind}")(folder, tmp_path / "run")
    peer, row = peer_tokenizer(trained, template), as_pair(MESSAGES)
    examples = prompt_examples(trained.codec, turns([(row["source"], row["target"])]))
    for ids, count in zip(examples.target.tolist(), (3, 5), strict=True):
        wanted = peer.apply_chat_template(MESSAGES[:count], return_dict=True)["input_ids"]
        assert ids == wanted[: len(ids)]
        assert peer.decode(ids[-1]) in ("<stop>", peer.eos_token)
        assert not peer.decode(wanted[len(ids) :]).strip()


@pytest.mark.parametrize("kind", WRITERS)
def test_an_untuned_model_with_its_own_head_answers_as_in_transformers(kind, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    folder = write_instruct(tmp_path / kind, kind)
    store_a_head(folder, np.flipud)
    trained = getattr(minitrans, f"import_{kind}")(folder, tmp_path / "run")
    tokenizer = peer_tokenizer(trained, CHAT)
    prompt = tokenizer.apply_chat_template(
        MESSAGES[1:2], add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )["input_ids"]
    peer = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    ((best,),) = trained.hypotheses(["the fox"], min_length=8, max_length=8)
    ends = [trained.codec.target.end, tokenizer.convert_tokens_to_ids("<stop>")]
    unwritable = [*trained.codec.target.unwritable, *ends]
    wanted = peer.generate(prompt, max_new_tokens=8, suppress_tokens=unwritable, eos_token_id=ends)
    assert list(best.ids) == wanted[0, prompt.shape[1] :].tolist()
