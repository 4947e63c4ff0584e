import json

import pytest
import stand_ins
import torch
import toy
import transformers
from datasets import Dataset
from safetensors.torch import load_file
from toy import assert_refused
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from hf_runmt import Translator, UserError
from hf_runmt.backbones.multilingual import language_tokens
from hf_runmt.data.batches import Request, Search, Sentences
from hf_runmt.decoding import Engine
from hf_runmt.text.languages import find_foreign_language

CODES = {
    "mbart": ("en_XX", "fr_XX"),
    "mbart50": ("en_XX", "fr_XX"),
    "m2m100": ("en", "fr"),
    "nllb": ("eng_Latn", "fra_Latn"),
}
REAL = {
    "mbart50": "facebook/mbart-large-50-many-to-many-mmt",
    "m2m100": "facebook/m2m100_418M",
    "nllb": "facebook/nllb-200-distilled-600M",
    "marian": "Helsinki-NLP/opus-mt-en-fr",
}
SYLLABICS = str.maketrans("nprstuyNPRST", "ᓇᐸᕋᓴᑕᐅᐃᓂᐱᕆᓯᑎ")
QUICK = [
    "--round_tokens",
    300,
    "--num_beams",
    1,
    "--metrics",
    "chrf",
    "--save_steps",
    6,
    "--logging_steps",
    1,
    "--eval_strategy",
    "no",
]


@pytest.fixture(
    params=[
        *stand_ins.TRANSLATORS,
        *(pytest.param(f"real {family}", marks=pytest.mark.real_weights) for family in REAL),
    ]
)
def base(request, stand_in):
    """A family, and where one of its models is."""
    family = request.param.removeprefix("real ")
    if family == request.param:
        return family, stand_in(family)
    try:
        Translator.from_pretrained(REAL[family])
    except UserError as error:
        pytest.skip(str(error))
    return family, REAL[family]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")

    def named(flag, codes, count, seed):
        lines = {code: toy.lines({"en": "aa", "fr": "bb", "iu": "cc"}[code], count, seed) for code in codes}
        lines |= {"iu": [line.translate(SYLLABICS) for line in lines["iu"]]} if "iu" in lines else {}
        return [
            flag,
            *(f"{code}={toy.write(folder / f'{seed}.{code}', text)}" for code, text in lines.items()),
        ]

    return {
        "pairs": named("--parallel", ["en", "fr"], 280, 1),
        "new": named("--mono", ["iu"], 100, 2),
        "plain": named("--mono", ["en"], 30, 3) + named("--mono", ["fr"], 30, 4),
    }


@pytest.mark.parametrize("beams", [1, 3])
def test_the_engine_equals_stock_generate(base, beams):
    family, name = base
    backbone, lines = Translator.from_pretrained(name).backbone, toy.lines("aa", 6, 5)
    tokenizer, model, start = AutoTokenizer.from_pretrained(name), backbone.model, {}
    if family != "marian":
        tokenizer.src_lang, target = CODES[family]
        token = (
            tokenizer.get_lang_id(target) if family == "m2m100" else tokenizer.convert_tokens_to_ids(target)
        )
        start = {
            "decoder_input_ids": torch.tensor([[token] if family == "mbart" else [2, token]] * len(lines))
        }
        start["decoder_start_token_id"] = int(start["decoder_input_ids"][0, 0])
    banned = sorted(
        set(range(model.config.vocab_size))
        - {*backbone.vocabulary.ordinary_ids.tolist(), tokenizer.eos_token_id}
    )
    # The mask comes before the softmax in the engine, so here it is part of the model.
    model.lm_head.register_forward_hook(
        lambda _, __, logits: logits.index_fill(-1, torch.tensor(banned), -torch.inf)
    )
    expected = model.generate(
        **tokenizer(lines, return_tensors="pt", padding=True),
        **start,
        num_beams=beams,
        min_new_tokens=1,
        max_new_tokens=7,
        early_stopping=False,
        prefix_allowed_tokens_fn=lambda _, ids: (
            [tokenizer.eos_token_id]
            if len(ids) == 6 + (start["decoder_input_ids"].shape[1] if start else 1)
            else list(range(model.config.vocab_size))
        ),
    )
    text = Sentences.of(backbone.encode_text(lines, "en"), "en", backbone.vocabulary)
    (found,) = Engine(backbone)([Request([text], "fr", Search(beams, length_ratio=0, length_slack=6))])
    assert found.tolist() == [
        [i for i in row if i not in backbone.tokenizer.all_special_ids] for row in expected.tolist()
    ]
    assert found.lengths.max() > 1


