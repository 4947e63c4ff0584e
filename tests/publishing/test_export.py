import dataclasses
import re
import runpy

import ctranslate2
import pytest
import stand_ins
import torch
import toy
from toy import assert_refused

from hf_runmt import Translator

LINES = toy.lines("aa", 30, 5)


def saved(corpora, folder, **settings):
    model = toy.random_model(corpora, dataclasses.replace(toy.TINY, **{"num_beams": 1} | settings))
    model.config.directions = [["aa", "cc"], ["cc", "bb"]]
    model.save_pretrained(folder)
    corpora.tokenizer.save_pretrained(folder)
    return folder


def served(folder, monkeypatch, capsys, line):
    """What the export's own example prints for `line`."""
    code = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[1]
    monkeypatch.chdir(folder)
    runpy.run_path(str(toy.write(folder / "serve.py", [code.replace("Your sentence.", line)])))
    return capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize(
    "shape", [{}, {"rotary_positions": True}, {"pre_norm": False, "activation_function": "relu"}]
)
def test_the_export_gives_the_models_greedy_output(cli, corpora, tmp_path, monkeypatch, capsys, shape):
    model = saved(corpora, tmp_path / "model", **shape)
    assert cli("export", model, tmp_path / "out")[0] == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"aa-cc", "cc-bb", "README.md"}
    tokenizer, translate = corpora.tokenizer, Translator.from_pretrained(model, use_vocabulary_mask=False)
    tokens = [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(LINES, src_lang="aa").input_ids]
    results = ctranslate2.Translator(str(tmp_path / "out/aa-cc")).translate_batch(
        tokens, beam_size=1, max_decoding_length=12
    )
    expected = translate.unguarded()(LINES, "aa", "cc", length_ratio=0, length_slack=12)
    assert [tokenizer.convert_tokens_to_string(result.hypotheses[0]) for result in results] == expected
    assert len(set(expected)) > 3
    assert served(tmp_path / "out", monkeypatch, capsys, LINES[0])[:8] == expected[0][:8]


def test_the_served_search_discourages_repeats_if_the_models_does(
    cli, corpora, tmp_path, monkeypatch, capsys
):
    model = saved(corpora, tmp_path / "model", beam_repetition_penalty=1.6, num_beams=4)
    assert cli("export", model, tmp_path / "out")[0] == 0
    assert "repetition_penalty=" in (tmp_path / "out/README.md").read_text()
    assert served(tmp_path / "out", monkeypatch, capsys, LINES[0])


def test_int8_is_smaller_and_nothing_is_overwritten(cli, corpora, tmp_path):
    model = saved(corpora, tmp_path / "model")
    for name in ("float32", "int8"):
        assert cli("export", model, tmp_path / name, "--quantization", name)[0] == 0
    full, small = ((tmp_path / name / "cc-bb/model.bin").stat().st_size for name in ("float32", "int8"))
    assert small < 0.7 * full
    tokenizer, output = (
        corpora.tokenizer,
        [[" " + word for word in toy.WORDS["bb"].values()][:5]] * len(LINES),
    )
    tokens = [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(LINES, src_lang="cc").input_ids]
    exact, rounded = (
        ctranslate2.Translator(str(tmp_path / name / "cc-bb")).score_batch(tokens, output)
        for name in ("float32", "int8")
    )
    for first, second in zip(exact, rounded, strict=True):
        assert second.log_probs == pytest.approx(first.log_probs, abs=0.5)
    assert_refused(cli("export", model, tmp_path / "int8"), "not empty")
    assert_refused(cli("export", model, tmp_path / "new", "--from", "bb"), "not trained from bb")


@pytest.mark.parametrize("family", stand_ins.TRANSLATORS)
def test_other_families_export_too(cli, stand_in, tmp_path, monkeypatch, capsys, family):
    assert cli("export", stand_in(family), tmp_path / "out", "--from", "en", "--to", "fr")[0] == 0
    backbone = Translator.from_pretrained(stand_in(family)).backbone
    (prefix, suffix, _), prompt = backbone.frame("en"), backbone.frame("fr").prompt
    ids = torch.tensor([[*prefix, *backbone.encode_text(LINES[:1], "en")[0], *suffix]])
    start = {"decoder_input_ids": torch.tensor([prompt]), "decoder_start_token_id": prompt[0]}
    expected = backbone.tokenizer.decode(
        backbone.model.generate(ids, **start, max_new_tokens=6)[0], skip_special_tokens=True
    )
    assert served(tmp_path / "out", monkeypatch, capsys, LINES[0]).startswith(expected)
    assert expected
