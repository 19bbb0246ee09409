"""Conversations and answers of several lines, from files to outputs."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import minitrans
from minitrans import InputError, load, train
from minitrans.runs.prompts import prompt_examples
from minitrans.text.codec import Codec
from minitrans.text.data import Reader
from minitrans.text.escaping import escaped
from minitrans.text.imported import ImportedTokenizer
from tests.support.checkpoints import write_instruct

FAST = {"validations": 1, "threads": 1, "quiet": True}


def chat(*contents, system="Be"):
    roles = ["user", "assistant"] * len(contents)
    messages = [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]
    return [{"role": "system", "content": system}, *messages] if system else messages


def write_jsonl(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


@pytest.fixture(scope="module")
def instruct(tmp_path_factory):
    folder = tmp_path_factory.mktemp("instruct")
    return minitrans.import_gpt2(write_instruct(folder / "checkpoint"), folder / "run")


def test_every_turn_is_learnt_with_the_system_prompt(instruct, cli, tmp_path):
    chats = [chat("a", "x\n\\y", "b", "fox"), chat("c", "dog")]
    data, run = write_jsonl(tmp_path / "a.jsonl", [{"messages": c} for c in chats]), tmp_path / "r"
    tuned = train(data, run, init=instruct.folder.path, steps=100, lr=0.03, dropout=0, **FAST)
    assert cli("translate", run, data)[1] == "fox\ndog\n"
    assert tuned.translate(["a", "c"]) == ["x\n\\y", "dog"]
    assert tuned.translate(chats[0][:-1]) == "fox"
    assert tuned.codec.target.chat_text("a").startswith("<go>system\nBe<stop>\n<go>user\na<stop>")

    result = tuned.evaluate(data, predictions=tmp_path / "out.tsv")
    with (tmp_path / "out.tsv").open(encoding="utf-8-sig") as file:
        outputs = [row["output"] for row in csv.DictReader(file, delimiter="\t")]
    assert (result.sequence_error, result.capped, outputs) == (0, 0, [r"x\n\\y", "fox", "dog"])
    (first,) = tuned.score([("a", "x\n\\y")])
    (second,) = tuned.score([(json.dumps(chat("a", "x\n\\y", "b")), "fox")])
    assert tuned.score(data) == pytest.approx([second, *tuned.score([("c", "dog")])], abs=1e-4)
    assert second < first
    assert train(data, run, resume=True, steps=101, threads=1, quiet=True).translates


def test_the_usual_forms_of_a_conversation_are_read_alike(tmp_path):
    messages = chat("a", "b", "c", "d")
    names = {"user": "human", "assistant": "gpt", "system": "system"}
    shared = [{"from": names[m["role"]], "value": m["content"]} for m in messages]
    parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
    forms = [
        {"id": 7, "source": "web", "messages": messages},
        {"conversations": shared},
        {"prompt": messages[:-1], "completion": messages[-1:]},
        {"messages": parts},
        messages,
    ]
    for form in forms:
        for count in (1, 2):
            wanted = [(json.dumps(messages[:-1]), "d")] * count
            assert Reader().pairs(write_jsonl(tmp_path / "a.jsonl", [form] * count)) == wanted
            assert Reader().pairs([form] * count) == wanted
    with pytest.raises(InputError, match="a role and its text"):
        Reader().pairs([{"messages": [*messages, {"role": "assistant", "tool_calls": [{}]}]}])


def test_an_instruct_model_answers_through_its_template_untuned(instruct):
    ((best,),) = instruct.hypotheses(["fox"], min_length=5, max_length=5)
    prompt = instruct.codec.target.chat_text("fox")
    assert prompt == "<go>user\nfox<stop>\n<go>assistant\n"
    assert best.text == instruct.generate(prompt, 5, temperature=0, min_length=5).strip()


def test_a_tokeniser_of_format_2_keeps_its_answers_apart_from_the_template(instruct):
    saved = json.loads(instruct.codec.target.to_bytes())
    del saved["whole_turns"]
    old = ImportedTokenizer.from_bytes(json.dumps(saved).encode())
    for codec, end in [(Codec(old), "<|endoftext|>"), (instruct.codec, "<stop>")]:
        assert old.pieces(prompt_examples(codec, [("a", "b")]).target.ids[-2:]) == ["b", end]


def test_a_model_learns_line_breaks_from_scratch(cli, tmp_path):
    records = [{"source": "a\nb", "target": "x\n y"}, {"source": "a b", "target": "x\\ny"}]
    data, run = write_jsonl(tmp_path / "a.jsonl", records), tmp_path / "run"
    train(data, run, arch="transformer", width=32, layers=1, steps=100, dropout=0, **FAST)
    assert load(run).translate("a\nb") == "x\n y"
    assert cli("translate", run, data)[1].splitlines() == [r"x\n y", r"x\\ny"]


@given(st.text(st.sampled_from("\\nru\n\r\x0b\x85\u2028é") | st.characters(), min_size=1))
def test_escaped_text_is_one_line_and_gives_the_text_back(text):
    (line,) = escaped(text).splitlines()
    assert line.encode("latin-1", "backslashreplace").decode("unicode_escape") == text