def losses(folder, key):
    log = json.loads(next(folder.glob("stages/1-*/trainer_state.json")).read_text())["log_history"]
    return [entry[f"loss/{key}"] for entry in log if f"loss/{key}" in entry]


def test_training_lowers_the_loss_and_leaves_a_stock_checkpoint(cli, base, stand_in, files, tmp_path):
    family, name = base
    names = [name]
    if family == "marian":
        names.insert(
            0, stand_in(family, ("fr", "en")) if name != REAL[family] else "Helsinki-NLP/opus-mt-fr-en"
        )
    rate = 1e-4 if name in REAL.values() else 1e-2
    options = ["--max_steps", 40, "--iterations", 1, "--learning_rate", rate, *QUICK]
    status, _, err = cli(
        "train", *files["pairs"], *files["plain"], "--init", *names, *options, "--output_dir", tmp_path
    )
    assert status == 0, err
    first, *_, last = losses(tmp_path, "supervised_en-fr") or losses(tmp_path, "supervised_fr-en")
    assert last < 0.9 * first
    folder = tmp_path / "en-fr" if family == "marian" else tmp_path
    assert type(AutoModelForSeq2SeqLM.from_pretrained(folder)).__module__.startswith("transformers.")
    assert not list(folder.glob("*.py"))
    assert sorted(Translator.from_pretrained(tmp_path).directions) == [("en", "fr"), ("fr", "en")]
    written = Dataset.from_file(str(tmp_path / "iterations/1/pairs/en-fr-00000.arrow"))
    assert set(written["target"]) <= set(toy.lines("bb", 30, 4))


@pytest.mark.parametrize("family", CODES)
@pytest.mark.parametrize("lora", [[], ["--lora_rank", 2]])
def test_a_new_language_in_a_new_script(cli, stand_in, files, tmp_path, family, lora):
    options = ["--init", stand_in(family), "--max_steps", 4, "--learning_rate", 1e-3, *QUICK, *lora]
    status, _, err = cli("train", *files["pairs"], *files["new"], *options, "--output_dir", tmp_path)
    assert status == 0, err
    assert "rabt, xbt" in err
    old, new = (Translator.from_pretrained(name).backbone for name in (stand_in(family), tmp_path))
    assert type(new.tokenizer) is type(old.tokenizer)
    assert set(new.languages) - set(old.languages) == {"iu"}
    line = toy.lines("cc", 1, 7)[0].translate(SYLLABICS)
    (ids,) = new.encode_text([line], "iu")
    assert new.tokenizer.decode(ids) == line
    assert len(ids) < len(line) / 2
    english = toy.lines("aa", 5, 7)
    assert [new.tokenizer.tokenize(text) for text in english] == [
        old.tokenizer.tokenize(text) for text in english
    ]
    tokens = list(old.tokenizer.get_vocab())
    before, after = (
        b.model.get_input_embeddings().weight[b.tokenizer.convert_tokens_to_ids(tokens)] for b in (old, new)
    )
    torch.testing.assert_close(before, after, atol=0 if lora else 0.01, rtol=0)
    first = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "stages/1-lexicon/model")
    token = new.tokenizer.convert_tokens_to_ids(language_tokens(new.tokenizer)["iu"])
    assert (
        not first.get_input_embeddings().weight[token].equal(new.model.get_input_embeddings().weight[token])
    )
    assert not old.model.model.encoder.layers[0].fc1.weight.equal(
        new.model.model.encoder.layers[0].fc1.weight
    )
    translate = Translator(new.model, new.tokenizer)
    assert len(translate(english, "en", "iu", agree={"fr": toy.lines("bb", 5, 7)})) == 5


