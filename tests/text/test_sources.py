"""One corpus, in each shape that it arrives in."""

import csv
import dataclasses
import gzip
import io
import json
import logging
import resource
import subprocess
import sys

import pytest
import toy
from datasets import Dataset, DatasetDict
from toy import assert_refused

from hf_runmt import DataSettings, UserError, prepare
from hf_runmt.config.reading import RecipeSource
from hf_runmt.data import cleaning, preparation
from hf_runmt.data.survey import survey
from hf_runmt.model.normalization import normalize
from hf_runmt.text.sources import read_rows, sides

PAIRS = [
    ("Yes, please.", "Oui ; merci."),
    ('"Go," he said.', "« Va », dit-il."),
    ('"Hello."', "« Bonjour. »"),
    ("42", "42"),
    ("Two\u2028parts", "L'été"),
]
RECORDS = [{"id": n, "translation": {"fr": fr, "de": "-", "en": en}} for n, (en, fr) in enumerate(PAIRS)]


def spreadsheet(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


def tabbed(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


SHAPES = {
    "plain.tsv": tabbed(PAIRS),
    "tatoeba.tsv": "\ufeff" + tabbed((str(n), en, str(n + 9), fr) for n, (en, fr) in enumerate(PAIRS)),
    "anki.txt": tabbed((*pair, "CC-BY 2.0 (France) Attribution: tatoeba.org") for pair in PAIRS),
    "excel.tsv": spreadsheet(PAIRS, delimiter="\t"),
    "quoted.tsv": spreadsheet(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "headed.tsv": tabbed([("source", "target"), *PAIRS]),
    "commas.CSV": spreadsheet(PAIRS),
    "european.csv": "\ufeff" + spreadsheet([("en", "fr"), *PAIRS], delimiter=";"),
    "titled.csv": spreadsheet(
        [("My phrases",), (), ("Made", "today"), ("fr", "en"), *(p[::-1] for p in PAIRS)]
    ),
    "comma-in-title.csv": "Phrases, May\nBy Awa, Ali\nBy Awa, Ali\nBy Awa, Ali\nen;fr\n"
    + spreadsheet(PAIRS, delimiter=";"),
    "spaced.csv": spreadsheet(PAIRS, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "padded.csv": "en,fr\n" + spreadsheet((*pair, " ") for pair in PAIRS),
    "stated.csv": "sep=;\r\n" + spreadsheet(PAIRS, delimiter=";"),
    "named.csv": spreadsheet([("Notes", "Français", "English"), *(("x", fr, en) for en, fr in PAIRS)]),
    "indexed.csv": spreadsheet([("", "eng_Latn", "fra_Latn"), *((n, *pair) for n, pair in enumerate(PAIRS))]),
    "wrapped.csv": spreadsheet([(en.replace("\u2028", "\n"), fr) for en, fr in PAIRS]),
    "wrapped.tsv": spreadsheet([(en.replace("\u2028", "\n"), fr) for en, fr in PAIRS], delimiter="\t"),
    "nested.jsonl": "".join(json.dumps(record, ensure_ascii=False) + "\r\n" for record in RECORDS),
    "flat.jsonl.gz": "".join(json.dumps(record["translation"]) + "\n" for record in RECORDS),
}


def read(source, codes="en,fr"):
    return [tuple(normalize(text, "en") for text in row) for row in read_rows(sides(codes, source))]


CLEAN = [tuple(normalize(text, "en") for text in pair) for pair in PAIRS]


@pytest.mark.parametrize("name", SHAPES)
def test_a_table_is_the_same_as_two_text_files(tmp_path, name):
    content = SHAPES[name].encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert read(tmp_path / name) == CLEAN


def test_parquet_and_datasets_prepare_as_text_files_do(tmp_path):
    dataset = Dataset.from_list(RECORDS)
    dataset.to_parquet(tmp_path / "pairs.parquet")
    plain = {
        code: toy.write(tmp_path / code, side)
        for code, side in zip(("en", "fr"), zip(*PAIRS, strict=True), strict=True)
    }
    groups = (
        plain,
        {"en,fr": tmp_path / "pairs.parquet"},
        {"en, FR": dataset},
        {"en": plain["en"], "fr": dataset},
    )
    folders = [prepare(DataSettings([group]), tmp_path / str(n)).folder for n, group in enumerate(groups)]
    assert len({(folder / "corpus-0.arrow").read_bytes() for folder in folders}) == 1
    assert read(Dataset.from_dict({"text": ["a", None]}), "ro") == [("a",), ("",)]
    with pytest.raises(UserError, match=r"Choose one split .*: train"):
        DataSettings([{"en,fr": DatasetDict(train=dataset)}])


def test_a_line_in_quotation_marks_keeps_them(tmp_path):
    rows = [('"Hello."', "Salut."), ("Yes, sir.", "Oui.")]
    assert read(toy.write(tmp_path / "pairs.tsv", ["\t".join(row) for row in rows])) == rows
    assert read(toy.write(tmp_path / "one.csv", ['"Yes, sir."', "No."]), "en") == [("Yes, sir.",), ("No.",)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "one two\n", "1 column of text"),
        ("a.tsv", "a b\tc d\te f\n", "3 columns of text"),
        ("a.tsv", "a b\tc d\ne f\tg h\ti j\n", "row 2 has 3 columns"),
        ("a.tsv", "en\tde\na b\tc d\n", "has the columns en, de"),
        ("a.csv", "one,two\nYes, sir,Oui\n", "row 2 has 3 columns"),
        ("a.csv", 'one,two\n"three,four\nfive,six\n', "quotation marks"),
        ("a.csv", "one,two;three\n", "sep=;"),
        ("a.jsonl", '{"en": "a", "fr": "b"}\n{"en": \n', "line 2"),
        ("a.jsonl", '{"en": "a", "de": "b"}\n', "has the columns en, de, and no single one for fr"),
        ("a.jsonl", '{"en": "a", "fr": ["b"]}\n', "must hold text"),
        ("a.json", '[{"en": "a", "fr": "b"}]', "Save the array as JSON Lines"),
        ("a.parquet", "text", "Cannot read"),
    ],
)
def test_a_doubtful_table_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / name)


def test_prepare_takes_a_table_and_says_what_it_dropped(cli, tmp_path):
    rows = [*PAIRS, PAIRS[0], ("yes,  please. ", "Oui ; merci."), ("Alone", ""), ("The test.", "Le test.")]
    (tmp_path / "pairs.csv").write_text(spreadsheet(rows))
    more = toy.write(tmp_path / "more.tsv", ["\t".join(PAIRS[1][::-1]), "Neuf.\tNew."])
    test = toy.write(tmp_path / "test.tsv", ["The test.\tLe test."])
    words = [
        "--parallel",
        f"en,fr={tmp_path / 'pairs.csv'}",
        "--parallel",
        f"fr,en={more}",
        "--test",
        f"en,fr={test}",
    ]
    status, _, err = cli("prepare", *words, "--output_dir", tmp_path / "run")
    assert status == 0
    assert "pairs.csv: kept 6 lines; 1 blank; 1 duplicate; 1 reserved for validation or test." in err
    assert "more.tsv: kept 1 lines; 1 duplicate." in err
    assert list(RecipeSource.read(tmp_path / "run/recipe.yaml", {}, {}).recipe().data.parallel[1]) == [
        "fr",
        "en",
    ]
    assert cli("prepare", *words, "--output_dir", tmp_path / "run")[0] == 0


def test_workers_write_what_one_process_does(tmp_path, monkeypatch):
    data = dataclasses.replace(toy.write_data(tmp_path), deduplicate=True)
    corpora = prepare(data, tmp_path / "alone")
    monkeypatch.setattr(preparation, "PARALLEL_ROWS", 1)
    monkeypatch.setattr(cleaning, "CHUNK_ROWS", 97)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    for ours, expected in zip(prepare(data, tmp_path / "out").corpora, corpora.corpora, strict=True):
        assert (ours.dataset.to_dict(), ours.dropped) == (expected.dataset.to_dict(), expected.dropped)
        assert len(set(map(str, ours.dataset))) == len(ours) < 3000 - ours.dropped["duplicate"]


@pytest.mark.parametrize(
    ("code", "text", "refused"),
    [
        ("zh", "This is English.", True),
        ("fa", "This is English.", True),
        ("es", "این فارسی است.", True),
        ("fa-Latn", "In farsi ast.", False),
        ("zh", "打开 Chrome 的 settings 页面", False),
        ("ja", "これはペンです。", False),
        ("qqa", "ᐃᓄᒃᑎᑐᑦ ᐃᓄᒃ", False),
    ],
)
def test_the_script_gives_away_a_swapped_side(tmp_path, code, text, refused):
    data = DataSettings(
        [{"en": toy.write(tmp_path / "a", ["English."] * 20), code: toy.write(tmp_path / "b", [text] * 20)}]
    )
    if refused:
        with pytest.raises(UserError, match=f"b is given as {code}.*swapped"):
            survey(data)
    else:
        assert survey(data).corpora[0].lines == 20


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("it &apos;s here", "Moses"),
        ("un@@ likely", "BPE"),
        ("▁un likely", "SentencePiece"),
        ("yes , sir .", "tokenised"),
        ("Tom & me@x.org: oui ?", None),
    ],
)
def test_processed_text_is_reported(tmp_path, caplog, text, meaning):
    with caplog.at_level(logging.WARNING):
        survey(
            DataSettings(
                mono=[{"en": toy.write(tmp_path / "a", [text]), "fr": toy.write(tmp_path / "b", ["Oui."])}]
            )
        )
    assert [meaning in message for message in caplog.messages] == [True] * bool(meaning)


