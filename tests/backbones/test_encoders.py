import dataclasses
import json

import pytest
import stand_ins
import torch
import toy
from transformers import AutoModel

from hf_runmt import DataSettings, Translator, prepare
from hf_runmt.backbones.encoders.vocabulary import encoder_pieces
from hf_runmt.backbones.start import PretrainedSettings, Start

REAL = ["FacebookAI/xlm-roberta-base", "google-bert/bert-base-multilingual-cased"]
ODD = ["L'été, «déjà» 1990: 3% & 😀 ᐃᓄᒃᑎᑐᑦ!", "a literal </s> or <0x41> or <pad>", "我喜欢 café。"]


def imported(name, data, folder, model=(), **settings):
    pretrained = PretrainedSettings((str(name),), **settings)
    start = Start(data, dataclasses.replace(pretrained.base.shape(), **dict(model)), pretrained)
    start.check()
    corpora = prepare(data, folder / "data", fit=start.tokenizer)
    return start.base, start.first_model(corpora, None).eval(), corpora.tokenizer


def assert_same_states(base, model, tokenizer, lines, language):
    """Both encoders read the same pieces, each under its own ids."""
    batch = tokenizer(lines, src_lang=language, return_tensors="pt", padding=True)
    rows = {piece: row for piece, (row, _) in encoder_pieces(base.tokenizer, base.config.model_type).items()}
    rows |= {"</s>": base.tokenizer.sep_token_id, "<pad>": base.tokenizer.pad_token_id}
    ids = torch.tensor(
        [[rows[token] for token in tokenizer.convert_ids_to_tokens(row)] for row in batch.input_ids.tolist()]
    )
    languages = {"langs": torch.ones_like(ids)} if base.config.model_type == "xlm" else {}
    original = AutoModel.from_pretrained(base.name, use_safetensors=True)
    with torch.no_grad():
        expected = original(ids, attention_mask=batch.attention_mask, output_hidden_states=True, **languages)
        states = model.encode(batch.input_ids, batch.attention_mask.bool(), batch.src_lang_ids)
    real = batch.attention_mask.bool()
    assert not real.all()
    torch.testing.assert_close(
        states[real], expected.hidden_states[model.config.encoder_layers][real], atol=1e-4, rtol=0
    )
    return ids


@pytest.mark.parametrize("family", stand_ins.ENCODERS)
@pytest.mark.parametrize(
    "options", [{"trim_vocabulary": False}, {"model": {"encoder_layers": 2, "decoder_layers": 1}}]
)
def test_an_imported_encoder_matches_the_original(stand_in, tmp_path, family, options):
    data = toy.write_data(tmp_path, 200)
    data.vocab_size = 1000
    base, model, tokenizer = imported(stand_in(family), data, tmp_path, **options)
    assert_same_states(base, model, tokenizer, toy.lines("aa", 8, 9), "aa")
    assert (" " + toy.WORDS["aa"]["verb", 0].title() in tokenizer.get_vocab()) == (
        "trim_vocabulary" in options
    )
    torch.testing.assert_close(
        model.decoder.layers[0].feed_forward.state_dict(), model.encoder.layers[0].feed_forward.state_dict()
    )
    assert tokenizer.batch_decode(tokenizer(ODD, src_lang="aa").input_ids, skip_special_tokens=True) == ODD


@pytest.mark.real_weights
@pytest.mark.parametrize("name", REAL)
def test_real_encoders_match_and_keep_their_own_word_pieces(name, tmp_path):
    lines = ["the committee translated unbelievably long documents.", "où est la bibliothèque municipale"]
    lines = [line.capitalize() for line in lines]
    text = {code: toy.write(tmp_path / code, lines) for code in ("en", "fr")}
    base, model, tokenizer = imported(name, DataSettings(mono=[text]), tmp_path, {"decoder_layers": 1})
    ids = assert_same_states(base, model, tokenizer, lines, "en")
    ours, theirs = ids[0, :-1].tolist(), base.tokenizer(lines[0].lower(), add_special_tokens=False).input_ids
    if (
        base.config.model_type == "bert"
    ):  # WordPiece is greedy, and we take the fewest pieces, so a rare word may differ.
        assert (ours[:3], ours[-3:], len(ours)) == (theirs[:3], theirs[-3:], len(theirs))
    else:
        assert ours == theirs
    assert tokenizer.batch_decode(tokenizer(ODD, src_lang="en").input_ids, skip_special_tokens=True) == ODD


def test_a_run_from_an_encoder_learns_an_unseen_script(cli, stand_in, tmp_path):
    greek = str.maketrans("hjklmioHJKLM", "ηξκλμιοΗΞΚΛΜ")
    files = {}
    for name, count in (("train", 300), ("test", 10)):
        sides = {
            "en": toy.lines("aa", count, count),
            "el": [x.translate(greek) for x in toy.lines("bb", count, count)],
        }
        files[name] = [
            f"{code}={toy.write(tmp_path / f'{name}.{code}', text)}" for code, text in sides.items()
        ]
    options = [
        "--max_steps",
        300,
        "--learning_rate",
        5e-3,
        "--round_tokens",
        500,
        "--eval_strategy",
        "no",
        "--encoder_layers",
        1,
        "--decoder_layers",
        1,
    ]
    status, _, err = cli(
        "train",
        "--parallel",
        *files["train"],
        "--test",
        *files["test"],
        "--init",
        stand_in("xlm-roberta"),
        *options,
        "--output_dir",
        tmp_path / "run",
    )
    assert status == 0, err
    assert "tokens are new" in err
    assert min(row["chrf"] for row in json.loads((tmp_path / "run/scores.json").read_text())) > 50
    tokenizer = Translator.from_pretrained(tmp_path / "run").backbone.tokenizer
    assert " " + toy.WORDS["bb"]["noun", 0].translate(greek) in tokenizer.get_vocab()
