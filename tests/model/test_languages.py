"""The spellings of a language's code."""

import itertools
import string

import langcodes
import pytest
from langcodes.data_dicts import LANGUAGE_ALPHA3

from hf_runmt import UserError
from hf_runmt.model import languages
from hf_runmt.model.languages import canonical_language, find_language, same_language

WITHDRAWN = {"bh", "in", "iw", "ji", "jw", "mo", "sh"}


@pytest.mark.parametrize(
    ("code", "known", "expected"),
    [
        ("bm", "fr bam", "bam"),
        ("BM", "fr bam", "bam"),
        ("bam", "fr bm", "bm"),
        ("bam_Latn", "fr bm", "bm"),
        ("bm", "bam-Nkoo bam-Latn", "bam-Latn"),
        ("bm-ML", "fr bam", "bam"),
        ("bm", "fr bam-ML", "bam-ML"),
        ("bm", "bam-ML bam", "bam"),
        ("bm", "bam bm", "bm"),
        ("bam", "bm bam", "bam"),
        ("fre", "en fr", "fr"),
        ("fra", "en fre", "fre"),
        ("fr-FR", "en fre", "fre"),
        ("srp_Cyrl", "sr-Latn sr", "sr"),
        ("srp_Latn", "sr sr-Latn", "sr-Latn"),
        ("chi_TW", "zh zh-Hant", "zh-Hant"),
        ("zh-Hans-TW", "zh-Hant zh", "zh"),
    ],
)
def test_any_spelling_finds_the_models_language(code, known, expected):
    assert find_language(code, known.split()) == expected


@pytest.mark.parametrize(
    ("code", "known"),
    [("bm-Nkoo", "bam"), ("bm", "bam-Nkoo"), ("srp_Latn", "sr"), ("chr-Latn", "chr"), ("tw", "aka")],
)
def test_another_script_or_language_is_refused(code, known):
    with pytest.raises(UserError, match=f"Choose from: en, {known}"):
        find_language(code, ["en", known])


def test_the_same_language_has_the_same_region_and_script():
    assert all(same_language(*pair.split()) for pair in ("bam bm", "por_br pt-BR", "qya QYA"))
    assert not any(same_language(*pair.split()) for pair in ("pt-BR pt-PT", "pt pt-BR", "zh zh-Hant"))


def test_the_table_agrees_with_langcodes():
    codes, scripts = {}, {}
    for code in {code for code in LANGUAGE_ALPHA3 if len(code) == 2} - WITHDRAWN:
        language = langcodes.Language.get(code, normalize=False)
        codes |= dict.fromkeys([code, language.to_alpha3("T"), language.to_alpha3("B")], code)
        scripts[code] = language.maximize().script
    assert (codes, scripts) == (languages._TWO_LETTERS, languages._USUAL_SCRIPTS)


def test_the_spellings_that_models_store_stay_as_they_are():
    codes = map("".join, itertools.product(string.ascii_lowercase, repeat=3))
    tags = (code + script for code in codes for script in ("", "-Latn", "-Cyrl", "-Arab"))
    assert " ".join(f"{tag}={short}" for tag in tags if (short := canonical_language(tag)) != tag) == (
        "ara=ar arb=ar arb-Arab=ar cmn=zh deu=de deu-Latn=de eng=en eng-Latn=en fas=fa fas-Arab=fa "
        "fra=fr fra-Latn=fr ita=it ita-Latn=it pes=fa pes-Arab=fa por=pt por-Latn=pt ron=ro ron-Latn=ro "
        "rus=ru rus-Cyrl=ru spa=es spa-Latn=es tur=tr tur-Latn=tr zho=zh"
    )
