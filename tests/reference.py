"""Translations and losses worked out one sentence at a time, with stock model calls."""

import torch
import toy


class Reference:
    """Sentences are (language, ids)."""

    def __init__(self, model):
        self.model = model

    def inputs(self, sentence):
        language, ids = sentence
        return {
            "input_ids": torch.tensor([[*ids, 2]]),
            "src_lang_ids": torch.tensor([toy.LANGUAGES.index(language)]),
        }

    def translate(self, into, *sides):
        outputs = []
        for first, *others in zip(*sides, strict=True):
            output = self.model.generate(
                **self.inputs(first), agree=list(map(self.inputs, others)), tgt_lang=into, num_beams=1
            )
            outputs.append((into, output[0, 1:-1].tolist()))
        return outputs

    def loss(self, sources, targets, smoothing=0.0, weights=None):
        """-sum log P(target | source) over the number of target tokens."""
        total = count = 0
        for source, (language, ids), weight in zip(
            sources, targets, weights or [1] * len(sources), strict=True
        ):
            target = torch.tensor([toy.LANGUAGES.index(language)])
            logits = self.model(
                **self.inputs(source), tgt_lang_ids=target, decoder_input_ids=torch.tensor([[1, *ids]])
            ).logits
            for log_probs, token in zip(logits[0].log_softmax(-1), [*ids, 2], strict=True):
                total -= weight * ((1 - smoothing) * log_probs[token] + smoothing * log_probs.mean())
                count += weight
        return total / count


def assert_same(actual, expected, model):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    gradients = [
        torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
        for loss in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
