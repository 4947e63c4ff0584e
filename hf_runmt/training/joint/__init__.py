"""Joint EM with weighted back-translation (Ahmadnia et al. 2021)."""
