import dataclasses
import json
import subprocess
import sys

import pytest
import torch
import toy
from torch.nn import functional as F
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    XLMConfig,
    XLMModel,
)

from hf_runmt import RunmtConfig, RunmtForConditionalGeneration, Translator, UserError, new_model
from hf_runmt.backbones import backbone_for
from hf_runmt.backbones.base import Term
from hf_runmt.data.batches import Pairs
from hf_runmt.model.layers import dropout
from hf_runmt.model.loss import projected_cross_entropy
from hf_runmt.model.protected import filled


def encode(backbone, language="aa", **options):
    return backbone.tokenizer(
        toy.lines(language, 6, 5), src_lang=language, return_tensors="pt", padding=True, **options
    )


def test_projected_cross_entropy_equals_torch():
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(600, 8), (9000, 8), (9000,)]]
    labels, weights = torch.randint(9000, (600,)), torch.rand(600)
    total, each = projected_cross_entropy(*inputs, labels, torch.full((600,), 0.2), weights)
    expected = F.cross_entropy(F.linear(*inputs), labels, reduction="none", label_smoothing=0.2)
    torch.testing.assert_close(each, expected)
    for ours, theirs in zip(
        torch.autograd.grad(3 * total, inputs),
        torch.autograd.grad(3 * expected @ weights, inputs),
        strict=True,
    ):
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(100_001, 4), 0.3, training=True)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([0.3] * 4, abs=0.01)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.01)


def test_the_post_norm_encoder_is_xlm():
    torch.manual_seed(0)
    xlm = XLMModel(
        XLMConfig(vocab_size=50, emb_dim=16, n_layers=2, n_heads=2, n_langs=3, init_std=0.5)
    ).eval()
    shape = {
        "d_model": 16,
        "ffn_dim": 64,
        "encoder_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": 512,
    }
    model = RunmtForConditionalGeneration(
        RunmtConfig(50, toy.LANGUAGES, pre_norm=False, layer_norm_eps=1e-12, **shape)
    ).eval()
    encoder = model.encoder
    model.embeddings, encoder.positions = xlm.embeddings, xlm.position_embeddings
    encoder.languages, encoder.embedding_norm = xlm.lang_embeddings, xlm.layer_norm_emb
    for n, layer in enumerate(encoder.layers):
        ours, theirs = layer.self_attention, xlm.attentions[n]
        parts = [part.state_dict() for part in (theirs.q_lin, theirs.k_lin, theirs.v_lin)]
        ours.qkv_proj.load_state_dict({key: torch.cat([part[key] for part in parts]) for key in parts[0]})
        ours.out_proj, ours.norm, forward = theirs.out_lin, xlm.layer_norm1[n], layer.feed_forward
        forward.in_proj, forward.out_proj, forward.norm = (
            xlm.ffns[n].lin1,
            xlm.ffns[n].lin2,
            xlm.layer_norm2[n],
        )
    ids, languages = torch.randint(5, 50, (2, 7)), torch.tensor([2, 1])
    mask = torch.arange(7) < torch.tensor([[7], [4]])
    expected = xlm(ids, attention_mask=mask, langs=languages[:, None].expand(2, 7)).last_hidden_state
    torch.testing.assert_close(model.encode(ids, mask, languages)[mask], expected[mask], atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{"num_beams": 1}, {"num_beams": 3}, {"num_beams": 1, "do_sample": True}])
@pytest.mark.parametrize("agreeing", [[], ["bb"]])
def test_generate_is_the_same_without_a_cache(backbone, options, agreeing):
    outputs = []
    for use_cache in (True, False):
        torch.manual_seed(0)
        agree = [encode(backbone, name) for name in agreeing]
        outputs.append(
            backbone.model.generate(
                **encode(backbone), agree=agree, tgt_lang="cc", use_cache=use_cache, **options
            )
        )
    assert outputs[0].equal(outputs[1])


