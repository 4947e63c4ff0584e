"""XLM, XLM-R and mBERT, whose weights fill our own model."""
