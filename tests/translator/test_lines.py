import logging
import random

import pytest
import toy

from hf_runmt import Translator, UserError
from hf_runmt.answerers import Answerer, Hypotheses, Hypothesis


@pytest.fixture
def translate(backbone):
    return Translator(backbone.model, backbone.tokenizer).unguarded()  # Random weights loop.


@pytest.fixture
def echo(backbone):
    """Returns its first source, and records what it was asked."""

    class Echo(Answerer):
        def __call__(self, requests):
            translator.asked += [[backbone.decode_text(side) for side in each.sources] for each in requests]
            found = ([[Hypothesis(ids, -1.0)] for ids in each.sources[0].tolist()] for each in requests)
            return list(map(Hypotheses.answering, requests, found))

    backbone.trained_length = 60
    translator = Translator(Echo(backbone)).unguarded()
    translator.asked = []
    return translator


def test_each_line_gives_one_line_in_its_place(translate):
    first, second = toy.lines("aa", 2, 5)
    alone = [translate([line], "aa", "cc")[0] for line in (first, second)]
    assert translate(["", first, " \t", "\ufeff", second], "aa", "cc") == ["", alone[0], "", "", alone[1]]
    assert translate([], "aa", "cc") == []


def test_any_text_gives_one_line(backbone):
    rng = random.Random(0)
    lines = [
        "".join(chr(rng.randrange(rng.choice([40, 200, 0x3000]))) for _ in range(rng.randrange(30)))
        for _ in range(60)
    ]
    backbone.model.output_bias.data[backbone.tokenizer.convert_tokens_to_ids(["<0x0A>", "<0x0D>"])] += 5
    output = Translator(backbone.model, backbone.tokenizer, use_vocabulary_mask=False)(
        lines, "aa", "cc", num_beams=1
    )
    assert len("".join(line + "\n" for line in output).splitlines()) == len(lines)


def test_a_long_line_is_split_at_sentence_ends_and_nothing_is_cut(echo):
    sentences = ["Mr. J. Smith paid 3.5 (or so).", "“Why?”", "Ask e.g. him!", *toy.lines("aa", 80, 5)]
    assert echo([" ".join(sentences)], "aa", "cc") == [" ".join(sentences)]
    assert echo.asked == [[sentences]]
    assert echo(["你好。" * 40], "aa", "cc") == ["你好。" * 40]


def test_an_endless_sentence_is_split_between_words(echo):
    words = list(toy.WORDS["aa"].values()) * 40
    assert echo([" ".join(words)], "aa", "cc")[0].lower().split() == words
    assert len(echo.asked[0][0]) > 4


def test_a_second_source_helps_only_where_it_lines_up(echo):
    a, b = toy.lines("aa", 5, 5), toy.lines("bb", 5, 5)
    echo(
        [a[0], a[1], " ".join(a[2:]), " ".join(a[2:])],
        "aa",
        "cc",
        agree={"bb": [b[0], "", " ".join(b[2:]), b[2]]},
    )
    assert echo.asked == [[[a[0], *a[2:]], [b[0], *b[2:]]], [[a[1], *a[2:]]]]


def test_agreement_and_pivoting(translate, backbone):
    a, b = toy.lines("aa", 8, 5), toy.lines("bb", 8, 5)
    batches = [
        backbone.tokenizer(text, src_lang=name, return_tensors="pt", padding=True)
        for text, name in [(a, "aa"), (b, "bb")]
    ]
    agreed = backbone.tokenizer.batch_decode(
        backbone.model.generate(**batches[0], agree=batches[1:], tgt_lang="cc"), skip_special_tokens=True
    )
    assert translate(a, "aa", "cc", agree={"bb": b}) == agreed != translate(a, "aa", "cc")
    assert translate(a, "aa", "cc", via="bb") == translate(translate(a, "aa", "bb"), "bb", "cc")


def test_n_best_is_ranked_and_widens_the_beam(translate):
    (found,) = translate.candidates(toy.lines("aa", 1, 5), "aa", "cc", n_best=6)
    ranks = [each.score / each.tokens for each in found]
    assert len(found) == 6
    assert ranks == sorted(ranks, reverse=True)


def test_mistakes_are_named(translate):
    with pytest.raises(UserError, match=r"Unknown language 'de'\. Choose from: aa, bb, cc"):
        translate(["x"], "aa", "de")
    with pytest.raises(UserError, match="2 lines to translate, but 1 in bb"):
        translate(["x", "y"], "aa", "cc", agree={"bb": ["x"]})
    with pytest.raises(UserError, match="list of lines"):
        translate("x", "aa", "cc")


def test_an_untrained_direction_is_reported_once_with_a_pivot(translate, backbone, caplog):
    backbone.model.config.directions = [["aa", "bb"], ["bb", "cc"]]
    with caplog.at_level(logging.WARNING):
        for options in ({"via": "bb"}, {}, {}):
            translate(["x"], "aa", "cc", **options)
    assert caplog.messages == ["This model was not trained from aa to cc. Try --via bb."]


@pytest.mark.parametrize("missing", [None, float("nan")])
def test_a_missing_line_is_named(translate, missing):
    with pytest.raises(UserError, match="Line 2 in aa is"):
        translate(["Baca.", missing], "aa", "cc")
