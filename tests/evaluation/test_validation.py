import pytest
import toy

from hf_runmt.evaluation.validation import validate

HELD_OUT = [{name: toy.lines(name, 40, 7) for name in ("aa", "bb")}, {"cc": toy.lines("cc", 40, 8)}]


class StandIn:
    """Translates a share of each sentence's words, gets some of those wrong, and copies the rest."""

    directions = (("aa", "cc"), ("cc", "aa"))

    def __init__(self, translated=1.0, wrong=()):
        self.translated, self.wrong = translated, wrong

    def __call__(self, lines, source, target, **_):
        table = {
            word: toy.WORDS[target][("noun", 0) if meaning[0] in self.wrong else meaning]
            for meaning, word in toy.WORDS[source].items()
        }
        rows = [line.lower().rstrip(".").split() for line in lines]
        return [
            " ".join(
                table.get(w, w) if at < self.translated * len(row) else w for at, w in enumerate(row)
            ).capitalize()
            + "."
            for row in rows
        ]


def test_copying_cannot_win_the_round_trip():
    perfect, poor, half_copying, copying = (
        validate(model, HELD_OUT)["score"]
        for model in (StandIn(), StandIn(wrong=["verb"]), StandIn(0.3), StandIn(0))
    )
    assert perfect == pytest.approx(100)
    assert perfect > poor > half_copying > copying == 0


def test_references_are_used_where_there_are_any():
    valid = {name: toy.lines(name, 10, 9) for name in ("aa", "cc")}
    assert set(validate(StandIn(), [valid, *HELD_OUT])) == {
        "score",
        "bleu_aa-cc",
        "chrf_aa-cc",
        "bleu_cc-aa",
        "chrf_cc-aa",
    }


def test_a_round_trip_ends_in_the_reference_language_if_it_can():
    model = StandIn()
    model.directions = [*model.directions, ("cc", "bb")]
    assert (
        0 < validate(model, HELD_OUT)["round_trip_bleu_aa-cc-bb"] < 100
    )  # It puts adjectives on the wrong side.
