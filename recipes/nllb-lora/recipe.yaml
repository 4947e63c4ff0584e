# A few thousand pairs between English and a language xx that NLLB lacks, and some plain text in each.
data:
  parallel: [{en: train.en, xx: train.xx}]
  mono: [{en: mono.en}, {xx: mono.xx}]
pretrained:
  init: facebook/nllb-200-distilled-600M
  lora_rank: 16
round_tokens: 2000  # Each token has 256,000 logits, so this is what sets the memory.
