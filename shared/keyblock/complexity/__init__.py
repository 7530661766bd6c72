"""Codebook, n-block counts and perplexity (Shen and Cheng, section 2)."""
