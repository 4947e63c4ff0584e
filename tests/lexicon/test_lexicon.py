import random

import pytest
import torch
import toy

from hf_runmt import DataSettings, Lexicon, Translator, UserError, new_model, prepare
from hf_runmt.answerers import WordByWord
from hf_runmt.cli.train import SAMPLE
from hf_runmt.data.batches import Request, Sentences
from hf_runmt.data.codec import Codec
from hf_runmt.lexicon import words
from hf_runmt.text.reading import read_lines


@pytest.fixture(scope="module")
def lexicon(corpora):
    return Lexicon.induce(corpora, [("aa", "cc"), ("bb", "cc")])


def test_words_are_matched_by_their_company_alone(backbone, lexicon):
    translate = Translator(WordByWord(backbone, lexicon)).unguarded()
    a, c = toy.lines("aa", 200, 5), toy.lines("cc", 200, 5)
    for found, expected in [(translate(a, "aa", "cc"), c), (translate(c, "cc", "aa"), a)]:
        right = [x == y for x, y in zip(" ".join(found).split(), " ".join(expected).split(), strict=True)]
        assert sum(right) > 0.9 * len(right)  # Chance would get one word in ten.
    assert translate(["Zoë 42!"], "aa", "cc") == ["Zoë 42!"]
    with pytest.raises(UserError, match="no entries from aa to bb"):
        translate(a, "aa", "bb")


def test_words_in_the_same_company_are_told_apart_by_spelling(tmp_path):
    english, spanish = ["telephone", "bicycle", "family"], ["familia", "teléfono", "bicicleta"]
    mono = [
        {name: toy.write(tmp_path / name, [f"{start} {noun}." for noun in nouns] * 3)}
        for name, start, nouns in [("en", "My", english), ("es", "Mi", spanish)]
    ]
    corpora = prepare(DataSettings(mono=mono), tmp_path / "data")
    translate = Translator(
        WordByWord(Codec(corpora.tokenizer, corpora.languages), Lexicon.induce(corpora, [("en", "es")]))
    )
    assert translate([f"My {noun}." for noun in english], "en", "es") == [
        "Mi teléfono.",
        "Mi bicicleta.",
        "Mi familia.",
    ]


def test_saving_changes_nothing(lexicon, tmp_path):
    lexicon.save(tmp_path / "lexicon.json")
    assert Lexicon.load(tmp_path / "lexicon.json").tables == lexicon.tables


def test_the_text_that_it_reads_is_bounded(corpora, monkeypatch):
    monkeypatch.setattr(words, "MAX_TOKENS", 1000)
    monkeypatch.setattr(words, "MAX_WORDS", 10)
    text = words.WordText(corpora, "cc")
    assert len(text.words) == 10
    assert 900 < (text.stream != text.edge).sum() < 1100


def test_training_samples_translations_and_trusts_the_surer_source(backbone):
    x, y, z, w = (
        (token,) for token in (~backbone.vocabulary.continues_word).nonzero().flatten()[-4:].tolist()
    )
    lexicon = Lexicon({("aa", "cc"): {x: [(y, 0.7), (z, 0.3)]}, ("bb", "cc"): {x: [(w, 0.9), (z, 0.1)]}})
    a, b = (Sentences.of([x] * 5000, name, backbone.vocabulary) for name in ("aa", "bb"))
    torch.manual_seed(0)
    (sampled,) = WordByWord(backbone, lexicon, teaching=True)([Request([a], "cc")])
    assert float((sampled.ids == z[0]).float().mean()) == pytest.approx(0.3, abs=0.02)
    (agreed,) = WordByWord(backbone, lexicon)([Request([a, b], "cc")])
    assert agreed.ids.unique().tolist() == list(w)


def test_noise_changes_the_lexicons_answers_and_their_lengths(backbone, lexicon):
    request = Request([toy.sentences(backbone, "aa", 300)], "cc")
    lexicon = Lexicon({("aa", "cc"): {word: found[:1] for word, found in lexicon.tables["aa", "cc"].items()}})
    (clean,), (noisy,) = (WordByWord(backbone, lexicon, teaching)([request]) for teaching in (False, True))
    assert all(set(part) <= set(whole) for part, whole in zip(noisy.tolist(), clean.tolist(), strict=True))
    assert float(noisy.lengths.sum() / clean.lengths.sum()) == pytest.approx(0.9, abs=0.03)


