import collections
from dataclasses import dataclass

import pytest
import torch
import toy

from hf_runmt import UserError
from hf_runmt.decoding import Engine
from hf_runmt.lexicon.words import split_words
from hf_runmt.objectives import (
    MLM,
    RABT,
    RAT,
    XBT,
    BackTranslation,
    Denoising,
    Generating,
    HighOrderBackTranslation,
    Noise,
    Pairs,
    Request,
    Search,
    Sentences,
)
from hf_runmt.training.rounds import Timetable, answer_all


def test_masking_shares(backbone):
    torch.manual_seed(0)
    text = toy.sentences(backbone, "aa", 10_000)
    (masked,) = MLM("aa").pairs(text)
    chosen = masked.labels != -100
    assert float(chosen.sum() / text.lengths.sum()) == pytest.approx(0.15, abs=0.01)
    assert masked.ids[~chosen].equal(text.closed().ids[~chosen])
    assert float((masked.ids[chosen] == 3).float().mean()) == pytest.approx(0.8, abs=0.02)
    assert float((masked.ids == masked.labels)[chosen].float().mean()) == pytest.approx(0.1, abs=0.02)


@pytest.fixture
def long_words(backbone):
    """Twelve distinct words of two tokens each, many times over."""
    torch.manual_seed(0)
    continues = backbone.vocabulary.continues_word
    starts, inner = (~continues).nonzero().flatten()[-12:].tolist(), int(continues.nonzero()[-1])
    words = [(start, inner) for start in starts]
    return words, Sentences.of(
        [[token for word in words for token in word]] * 2000, "aa", backbone.vocabulary
    )


def words_of(sentences):
    return [
        list(split_words(ids, sentences.vocabulary.continues_word.tolist())) for ids in sentences.tolist()
    ]


def test_shuffling_moves_whole_words_a_short_way(long_words):
    words, text = long_words
    rows = words_of(Noise(shuffle=3, drop=0, blank=0)(text))
    assert all(sorted(row) == words for row in rows)
    assert max(abs(row.index(word) - at) for row in rows for at, word in enumerate(words)) == 2


def test_dropping_and_blanking_take_whole_words(long_words):
    words, text = long_words
    kept = collections.Counter(word for row in words_of(Noise(0, drop=0.1, blank=0)(text)) for word in row)
    assert set(kept) == set(words)
    assert kept.total() / 24_000 == pytest.approx(0.9, abs=0.01)
    blank = Noise(0, drop=0, blank=0.1)(text).ids == 3
    assert blank[:, ::2].equal(blank[:, 1::2])
    assert float(blank.float().mean()) == pytest.approx(0.1, abs=0.01)
    assert set(Noise(0, drop=1, blank=0)(text).lengths.tolist()) == {2}


def test_a_rounds_requests_are_pooled_and_equal_ones_decoded_once(backbone):
    a, b, c = (toy.sentences(backbone, name) for name in toy.LANGUAGES)
    waves = []

    def respond(requests):
        waves.append([("+".join(source.language for source in r.sources), r.into) for r in requests])
        return Engine(backbone)(requests)

    started = [
        Denoising("aa").pairs(a),
        *(kind("aa", "bb", "cc").pairs(toy.sentences(backbone, "aa"), b) for kind in (RAT, RABT, XBT)),
        HighOrderBackTranslation("cc", ("aa", "bb")).pairs(c),
    ]
    batches = answer_all(started, respond)
    assert waves == [[("aa+bb", "cc"), ("aa", "cc"), ("bb", "cc"), ("cc", "aa")], [("aa", "bb")]]
    assert [len(made) for made in batches] == [1, 2, 2, 2, 1]
    assert RAT("aa", "bb", "cc").stream == RABT("aa", "bb", "cc").stream != XBT("aa", "bb", "cc").stream


def test_k_best_hypotheses_keep_their_real_partners_through_several_hops(backbone):
    text = toy.sentences(backbone, "aa", 3)
    objective = HighOrderBackTranslation("aa", ("bb", "cc"), search=Search(num_beams=2, n_best=2))
    ((pairs,),) = answer_all([objective.pairs(text)], Engine(backbone))
    assert pairs.target.tolist() == [ids for ids in text.tolist() for _ in range(4)]


def test_a_user_can_add_an_objective(backbone):
    @dataclass(frozen=True)
    class SelfTraining(Generating):
        language: str
        into: str

        name = "self_training"

        def pairs(self, text):
            translated = yield Request([text], self.into, self.search)
            return [Pairs(text, translated, weights=(translated.scores / (translated.lengths + 1)).exp())]

    objective = SelfTraining("AA", "cc")
    ((pairs,),) = answer_all([objective.pairs(toy.sentences(backbone, "aa"))], Engine(backbone))
    assert (objective.label, pairs.target.language) == ("self_training_aa-cc", "cc")
    assert ((pairs.weights > 0) & (pairs.weights < 1)).all()


def test_the_papers_denoising_schedule():
    objective = Denoising("aa", weight={0: 1, 100_000: 0.1, 300_000: 0})
    assert objective.weight_at([0, 50_000, 100_000, 200_000, 400_000]).tolist() == pytest.approx(
        [1, 0.55, 0.1, 0.05, 0]
    )


def test_an_objective_with_no_weight_takes_no_step():
    objectives = [Denoising("aa", weight={0: 1, 2: 0}), Denoising("bb"), Denoising("cc", weight={2: 0, 3: 1})]
    timetable = Timetable(objectives, summed=False, steps=7)
    assert [timetable.updates(number) for number in range(4)] == [[[0], [1]], [[0], [1]], [[1]], [[1], [2]]]
    assert [timetable.locate(step) for step in range(7)] == [
        (0, 0),
        (0, 1),
        (1, 0),
        (1, 1),
        (2, 0),
        (3, 0),
        (3, 1),
    ]
    assert Timetable(objectives, summed=True, steps=7).updates(3) == [[1, 2]]
    with pytest.raises(UserError, match="weight 0 after step 2"):
        Timetable(objectives[:1], summed=True, steps=3)


@pytest.mark.parametrize(
    "build",
    [
        lambda: BackTranslation("en", "EN"),
        lambda: MLM("en", weight=-1),
        lambda: MLM("en", share=0),
        lambda: Noise(drop=2),
    ],
)
def test_senseless_settings_are_refused(build):
    with pytest.raises(UserError):
        build()
