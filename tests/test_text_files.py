import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.errors import InputError
from cvr_llm.text_files import read_text

texts = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"))
WINDOWS_1252_WORDS = [
    "café",
    "Bär",
    "piña",
    "maçã",
    "ål",
    "Straße",
    "œuf",
    "5€",
    "“big”",
    "¿qué?",
    "é",
    "dog",
]


@given(texts, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_read_text_unicode_round_trip(tmp_path_factory, text, encoding):
    (path := tmp_path_factory.getbasetemp() / "a.txt").write_bytes(text.encode(encoding))
    assert read_text(path) == text


@given(
    st.lists(st.sampled_from(WINDOWS_1252_WORDS), min_size=1, max_size=4),
    st.sampled_from(["\n", "\r\n"]),
)
def test_read_text_short_windows_1252(tmp_path_factory, words, line_ending):
    (path := tmp_path_factory.getbasetemp() / "a.txt").write_text(line_ending.join(words), "cp1252")
    try:
        result = read_text(path)
    except InputError as error:  # A word or two can be as probable in another code page.
        result = str(error)
    assert result.split("\n") == words or any(
        f"Windows-1252 ({word!r})" in result for word in words
    )


@pytest.mark.parametrize(
    "content",
    [
        "птицы люди".encode("cp1251"),
        "猫\n火箭".encode("gbk"),
        "café\n".encode() + "thé\n".encode("cp1252"),
        "cat".encode("utf-32"),
    ],
)
def test_read_text_rejects_other_encodings(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_text(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"PK\x03\x04\x14\x00", "is a spreadsheet.*export it as CSV"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0", "is an Excel"),
        (b"PAR1\x15\x04\0", "is a Parquet table"),
        (b"%PDF-1.4\ncat", "is a PDF"),
        (b"{\\rtf1 cat}", "is an RTF"),
        (gzip.compress(b"cat", mtime=0), "is a binary file"),
    ],
)
def test_read_text_names_non_text_format(tmp_path, content, expected_message):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(InputError, match=expected_message):
        read_text(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("pes\nkočka", "cp1250"), ("pies\nręka", "cp1250"), ("köpek\nkuş", "cp1254")],
)
def test_read_text_rejects_similar_code_page(tmp_path, text, encoding):
    (tmp_path / "labels.txt").write_text(text, encoding)
    with pytest.raises(InputError, match=f"{text.splitlines()[-1]}.*save it as UTF-8"):
        read_text(tmp_path / "labels.txt")


def test_read_text_reports_assumed_code_page(tmp_path, cvr):
    (tmp_path / "labels.txt").write_text("crème brûlée\nchien", "cp1252")
    result = cvr("classify", tmp_path, "--labels-file", tmp_path / "labels.txt")
    assert "as Windows-1252 ('crème brûlée')" in result.err
