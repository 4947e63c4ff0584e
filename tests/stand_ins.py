"""Tiny random models of other families, with the toy words in their vocabularies."""

import io
import json

import sentencepiece
import torch
import toy
import transformers as hf

WORDS = [
    form for language in toy.WORDS.values() for word in language.values() for form in (word, word.title())
]
LETTERS = sorted(set("".join(WORDS)))
SHAPE = {
    "d_model": 32,
    "max_position_embeddings": 160,
    "init_std": 0.3,
    "dropout": 0.0,
    "attention_dropout": 0.0,
    "forced_eos_token_id": None,
    **{
        f"{side}_{key}": value
        for side in ("encoder", "decoder")
        for key, value in {"layers": 2, "attention_heads": 2, "ffn_dim": 32, "layerdrop": 0.0}.items()
    },
}
TRANSLATORS = ["mbart", "mbart50", "m2m100", "nllb", "marian"]
ENCODERS = ["xlm", "xlm-roberta", "bert"]


def _sentencepiece(folder, name, languages):
    model = io.BytesIO()
    lines = [line for language in languages for line in toy.lines(language, 300, 0)]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        vocab_size=70 * len(languages),
        model_type="bpe",
        minloglevel=2,
    )
    (folder / name).write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return str(folder / name), [processor.id_to_piece(index) for index in range(3, len(processor))]


def _numbered(folder, tokens):
    (folder / "vocab.json").write_text(
        json.dumps({token: n for n, token in enumerate(dict.fromkeys(tokens))})
    )
    return str(folder / "vocab.json")


def _tokenizer(family, folder, direction):
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    unigram = [(piece, -1.0) for piece in [*special, "▁", ".", *("▁" + word for word in WORDS), *LETTERS]]
    if family == "mbart":
        return hf.MBartTokenizer(vocab=unigram)
    if family == "mbart50":  # It takes SentencePiece's own list, which has no <pad>.
        return hf.MBart50Tokenizer(vocab=unigram[1:])
    if family == "xlm-roberta":
        return hf.XLMRobertaTokenizer(vocab=[*unigram, ("<mask>", 0.0)])
    if family == "nllb":
        merges = list(dict.fromkeys(("▁" + word[:at], word[at]) for word in WORDS for at in range(len(word))))
        tokens = [*special, "▁", ".", *LETTERS, *map("".join, merges)]
        return hf.NllbTokenizer({token: n for n, token in enumerate(tokens)}, merges)
    if family == "m2m100":
        model, pieces = _sentencepiece(folder, "pieces.model", toy.LANGUAGES)
        return hf.M2M100Tokenizer(_numbered(folder, [*special, *pieces]), model)
    if family == "marian":
        (source, first), (target, second) = (
            _sentencepiece(folder, code, [{"en": "aa", "fr": "bb"}[code]]) for code in direction
        )
        vocabulary = _numbered(folder, ["</s>", "<unk>", *first, *second, "<pad>"])
        return hf.MarianTokenizer(
            source, target, vocabulary, source_lang=direction[0], target_lang=direction[1]
        )
    if family == "bert":
        tokens = [
            "[PAD]",
            "[UNK]",
            "[CLS]",
            "[SEP]",
            "[MASK]",
            ".",
            *WORDS,
            *LETTERS,
            *("##" + x for x in LETTERS),
        ]
        return hf.BertTokenizer({token: n for n, token in enumerate(tokens)}, do_lower_case=False)
    (folder / "merges.txt").write_text("")
    tokens = ["<s>", "</s>", "<pad>", "<unk>", *(f"<special{n}>" for n in range(10)), *LETTERS]
    return hf.XLMTokenizer(
        _numbered(folder, [*tokens, *(word + "</w>" for word in [".", *WORDS])]), str(folder / "merges.txt")
    )


def save(family, folder, direction=("en", "fr")):
    """Returns the folder that holds the model."""
    (folder / "parts").mkdir(parents=True)
    tokenizer = _tokenizer(family, folder / "parts", direction)
    torch.manual_seed(0)
    size = len(tokenizer) + 108 * (family == "m2m100")  # Its languages, and 8 spare rows.
    ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    bert = {
        "hidden_size": 32,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "intermediate_size": 48,
        "initializer_range": 0.3,
    }
    model = {
        "mbart": lambda: hf.MBartForConditionalGeneration(hf.MBartConfig(vocab_size=size, **SHAPE)),
        "m2m100": lambda: hf.M2M100ForConditionalGeneration(hf.M2M100Config(vocab_size=size, **SHAPE)),
        "marian": lambda: hf.MarianMTModel(
            hf.MarianConfig(vocab_size=size, decoder_start_token_id=tokenizer.pad_token_id, **ids, **SHAPE)
        ),
        "xlm": lambda: hf.XLMWithLMHeadModel(
            hf.XLMConfig(
                vocab_size=size,
                emb_dim=32,
                n_layers=3,
                n_heads=2,
                n_langs=2,
                lang2id={"bb": 0, "aa": 1},
                init_std=0.3,
            )
        ),
        "xlm-roberta": lambda: hf.XLMRobertaForMaskedLM(
            hf.XLMRobertaConfig(vocab_size=size, type_vocab_size=1, layer_norm_eps=1e-5, **bert)
        ),
        "bert": lambda: hf.BertForMaskedLM(hf.BertConfig(vocab_size=size, **bert)),
    }[{"mbart50": "mbart", "nllb": "m2m100"}.get(family, family)]()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter += 0.1 * torch.randn_like(parameter) * ("norm" in name.lower() or "bias" in name)
        if family in TRANSLATORS:  # A trained model has learned to write nothing but text.
            silent = [
                token
                for token in range(size)
                if token >= min(len(tokenizer), size) or token in tokenizer.all_special_ids
            ]
            model.get_input_embeddings().weight[silent] *= 0.3
        if family == "marian":
            model.get_input_embeddings().weight[tokenizer.pad_token_id] = 0  # as in the real ones
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    (folder / "model" / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    return folder / "model"
