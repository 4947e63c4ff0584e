"""Which column of a table each language is read from."""

import csv
import json

import pytest
from datasets import Dataset

from hf_runmt import UserError
from hf_runmt.text.sources import read_rows, sides

PAIRS = [("I am here.", "Je suis là."), ("Thank you.", "Merci.")]
# A header, and what its columns hold: English, French, numbers or something else.
NAMED = [
    ("French,Source text", "fe"),
    ("English,Translation", "ef"),
    ("Translation,English", "fe"),
    ("Text (fr),Text", "fe"),
    ("French text,Original", "fe"),
    ("Text in French,Whatever we had", "fe"),
    ("French (fr),Translation", "fe"),
    ("text_fr,text_en", "fe"),
    ("Target (fra_Latn),Source", "fe"),
    ("FR,source", "fe"),
    (" Français , Sentence", "fe"),
    ("French UI,English UI", "fe"),
    ("id,French,Source", "nfe"),
    ("No.,French,Mine", "nfe"),
    ("Sentence ID,French,Mine", "xfe"),
    ("French,Reviewer,Source text", "fxe"),
    ("German,French,English", "xfe"),
]


def body(layout):
    return [
        [{"e": en, "f": fr, "n": number, "x": f"s{number}"}[kind] for kind in layout]
        for number, (en, fr) in enumerate(PAIRS)
    ]


def read(path, rows, codes="en,fr"):
    if path.suffix in (".csv", ".tsv"):
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="," if path.suffix == ".csv" else "\t").writerows(rows)
    else:
        records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
        if path.suffix == ".parquet":
            Dataset.from_list(records).to_parquet(path)
        else:
            path.write_text("\n".join(map(json.dumps, records)))
    return list(read_rows(sides(codes, path)))


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.parquet"])
@pytest.mark.parametrize(("header", "layout"), NAMED)
def test_the_column_that_is_recognised_decides(tmp_path, name, header, layout):
    assert read(tmp_path / name, [header.split(","), *body(layout)]) == PAIRS


@pytest.mark.parametrize(
    ("header", "layout"),
    [
        *NAMED,
        ("Source text,Translation", "ef"),
        ("id,src,tgt", "xef"),
        ("src,By,tgt", "exf"),
        (",French", "ef"),
    ],
)
def test_a_header_is_never_a_pair(tmp_path, header, layout):
    table = [header.split(","), *body(layout)]
    assert read(tmp_path / "joined.csv", table * 2) == PAIRS * 2
    if all(table[0]):
        assert read(tmp_path / "titled.csv", [["French"], [], *table]) == PAIRS


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
@pytest.mark.parametrize(
    "header",
    [
        "English,German",
        "German,Translation",
        "Text (de),Text (en)",
        "deu,spa",
        "English,German,Translation",
        "French,Français",
        "French,Source,Target",
        "English,Notes",
        "target,source",
        "Translation,Original",
    ],
)
def test_another_language_or_a_doubt_is_refused(tmp_path, name, header):
    cells = header.split(",")
    with pytest.raises(UserError, match=rf"{name} has the columns .* no single one for (en|fr)\."):
        read(tmp_path / name, [cells, *body("efx"[: len(cells)])])


def test_a_bare_code_beside_an_ordinary_word_is_refused(tmp_path):
    with pytest.raises(UserError, match="Head one column with each of en, he"):
        read(tmp_path / "words.csv", [["he", "הוא"], ["she", "היא"]], "en,he")


@pytest.mark.parametrize(
    ("codes", "first"),
    [
        ("en,fr", "Hello,Bonjour"),
        ("en,fr", "yes,oui"),
        ("en,fr", "Go.,Va !"),
        ("en,fr", "English?,Anglais ?"),
        ("en,fr", "French is hard,Le français est dur"),
        ("en,fr", "French toast,Pain perdu"),
        ("en,fr", "Frenchman,Un Français"),
        ("en,fr", "I speak French,Je parle français"),
        ("en,fr", "My text,Mon texte"),
        ("en,fr", "Even,Même"),
        ("en,fr", "French,Le français."),
        ("en,es", "No,No"),
        ("en,hi", "Hi,"),
        ("en,hi", "Hi,नमस्ते"),
        ("en,it", "It is,Lo è"),
    ],
)
def test_a_short_first_pair_is_not_a_header(tmp_path, codes, first):
    rows = [tuple(first.split(",")), *PAIRS]
    assert read(tmp_path / "a.csv", rows, codes) == rows


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_id_is_indonesian_only_above_text(tmp_path, name):
    assert read(tmp_path / name, [["id", "en"], *body("fe")], "en,id") == PAIRS
    assert read(tmp_path / name, [["id", "Translation", "English"], *body("nfe")], "en,id") == PAIRS
