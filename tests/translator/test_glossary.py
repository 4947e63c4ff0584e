import json

import pytest
import toy
from scripted import scripted

from hf_runmt import UserError
from hf_runmt.backbones.loading import save_model

LINES = [
    "The health centre is near.",
    "Health is good, WHO says.",
    "Who is healthy?",
    "GO TO THE HEALTH CENTRE!",
]
TERMS = {"health": "santé", "health centre": "centre de santé", "WHO": "OMS"}


@pytest.mark.parametrize("slots", [True, False])
def test_terms_match_whole_words_and_the_longest_wins(slots):
    assert scripted(slots=slots, glossary=TERMS)(LINES, "en", "fr") == [
        "The centre de santé is near.",
        "Santé is good, OMS says.",
        "Who is healthy?",
        "GO TO THE CENTRE DE SANTÉ!",
    ]


def test_a_term_that_the_model_gets_right_is_left_to_it():
    translate = scripted(lambda _: "La santé est bonne.", glossary=TERMS)
    assert translate(["My health is good."], "en", "fr") == ["La santé est bonne."]
    assert translate.asked == ["My health is good."]


def test_terms_survive_a_model_that_drops_them_and_a_pivot():
    (output,) = scripted(lambda _: "Il est ici.", glossary=TERMS)(LINES[:1], "en", "fr", via="fr")
    assert output.lower().count("centre de santé") == 1


def test_terms_in_a_script_with_no_spaces():
    assert scripted(glossary={"医院": "hôpital"})(["我去医院了。"], "en", "fr") == ["我去hôpital了。"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("terms.tsv", "health\tsanté\n"),
        ("terms.csv", "\ufeffFrench;Notes;English\r\nsante\u0301 ;a noun;health\r\n;;\r\n"),
        ("terms.csv", "Health,Santé\nHealth,Santé\nsick,\n"),
        ("terms.jsonl", json.dumps({"translation": {"en": "health", "fr": "santé"}})),
    ],
)
def test_every_table_and_way_to_name_it(tmp_path, name, text):
    (path := tmp_path / name).write_text(text, "utf-8")
    for given in ({"en,fr": path}, [{"en,fr": str(path)}], f"en,fr={path}", path):
        assert scripted(glossary=given)(["My health is good."], "en", "fr") == ["My santé is good."]
    assert scripted(glossary={"en,fr": path})(["Ma santé va."], "fr", "en") == ["Ma health va."]


@pytest.mark.parametrize(
    ("codes", "text", "message"),
    [
        (
            "en,fr",
            "en\tfr\ndog\tchien\n\ncat\tchat\ndog\tchienne\n",
            r"line 5: 'dog' is 'chienne'.*'chien' in .*line 2",
        ),
        ("en,fr", "chien\tdog\nmaison\thouse\n", r"line 1: 'chien' and 'dog' look like fr and en"),
        ("en,de", "dog\tHund\n", "not in the model's languages. Unknown language 'de'"),
        ("en,fr", "English\tGerman\ndog\tHund\n", "German"),
        ("en,fr", "dog\tсобака\n" * 20, r"line 1 has 'собака'.*not in its script"),
    ],
)
def test_a_bad_glossary_is_refused_with_its_line(tmp_path, codes, text, message):
    (path := tmp_path / "terms.tsv").write_text(text, "utf-8")
    with pytest.raises(UserError, match=message):
        scripted(glossary={codes: path})([], "en", "fr")


def test_the_command(cli, backbone, tmp_path):
    save_model(backbone.model, backbone.tokenizer, tmp_path / "model")
    (line,) = toy.lines("aa", 1, 5)
    terms, text = (
        toy.write(tmp_path / "t.tsv", [f"{line.split()[1]}\tword list"]),
        toy.write(tmp_path / "in", [line]),
    )
    command = "translate", tmp_path / "model", text, "--from", "aa", "--glossary", f"aa,cc={terms}", "--to"
    assert "word list" in cli(*command, "cc")[1].lower()
    toy.assert_refused(cli(*command, "bb"), "is in aa and cc, and not in aa and bb")
