import io
import os
import subprocess
import sys
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minitrans.errors import InputError
from minitrans.text.inputs import Input
from minitrans.text.lines import LOOKAHEAD, lines_of_blocks, read_blocks, split_lines


class Trickle(io.BytesIO):
    """A pipe that hands over a few bytes at a time."""

    def __init__(self, data, step):
        super().__init__(data)
        self.step = step

    def read1(self, size):
        return self.read(self.step)


def read_text(path, encoding="utf-8"):
    return Input(path, encoding=encoding).text


def piped(file):
    return mock.patch("sys.stdin", mock.Mock(buffer=file))


def streamed(data, step=1, encoding="utf-8"):
    with piped(Trickle(data, step)):
        return [line for lines in lines_of_blocks(read_blocks("-", encoding)) for line in lines]


def first_lines(file):
    with piped(file):
        return next(lines_of_blocks(read_blocks("-")))


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("hi\n\nbyé\n", ["hi", "", "byé"]),
        ("\ufeffhi\r\n\r\nbyé\r\n", ["hi", "", "byé"]),
        ("hi\r\rbyé\r", ["hi", "", "byé"]),
        ("hi\r\n\nbyé", ["hi", "", "byé"]),
        ("hi\r", ["hi"]),
        ("a\rb\n", ["a\rb"]),
        ("a\u2028b\n", ["a\u2028b"]),
        ("a\x85b\n", ["a\x85b"]),
    ],
)
def test_files_and_streams_have_the_same_lines(tmp_path, text, lines):
    (tmp_path / "in").write_bytes(text.encode())
    assert split_lines(read_text(tmp_path / "in")) == lines
    assert streamed(text.encode()) == lines


@given(
    lines=st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff"))),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-16", "gb18030"]),
    step=st.integers(1, 9),
)
def test_n_lines_in_give_n_lines_out(lines, end, encoding, step):
    data = "".join(line + end for line in lines).encode(encoding)
    assert streamed(data, step, encoding) == lines


def test_text_keeps_its_layout(tmp_path):
    (tmp_path / "in").write_bytes(b"\xef\xbb\xbfif x:\r\n\t y  \r\n\r\n")
    assert read_text(tmp_path / "in") == "if x:\n\t y  \n\n"


@pytest.mark.parametrize(("typed", "line"), [(b"one\ntw", "one"), (b"a\n", "a"), (b"\n", "")])
def test_a_typed_line_arrives_while_the_pipe_is_open(typed, line):
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as reader, open(write_end, "wb", buffering=0) as writer:
        writer.write(typed)
        assert first_lines(reader) == [line]


@pytest.mark.parametrize("end", [b"\n", b"\r"])
def test_a_large_file_is_not_read_whole(end):
    file = io.BytesIO((b"word" + end) * LOOKAHEAD)
    assert set(first_lines(file)) == {"word"}
    assert file.tell() < 2 * LOOKAHEAD


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        (b"ok\ncaf\xe9\n", "utf-8", r"in\.txt, line 2: .*--encoding"),
        ("hi\n".encode("utf-16-le"), "utf-8", r"in\.txt, line 1: .*--encoding"),
        (b"hi\n\n", "utf-16", r"in\.txt, line 1: not utf-16"),
        (b"cut \xe4\xb8", "utf-8", "not utf-8"),
        (b"hi", "utf-99", "not a known text encoding"),
        (b"hi", "hex", "not a known text encoding"),
        (b"", "utf-8", r"in\.txt is empty"),
        (b"\xef\xbb\xbf \n", "utf-8", r"in\.txt is empty"),
    ],
)
def test_unreadable_text_is_named(tmp_path, data, encoding, message):
    (tmp_path / "in.txt").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "in.txt", encoding)


@pytest.mark.parametrize("name", ["missing.txt", "."])
def test_a_missing_file_or_a_folder_is_named(tmp_path, name):
    with pytest.raises(InputError, match="cannot read"):
        read_text(tmp_path / name)


def test_the_locale_does_not_matter(tmp_path):
    (tmp_path / "in").write_bytes("é".encode())
    code = "import sys, minitrans.text.lines as m; print(ascii(next(m.read_blocks(sys.argv[1]))))"
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "in"], env=env)
    assert output.strip() == rb"'\xe9'"
