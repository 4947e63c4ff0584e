"""From text files to batches of token ids, and the lexicon induced from them."""
