import bz2
import gzip
import lzma

import pytest

from hf_runmt import UserError
from hf_runmt.model.normalization import normalize
from hf_runmt.text.reading import read_lines, zip_lines
from hf_runmt.text.sources import read_aligned

LINES = ["Așa, café.", "", "Two words"]
CLEAN = "".join(line + "\n" for line in LINES).encode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("crlf.txt", CLEAN.replace(b"\n", b"\r\n")),
        ("bom.txt", b"\xef\xbb\xbf" + CLEAN),
        ("joined.txt", CLEAN.replace(b"Two", b"\xef\xbb\xbfTwo")),
        ("no final newline [1].txt", CLEAN[:-1]),
        ("text.gz", gzip.compress(CLEAN)),
        ("TEXT.GZ", gzip.compress(CLEAN)),
        ("text.xz", lzma.compress(CLEAN)),
        ("text.bz2", bz2.compress(CLEAN)),
        *(
            (f"inner{n}.txt", CLEAN.replace(b"Two ", b"Two" + c.encode()))
            for n, c in enumerate("\u2028\u2029\x85\x0c\x00\r")
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert [normalize(line, "en") for line in read_lines(tmp_path / name)] == LINES


@pytest.mark.parametrize(
    ("encoding", "text", "line"),
    [
        ("latin-1", "café", 3001),
        ("cp1256", "سلام", 3001),
        ("gbk", "你好", 3001),
        ("utf-16", "café", 1),
        ("utf-16-le", "cafe", 1),
        ("utf-16-be", "cafe", 1),
        ("utf-32-le", "cafe", 1),
    ],
)
def test_other_encodings_are_named_or_read(tmp_path, encoding, text, line):
    path, lines = tmp_path / "text", ["plain words"] * 3000 + [text]
    path.write_bytes("\n".join(lines).encode(encoding))
    with pytest.raises(UserError, match=f"text, line {line}: .*--encoding"):
        list(read_lines(path))
    assert list(read_lines(path, encoding)) == lines


@pytest.mark.parametrize(
    ("name", "content"),
    [("missing", None), ("cut.gz", gzip.compress(CLEAN)[:-9]), ("plain.xz", CLEAN)],
    ids=["missing", "cut", "plain"],
)
def test_unreadable_files_are_named(tmp_path, name, content):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"Cannot read .*{name}"):
        list(read_lines(tmp_path / name))


def test_misaligned_files_are_refused_with_both_counts(tmp_path):
    (tmp_path / "a").write_text("x\n" * 1000)
    (tmp_path / "b").write_text("x\n" * 997)
    with pytest.raises(UserError, match=r"a has 1,000, .*b has 997"):
        list(zip_lines([tmp_path / "a", tmp_path / "b"]))


def test_a_test_set_loses_its_byte_order_mark_and_half_blank_rows(tmp_path):
    (tmp_path / "a").write_text("\ufeffOne\n \nThree\n", "utf-8")
    (tmp_path / "b").write_text("Un\nDeux\nTrois\n")
    assert read_aligned({"en": tmp_path / "a", "fr": tmp_path / "b"}) == {
        "en": ["One", "Three"],
        "fr": ["Un", "Trois"],
    }
