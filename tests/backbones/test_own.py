import json

import torch
import toy
from tokenizers import pre_tokenizers

from hf_runmt import DataSettings, Translator, prepare
from hf_runmt.backbones.new_pieces import unseen_pieces
from hf_runmt.backbones.start import PretrainedSettings, Start

GREEK = str.maketrans("nprstuyNPRST", "νπρστυιΝΠΡΣΤ")
SMALL = ["--round_tokens", 500, "--eval_strategy", "no", "--dropout", 0]


def test_a_new_language_changes_nothing_at_first_and_old_pairs_keep_the_old_ones(cli, tmp_path):
    def named(flag, codes, count, seed):
        lines = {code: [line.translate(GREEK) for line in toy.lines(code, count, seed)] for code in codes}
        return [
            flag,
            *(f"{code}={toy.write(tmp_path / f'{seed}.{code}', text)}" for code, text in lines.items()),
        ]

    def chrf(run):
        return json.loads(cli("evaluate", tmp_path / run, *test, "--json")[1])["scores"][0]["chrf"]

    old, new = named("--parallel", ["aa", "bb"], 300, 1), named("--parallel", ["cc", "aa"], 300, 2)
    test = named("--test", ["aa", "bb"], 20, 3)
    shape = ["--d_model", 32, "--encoder_layers", 1, "--decoder_layers", 1]
    assert cli("train", *old, *shape, *SMALL, "--max_steps", 100, "--output_dir", tmp_path / "old")[0] == 0

    data = DataSettings([{"cc": tmp_path / "2.cc", "aa": tmp_path / "2.aa"}])
    pretrained = PretrainedSettings((str(tmp_path / "old"),))
    start = Start(data, pretrained.base.shape(), pretrained)
    corpora = prepare(data, tmp_path / "data", fit=start.tokenizer)
    before, after = (
        Translator.from_pretrained(tmp_path / "old"),
        Translator(start.first_model(corpora, None), corpora.tokenizer),
    )
    assert after.languages == ["aa", "bb", "cc"]
    lines = toy.lines("aa", 20, 3)
    scores = [[best.score for best, *_ in each.candidates(lines, "aa", "bb")] for each in (before, after)]
    torch.testing.assert_close(*scores, atol=1e-4, rtol=0)
    assert " " + toy.WORDS["cc"]["noun", 0].translate(GREEK) in corpora.tokenizer.get_vocab()

    for name, files in (("alone", new), ("together", new + old)):
        words = ["--init", tmp_path / "old", "--method", "supervised", "--max_steps", 100, *SMALL]
        assert cli("train", *files, *words, "--output_dir", tmp_path / name)[0] == 0
    assert chrf("together") > chrf("old") - 5 > chrf("alone")


def test_a_name_from_one_line_becomes_no_new_piece():
    lines = ["Вот Зюхвабу."] * 3 + [f"Вот дом {number}." for number in range(3)]
    pieces, _ = unseen_pieces(lines, set("▁.012"), pre_tokenizers.Metaspace())
    assert ("▁дом" in pieces, [piece for piece in pieces if "юх" in piece]) == (True, [])
