"""Audio input, corpora and synthesized data."""
