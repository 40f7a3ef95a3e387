"""Readers of corpus layouts and manifests, and the rules that split them."""