def test_a_lora_run_resumes_exactly(cli, stand_in, files, tmp_path, monkeypatch):
    words = [
        "train",
        *files["pairs"],
        *files["new"],
        "--init",
        stand_in("nllb"),
        "--lora_rank",
        2,
        "--max_steps",
        8,
        *QUICK,
    ]
    words += ["--save_steps", 2]
    assert cli(*words, "--output_dir", tmp_path / "whole")[0] == 0
    steps, step = [], transformers.Trainer.training_step

    def interrupted(*args, **options):
        steps.append(0)
        if len(steps) == 8:
            raise KeyboardInterrupt
        return step(*args, **options)

    monkeypatch.setattr(transformers.Trainer, "training_step", interrupted)
    assert [cli(*words, "--output_dir", tmp_path / "resumed")[0] for _ in range(2)] == [130, 0]
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "model.safetensors") for name in ("whole", "resumed")), atol=0, rtol=0
    )


def test_users_codes_find_the_models_own():
    known = [
        "en",
        "swh-Latn",
        "ace-Arab",
        "ace-Latn",
        "fur-Latn",
        "ro-RO",
        "zh",
        "zh-Hant",
        "twi-Latn",
        "aka-Latn",
    ]
    found = {
        "sw": "swh-Latn",
        "swh_Latn": "swh-Latn",
        "fur": "fur-Latn",
        "RO": "ro-RO",
        "zh_TW": "zh-Hant",
        "ace_Arab": "ace-Arab",
    }
    assert {code: find_foreign_language(code, known) for code in found} == found
    with pytest.raises(UserError, match=r"Choose from: twi-Latn, aka-Latn\.$"):
        find_foreign_language("ak", known)


def test_bad_starts_are_refused_before_training(cli, stand_in, files, tmp_path):
    transformers.GPT2Config().save_pretrained(tmp_path / "gpt")
    pickled = AutoModelForSeq2SeqLM.from_pretrained(stand_in("nllb"))
    for name in ("pickled", "partial"):
        pickled.save_pretrained(
            tmp_path / name, state_dict={k: v for k, v in pickled.state_dict().items() if "fc1" not in k}
        )
        AutoTokenizer.from_pretrained(stand_in("nllb")).save_pretrained(tmp_path / name)
    (tmp_path / "pickled/model.safetensors").unlink()
    torch.save(pickled.state_dict(), tmp_path / "pickled/pytorch_model.bin")
    for number, (words, phrases) in enumerate(
        [
            ([tmp_path / "gpt"], ["'gpt2' are not supported", "xlm-roberta"]),
            (["nobody/nothing"], ["no such folder", "network"]),
            ([tmp_path / "pickled"], ["no safetensors weights"]),
            ([tmp_path / "partial"], ["lacks weights such as", "fc1"]),
            ([stand_in("nllb"), "--d_model", 8], ["d_model cannot be changed"]),
            ([stand_in("bert"), "--encoder_layers", 4], ["only 3 layers"]),
            ([stand_in("bert"), "--lora_rank", 4], ["LoRA is for"]),
            ([stand_in("marian")], ["one for each direction", "(en-fr)"]),
        ]
    ):
        folder = tmp_path / f"run{number}"
        assert_refused(
            cli("train", *files["pairs"], *files["plain"], "--init", *words, "--output_dir", folder), *phrases
        )
        assert not (folder / "config.json").exists()
    text = toy.write(tmp_path / "text", ["a"])
    assert_refused(
        cli("translate", stand_in("marian"), text, "--from", "fr", "--to", "en"), "only from en to fr"
    )
    assert_refused(
        cli("translate", stand_in("mbart"), text, "--from", "en", "--to", "iu"), "Unknown language 'iu'"
    )