def test_generate_agrees_by_equation_6(backbone):
    model, sources = backbone.model, [encode(backbone, name, tgt_lang="cc") for name in ("aa", "bb")]
    output = model.generate(
        **sources[0],
        agree=sources[1:],
        num_beams=1,
        do_sample=True,
        use_vocabulary_mask=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    logits = [
        model(**source, decoder_input_ids=output.sequences[:, :-1]).logits[
            ..., [2, *range(4, model.config.vocab_size)]
        ]
        for source in sources
    ]
    expected = (logits[0].softmax(-1) + logits[1].softmax(-1)) / 2
    actual = torch.stack(output.logits, 1).exp()[..., [2, *range(4, model.config.vocab_size)]]
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def test_padding_changes_nothing(backbone):
    texts = toy.lines("aa", 6, 5)
    expected = Translator(backbone.model, backbone.tokenizer).unguarded()(texts, "aa", "cc")
    for side in ("left", "right"):
        output = backbone.model.generate(**encode(backbone, padding_side=side), tgt_lang="cc")
        assert backbone.tokenizer.batch_decode(output, skip_special_tokens=True) == expected


def test_a_callers_length_limit_replaces_the_saved_one(backbone):
    backbone.model.output_bias.data[2] = -50
    for tokens in (3, 60):
        assert (
            backbone.model.generate(**encode(backbone), tgt_lang="cc", max_new_tokens=tokens).shape[1]
            == tokens + 1
        )


def test_generate_names_what_it_lacks(backbone):
    batch = encode(backbone)
    with pytest.raises(UserError, match=r"tgt_lang.*aa, bb, cc"):
        backbone.model.generate(**batch)
    with pytest.raises(UserError, match="src_lang"):
        backbone.model.generate(batch.input_ids, tgt_lang="cc")
    with pytest.raises(UserError, match="301 tokens"):
        backbone.model.generate(torch.full((1, 301), 9), src_lang="aa", tgt_lang="cc")


@pytest.mark.parametrize("auto", [AutoModel, AutoModelForSeq2SeqLM])
@pytest.mark.parametrize("pre_norm", [True, False])
def test_saving_and_loading_changes_nothing(corpora, tmp_path, auto, pre_norm):
    model = toy.random_model(
        corpora, dataclasses.replace(toy.TINY, pre_norm=pre_norm, num_beams=3, length_penalty=0.5)
    )
    model.save_pretrained(tmp_path)
    corpora.tokenizer.save_pretrained(tmp_path)
    loaded, tokenizer = auto.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    assert type(loaded) is RunmtForConditionalGeneration
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    texts = toy.lines("aa", 8, 5)
    before, after = (
        Translator(*parts).candidates(texts, "aa", "cc")
        for parts in [(model, corpora.tokenizer), (loaded, tokenizer)]
    )
    assert before == after


def test_a_checkpoint_translates_without_the_package(backbone, tmp_path, monkeypatch):
    backbone.model.save_pretrained(tmp_path / "model")
    backbone.tokenizer.save_pretrained(tmp_path / "model")
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    texts = toy.lines("aa", 6, 5)
    script = f"""
import json, sys
sys.modules.update(hf_runmt=None, jieba=None, opencc=None)
from transformers import AutoModel, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained("model", trust_remote_code=True)
model = AutoModel.from_pretrained("model", trust_remote_code=True)
batch = tokenizer({texts!r}, src_lang="aa", return_tensors="pt", padding=True)
output = model.generate(**batch, tgt_lang="cc")
print(json.dumps(tokenizer.batch_decode(output, skip_special_tokens=True)))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == Translator(backbone.model, backbone.tokenizer).unguarded()(
        texts, "aa", "cc"
    )


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "runmt", "format_version": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        AutoConfig.from_pretrained(tmp_path)


def test_the_stock_trainer_can_fine_tune_it(backbone, tmp_path):
    pairs = zip(toy.lines("aa", 16, 5), toy.lines("bb", 16, 5), strict=True)
    rows = [dict(backbone.tokenizer(a, text_target=b, src_lang="aa", tgt_lang="bb")) for a, b in pairs]
    args = Seq2SeqTrainingArguments(
        tmp_path,
        max_steps=20,
        learning_rate=1e-2,
        save_strategy="no",
        predict_with_generate=True,
        use_cpu=True,
    )
    collator = DataCollatorForSeq2Seq(backbone.tokenizer, backbone.model)
    trainer = Seq2SeqTrainer(backbone.model, args, collator, rows, processing_class=backbone.tokenizer)
    before = trainer.predict(rows).metrics["test_loss"]
    trainer.train()
    assert trainer.predict(rows).metrics["test_loss"] < before / 2


def test_the_decoder_can_start_from_the_encoder(backbone):
    model = backbone.model
    model.copy_encoder_to_decoder()
    decoder = model.decoder.state_dict()
    assert all(decoder[name].equal(weights) for name, weights in model.encoder.state_dict().items())


def test_the_sampled_softmax_has_the_full_ones_mean_gradient(corpora, monkeypatch):
    monkeypatch.setattr("hf_runmt.model.sampling.FEWEST_DRAWN", 1)
    backbone = backbone_for(new_model(corpora, toy.TINY), corpora.tokenizer)
    model, sides = backbone.model, [toy.sentences(backbone, name) for name in ("aa", "bb")]
    terms = [Term(Pairs(*sides)), Term(Pairs(*sides[::-1]), scale=2)]

    def gradient(share):
        model.config.sampled_softmax = share
        return torch.autograd.grad(backbone.loss(model, terms)[0], model.output_bias)[0]

    torch.manual_seed(0)
    full, draws = gradient(1), torch.stack([gradient(0.25) for _ in range(150)])
    unseen = ~model.language_tokens.any(0)
    unseen[model.config.eos_token_id] = False
    assert (draws[0] - full)[unseen].norm() > full[unseen].norm() > 5 * (draws.mean(0) - full)[unseen].norm()
    assert (draws.mean(0) - full).norm() < 0.05 * full.norm()


@pytest.mark.parametrize("options", [{"num_beams": 1}, {"num_beams": 3, "num_return_sequences": 2}])
def test_generate_gives_each_number_and_address_once(backbone, options):
    model, tokenizer = backbone.model, backbone.tokenizer
    model.config.slots = True
    parts = [
        ["47", "and", "3.5 mg"],
        [],
        ["https://example.org/a?b=1", "9:15", "{count}", "🙂", "<b>", "</b>"],
    ]
    lines = [
        " ".join([line[:-1], *each]) + "." for line, each in zip(toy.lines("aa", 3, 5), parts, strict=True)
    ]
    output = model.generate(
        **tokenizer(lines, src_lang="aa", return_tensors="pt", padding=True), tgt_lang="cc", **options
    )
    texts = tokenizer.batch_decode(output, skip_special_tokens=True)
    for number, text in enumerate(texts):
        wanted = parts[number * len(parts) // len(texts)]
        assert all(text.count(part) == 1 for part in wanted if part != "and"), text
        assert sum(map(str.isdigit, text)) == sum(map(str.isdigit, "".join(wanted))), text


def test_filling_keeps_a_parts_case_and_a_tags_place(backbone):
    tokenizer, continues = backbone.tokenizer, backbone.vocabulary.continues_word.tolist()
    lines = ["%s baca 47.", "<b>Baca</b> dade gafe cafe.", "Baca <i>dade gafe</i> cafe 🙂"]
    batch = tokenizer(lines, src_lang="aa", return_tensors="pt", padding=True)
    for line, row, parts in zip(lines, batch.slotted_ids.tolist(), batch.part_ids.tolist(), strict=True):
        output = filled([1, *row, 2, 2], parts, continues, 0, 2)  # as if the model had copied its input
        assert tokenizer.decode(output, skip_special_tokens=True) == line


@pytest.mark.parametrize("style", [str.upper, str.title])
def test_capitals_are_one_token_and_come_back(backbone, style):
    (line,), tokenizer = toy.lines("aa", 1, 5), backbone.tokenizer
    plain, styled = tokenizer([line, style(line)], src_lang="aa").input_ids
    assert styled[1:] == plain
    assert tokenizer.decode(styled, skip_special_tokens=True) == style(line)
