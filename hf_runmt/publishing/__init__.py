"""Model cards, the Hub and CTranslate2."""