def test_a_model_started_from_it_gives_translations_like_embeddings(corpora, lexicon):
    embeddings = new_model(corpora, toy.TINY, lexicon).embeddings.weight
    a, c = (
        corpora.tokenizer.convert_tokens_to_ids([" " + word for word in toy.WORDS[name].values()])
        for name in ("aa", "cc")
    )
    assert ((embeddings[a] @ embeddings[c].T).argmax(1) == torch.arange(len(a))).float().mean() > 0.8


@pytest.mark.parametrize("parallel", [True, False])
def test_pairs_match_words_that_nothing_else_could(tmp_path, parallel):
    rng = random.Random(0)
    meanings = [rng.choices(list(toy.WORDS["aa"]), k=5) for _ in range(300)]  # No word has any habits.
    lines = {
        name: [" ".join(toy.WORDS[name][word] for word in meaning).capitalize() for meaning in meanings]
        for name in ("aa", "cc")
    }
    # Frequency would give the words away, so the plain text hides it.
    padding = [" ".join(rng.choices(list(toy.WORDS["cc"].values()), k=5)).capitalize() for _ in range(3000)]
    files = {name: toy.write(tmp_path / name, text) for name, text in lines.items()}
    corpora = prepare(
        DataSettings([files], [{"cc": toy.write(tmp_path / "more", padding)}]), tmp_path / "data"
    )
    translate = Translator(
        WordByWord(
            Codec(corpora.tokenizer, corpora.languages), Lexicon.induce(corpora, [("aa", "cc")], parallel)
        )
    ).unguarded()
    assert (translate(lines["aa"], "aa", "cc") == lines["cc"]) == parallel


def aimless(tmp_path, language, seed):
    """No word has any habits, and all are equally common."""
    rng = random.Random(seed)
    meanings = [rng.choices(list(toy.WORDS["aa"]), k=5) for _ in range(400)]
    lines = [" ".join(toy.WORDS[language][word] for word in meaning).capitalize() for meaning in meanings]
    return toy.write(tmp_path / language, lines)


@pytest.mark.parametrize("listed", [True, False])
def test_a_dictionary_matches_words_and_the_pairs_carry_it_to_the_reference(tmp_path, listed):
    rows = [f"{toy.WORDS['aa'][word]}\t{toy.WORDS['cc'][word]}" for word in toy.WORDS["aa"]]
    data = DataSettings(
        [{name: aimless(tmp_path, name, 0) for name in ("aa", "bb")}],
        [{"cc": aimless(tmp_path, "cc", 1)}],
        dictionary=[{"aa,cc": toy.write(tmp_path / "words.tsv", rows)}] * listed,
    )
    corpora = prepare(data, tmp_path / "data")
    translate = Translator(
        WordByWord(
            Codec(corpora.tokenizer, corpora.languages), Lexicon.induce(corpora, [("aa", "cc"), ("bb", "cc")])
        )
    )
    expected = [word.title() for word in toy.WORDS["cc"].values()]
    for name in ("aa", "bb"):
        found = translate([word.title() for word in toy.WORDS[name].values()], name, "cc")
        right = sum(map(str.__eq__, found, expected))
        assert right == len(expected) if listed else right < 6


@pytest.mark.parametrize(("known", "level"), [(5, "INFO"), (0, "WARNING")])
def test_the_user_is_told_how_much_of_a_dictionary_is_of_use(tmp_path, caplog, known, level):
    rows = [f"{toy.WORDS['aa'][word]}\t{toy.WORDS['cc'][word]}" for word in toy.WORDS["aa"]][:known]
    data = DataSettings(
        mono=[{name: aimless(tmp_path, name, 0)} for name in ("aa", "cc")],
        dictionary=[{"aa,cc": toy.write(tmp_path / "words.tsv", [*rows, "zzzq\tqzzz", "xxxw\twxxx"])}],
    )
    with caplog.at_level("INFO", "hf_runmt"):
        Lexicon.induce(prepare(data, tmp_path / "data"), [("aa", "cc")])
    told = [record.levelname for record in caplog.records if f"{known} of its {known + 2} " in record.message]
    assert told == [level]


@pytest.mark.parametrize("lines", [1000, 20_000])
def test_text_that_is_too_little_to_match_is_reported(tmp_path, caplog, lines):
    files = {"en": "train.en-fr.en.xz", "es": "mono.es.xz"}
    texts = {name: list(read_lines(SAMPLE / file))[:lines] for name, file in files.items()}
    data = DataSettings(mono=[{name: toy.write(tmp_path / name, text)} for name, text in texts.items()])
    Lexicon.induce(prepare(data, tmp_path / "data"), [("en", "es")])
    assert ("--dictionary en,es=FILE" in caplog.text) == (lines == 1000)
