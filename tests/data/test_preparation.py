import collections
import dataclasses

import numpy as np
import pyarrow as pa
import pytest
import toy

from hf_runmt import Corpora, DataSettings, UserError, prepare
from hf_runmt.data import batching, cleaning, preparation, survey
from hf_runmt.data.batching import BatchStream, MixedStream


def stream_of(corpora, languages, *args, **kwargs):
    return BatchStream(corpora.covering(languages), corpora.vocabulary, languages, *args, **kwargs)


def stored(corpora, number, language):
    return corpora.tokenizer.batch_decode(list(corpora.corpora[number].dataset[language]))


@pytest.fixture
def pairs(tmp_path):
    def write(first, second, **options):
        files = {"en": toy.write(tmp_path / "a", first), "fr": toy.write(tmp_path / "b", second)}
        return DataSettings(parallel=[files], **options)

    return write


def test_dropped_pairs_are_counted_and_the_rest_stay_aligned(pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(cleaning, "CHUNK_ROWS", 2)
    test = {"en": toy.write(tmp_path / "ta", ["The test."]), "fr": toy.write(tmp_path / "tb", ["Le test."])}
    english = ["One.", " ", "the  TEST!", "Four.", "x " * 40, "y" * 20_000, "Seven.", "Eight."]
    french = ["Un.", "Deux.", "Trois.", "Le test", "Cinq.", "Six.", "Sept.", "Huit."]
    corpora = prepare(pairs(english, french, test=[test], max_length=20), tmp_path / "out")
    assert (stored(corpora, 0, "en"), stored(corpora, 0, "fr")) == (
        ["One.", "Seven.", "Eight."],
        ["Un.", "Sept.", "Huit."],
    )
    assert corpora.corpora[0].dropped == {"blank": 1, "reserved for validation or test": 2, "too long": 2}
    read = corpora.corpora[0].read("fr", np.array([2, 0, 1]))
    assert corpora.tokenizer.batch_decode([ids.tolist() for ids in read]) == ["Huit.", "Un.", "Sept."]


def test_held_out_and_test_sentences_are_not_trained_on(corpora, data):
    trained = {"aa": stored(corpora, 0, "aa"), "bb": stored(corpora, 0, "bb"), "cc": stored(corpora, 1, "cc")}
    assert [list(aligned) for aligned in corpora.held_out] == [["aa", "bb"], ["cc"]]
    for aligned in [
        *corpora.held_out,
        {name: path.read_text().splitlines() for name, path in data.test[0].items()},
    ]:
        for language, lines in aligned.items():
            assert set(lines) & set(toy.lines(language, 3000, 2 if language == "cc" else 1))
            assert not set(lines) & set(trained[language])


def test_test_sentences_do_not_shape_the_vocabulary(pairs, tmp_path):
    test = {"en": toy.write(tmp_path / "ta", ["Secret"]), "fr": toy.write(tmp_path / "tb", ["Caché"])}
    english, french = ["Secret", "Secret!", "Open", "Open!"], ["Caché", "Caché !", "Ouvert", "Ouvert !"]
    corpora = prepare(pairs(english, french, test=[test]), tmp_path / "out")
    assert " open" in corpora.tokenizer.get_vocab()
    assert " secret" not in corpora.tokenizer.get_vocab()


def test_a_corpus_larger_than_the_sample_is_kept_whole(pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 10)
    lines = [f"Line {n}" for n in range(500)]
    data = pairs(lines, lines)
    (corpus,) = survey.survey(data).corpora
    assert len(corpus.sample) == 10
    assert max(lines.index(row[0]) for row in corpus.sample) > 250
    assert stored(prepare(data, tmp_path / "out"), 0, "en") == lines


@pytest.mark.parametrize(
    ("lines", "reason"), [([], "it is empty"), (["", " "], "blank"), (["a b c d e f"], "1 too long")]
)
def test_a_file_with_nothing_to_learn_from_is_named(pairs, tmp_path, lines, reason):
    with pytest.raises(UserError, match=f"{tmp_path}/a and .*{reason}"):
        prepare(pairs(lines, lines, max_length=3), tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_prepared_data_is_reused_only_for_the_same_text_and_settings(pairs, tmp_path, monkeypatch):
    data = pairs(["One"], ["Un"])
    prepare(data, tmp_path / "out")
    monkeypatch.delattr(preparation, "_write")
    assert stored(prepare(data, tmp_path / "out"), 0, "en") == ["One"]
    with pytest.raises(UserError, match="other text or settings"):
        prepare(dataclasses.replace(data, max_length=9), tmp_path / "out")
    with pytest.raises(UserError, match="other text or settings"):
        prepare(pairs(["Two"], ["Un"]), tmp_path / "out")


@pytest.mark.parametrize(("tokens", "sentences"), [(1, None), (57, None), (400, 9), (10**6, None)])
@pytest.mark.parametrize("languages", [["aa", "bb"], ["cc"]])
@pytest.mark.parametrize("most_shuffled", [2, 2**16])
def test_an_epoch_has_every_row_once_within_the_budget(
    corpora, tokens, sentences, languages, most_shuffled, monkeypatch
):
    monkeypatch.setattr(batching, "MOST_SHUFFLED", most_shuffled)
    stream = stream_of(corpora, languages, tokens, sentences)
    dataset = corpora.covering(languages)[0].dataset
    expected = collections.Counter(zip(*(map(tuple, dataset[name]) for name in languages), strict=True))
    epochs = []
    for epoch in range(2):
        batches = [stream[epoch * len(stream) + number] for number in range(len(stream))]
        epochs.append(
            [
                row
                for batch in batches
                for row in zip(*(map(tuple, side.tolist()) for side in batch), strict=True)
            ]
        )
        assert collections.Counter(epochs[-1]) == expected
        for side in (side for batch in batches for side in batch):
            assert len(side) <= (sentences or len(side))
            assert len(side) == 1 or side.closed().ids.numel() <= tokens
    assert epochs[0] != epochs[1]


def test_mixed_batches_have_every_row_once_and_a_fair_sample_of_lengths(corpora):
    (corpus,), languages = corpora.covering(["aa", "bb"]), ["aa", "bb"]
    stream = MixedStream([corpus], corpora.vocabulary, languages, 200)
    expected = collections.Counter(zip(*(map(tuple, corpus.dataset[x]) for x in languages), strict=True))
    epochs = [[stream[epoch * len(stream) + at] for at in range(len(stream))] for epoch in range(2)]
    for batches in epochs:
        rows = (zip(*(map(tuple, side.tolist()) for side in batch), strict=True) for batch in batches)
        assert collections.Counter(row for each in rows for row in each) == expected
        assert np.median([len(source.lengths.unique()) for source, _ in batches]) == len(
            set(map(len, corpus.dataset["aa"]))
        )
        assert 170 < np.median([int(source.closed().lengths.sum()) for source, _ in batches]) < 210
    assert not {str(batch[0].tolist()) for batch in epochs[0]} & {
        str(batch[0].tolist()) for batch in epochs[1]
    }


def test_batches_hold_little_padding(corpora):
    stream = stream_of(corpora, ["cc"], 200)
    batches = [stream[number][0] for number in range(len(stream))]
    assert sum(int(batch.lengths.sum()) for batch in batches) > 0.97 * sum(
        batch.ids.numel() for batch in batches
    )


def test_a_batch_depends_only_on_its_name_seed_and_number(corpora):
    def batch(name, seed, earlier=0):
        stream = stream_of(corpora, ["cc"], 100, name=name, seed=seed)
        return [stream[number] for number in [*range(earlier), 500]][-1][0].tolist()

    assert batch("x", 1) == batch("x", 1, earlier=300)
    assert batch("y", 1) != batch("x", 1) != batch("x", 2)


def test_monolingual_text_includes_the_sides_of_parallel_text(tmp_path):
    files = {
        name: toy.write(tmp_path / name, [text])
        for name, text in {"en": "One", "fr": "Un", "more": "Two"}.items()
    }
    corpora = prepare(
        DataSettings([{"en": files["en"], "fr": files["fr"]}], [{"EN": files["more"]}]), tmp_path / "out"
    )
    stream = stream_of(corpora, ["en"], 100)
    assert {corpora.tokenizer.decode(stream[n][0].tolist()[0]) for n in range(len(stream))} == {"One", "Two"}


def test_prepared_text_is_mapped_and_not_read_into_memory(corpora):
    before = pa.total_allocated_bytes()
    corpus = Corpora(corpora.folder).corpora[0]
    (ids,) = corpus.read("aa", np.array([5]))
    assert pa.total_allocated_bytes() - before < corpus.tokens("aa")
    assert isinstance(corpus.order, np.memmap)
    assert not (ids.flags.owndata or ids.flags.writeable)
