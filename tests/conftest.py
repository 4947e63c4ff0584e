import os

os.environ.setdefault("HF_HUB_OFFLINE", "1")
os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"  # Tiny models only lose by more.
# CTranslate2's other int8 kernel, its choice on AMD processors with only AVX2, rounds far more coarsely.
os.environ["CT2_USE_MKL"] = "1"

import functools

import pytest
import stand_ins
import torch
import toy
from transformers import MBart50Tokenizer, MBartConfig, MBartForConditionalGeneration, MBartTokenizer

from hf_runmt import prepare
from hf_runmt.backbones import backbone_for
from hf_runmt.cli import main


@pytest.fixture(autouse=True)
def one_thread():
    yield
    torch.set_num_threads(1)  # CTranslate2 changes it for the whole process.


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return toy.write_data(tmp_path_factory.mktemp("text"))


@pytest.fixture(scope="session")
def corpora(data, tmp_path_factory):
    return prepare(data, tmp_path_factory.mktemp("prepared") / "data")


@pytest.fixture
def backbone(corpora):
    return backbone_for(toy.random_model(corpora), corpora.tokenizer)


@pytest.fixture(params=[MBartTokenizer, MBart50Tokenizer])
def mbart(request):
    """A tiny random mBART whose vocabulary holds the toy words."""
    words = [word for language in toy.WORDS.values() for word in language.values()]
    pieces = [
        "<s>",
        "<pad>",
        "</s>",
        "<unk>",
        "▁",
        ".",
        *("▁" + w for word in words for w in (word, word.title())),
    ]
    tokenizer = request.param(vocab=[(piece, -1.0) for piece in pieces])
    torch.manual_seed(0)
    shape = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
    config = MBartConfig(
        vocab_size=len(tokenizer),
        d_model=32,
        max_position_embeddings=64,
        init_std=0.3,
        dropout=0.0,
        forced_eos_token_id=None,
        **{f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in shape.items()},
    )
    model = MBartForConditionalGeneration(config).eval()
    model.final_logits_bias[0, tokenizer.all_special_ids] = -100  # as a trained one has learned
    model.final_logits_bias[0, tokenizer.eos_token_id] = 2.5
    return backbone_for(model, tokenizer)


@pytest.fixture
def cli(capsys):
    def call(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """The folder of a tiny random model of another family."""
    return functools.cache(lambda *args: stand_ins.save(args[0], tmp_path_factory.mktemp(args[0]), *args[1:]))
