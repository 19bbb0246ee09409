"""CoNLL files, n-grams, and the scores of labels and tags."""

import numpy as np
import pytest

from minitrans import InputError
from minitrans.text.classes import ClassCodec, Listed, Ngrams
from minitrans.text.data import Reader, load_pairs
from minitrans.text.metrics import Comparison, spans
from tests.support.toys import tagged

UNIVERSAL = """# sent_id = 1
# text = Voy al 10 000
1\tVoy\tir\tVERB\t_\t_\t0\troot\t_\t_
2-3\tal\t_\t_\t_\t_\t_\t_\t_\t_
2\ta\ta\tADP\t_\t_\t4\tcase\t_\t_
3\tel\tel\tDET\t_\t_\t4\tdet\t_\t_
3.1\tir\tir\tVERB\t_\t_\t_\t_\t_\t_
4\t10 000\t10 000\tNUM\t_\t_\t1\tobl\t_\t_

# sent_id = 2
1\t#\t#\tSYM\t_\t_\t0\troot\t_\t_
"""


def conll(pairs, gap):
    rows = (zip(words.split(), tags.split(), strict=True) for words, tags in pairs)
    return "\n".join("".join(f"{word}{gap}{tag}\n" for word, tag in row) for row in rows)


@pytest.mark.parametrize("name", ["a.conllu", "a.txt"])
def test_conll_u_gives_words_and_universal_tags(tmp_path, name):
    (tmp_path / name).write_text(UNIVERSAL)
    assert load_pairs(tmp_path / name) == [("Voy a el 10_000", "VERB ADP DET NUM"), ("#", "SYM")]


@pytest.mark.parametrize("name", ["a.conll", "a.txt", "a.tsv", "train"])
@pytest.mark.parametrize("gap", ["\t", " ", " NN I-NP "])
def test_a_word_to_a_line(tmp_path, name, gap):
    pairs = [*tagged(20), ('# " #tag', "O O B-act")]
    text = f"-DOCSTART-{gap}O\n\n{conll(pairs, gap)}"
    (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_pairs(tmp_path / name) == pairs


def test_plain_files_of_sentences_are_joined_and_give_their_words(tmp_path):
    paths = [tmp_path / "a.txt", tmp_path / "b.txt"]
    for path in paths:
        path.write_text(conll(tagged(20), " "))
    pairs = load_pairs(paths)
    assert pairs == 2 * tagged(20)
    assert Reader(like=pairs.reading).sources(paths[0]) == [words for words, _ in tagged(20)]


def test_words_in_blocks_of_one_label_are_no_sentences(tmp_path):
    blocks = [[(f"{kind}{i}", kind) for i in range(9)] for kind in "abcd"]
    text = "\n".join("".join(f"{word}\t{kind}\n" for word, kind in block) for block in blocks)
    (tmp_path / "a.tsv").write_text(text)
    assert len(load_pairs(tmp_path / "a.tsv")) == 36


def test_a_word_without_a_tag_is_named(tmp_path):
    (tmp_path / "a.conll").write_text("a O\nb\n")
    with pytest.raises(InputError, match="line 2: a word needs a tag"):
        load_pairs(tmp_path / "a.conll")


def test_pieces_ignore_case_and_composition_but_a_tagger_sees_the_shape():
    texts = ["Caf\u00e9 au lait", "CAFE\u0301 AU LAIT"]
    for per_word in (False, True):
        ngrams = Ngrams([]).extended_by(texts, per_word, 1000)
        first, second = ClassCodec(Listed([]), ngrams, per_word=per_word).pieces(texts)[0].tolist()
        assert len(first) == len(second)
        assert (first == second) != per_word


def test_the_best_tags_form_whole_spans():
    codec = ClassCodec(Listed(["B-x", "I-x", "O"], ["I-x"]), per_word=True)
    log_p = np.log([[0.3, 0.6, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8], [0.1, 0.5, 0.4]])
    assert codec.text(codec.best_tags(log_p)) == "B-x I-x O O"


def test_spans():
    assert spans(["B-a", "I-a", "B-a", "O", "I-b", "I-c", "S-c", "B-d", "E-d"]) == {
        (0, 1, "a"), (2, 2, "a"), (4, 4, "b"), (5, 5, "c"), (6, 6, "c"), (7, 8, "d"),
    }  # fmt: skip


def test_scores():
    compared = Comparison(["B-a O B-b", "O"], [["B-a I-a B-b"], ["B-b"]], "tags")
    assert compared.accuracy.value() == 50
    assert compared.span_f1.value() == pytest.approx(100 * 2 * 1 / (2 + 3))
    assert compared.macro_f1()[0] == pytest.approx(100 * (1 + 2 / 3) / 4)
    assert Comparison(["NOUN"], [["VERB"]], "tags").span_f1 is None