def test_old_mac_line_ends_are_named(cli, tmp_path):
    (tmp_path / "mac").write_bytes(b"one\rtwo\rthree\r")
    assert_refused(cli("score", tmp_path / "mac", tmp_path / "mac", "--lang", "en"), "CR alone")


CAPPED = """
import sys
from hf_runmt.cli import main
for words in sys.argv[1:]:
    main(["prepare", *words.split(), "--output_dir", words.split()[-1].partition("=")[2] + ".run"])
"""


def test_hostile_input_is_refused_or_skipped_under_a_memory_cap(tmp_path):
    toy.write(tmp_path / "good", ["A few words."])
    toy.write(tmp_path / "long", ["Before.", "word " * 20_000_000, "After."])
    (tmp_path / "binary").write_bytes(bytes(range(256)) * 100_000)
    toy.write(
        tmp_path / "bomb.yaml",
        ["a0: &a0 {x: 1}", *(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 9}]}}" for n in range(12))],
    )
    commands = ["--mono en=good fr=long", "--mono en=good fr=binary", "bomb.yaml --mono en=good"]
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, *commands],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)),
    )
    assert "Traceback" not in done.stderr, done.stderr
    for phrase in ("long: kept 2 lines; 1 too long.", "binary, line 2: this is not utf-8", "aliases expand"):
        assert phrase in done.stderr
