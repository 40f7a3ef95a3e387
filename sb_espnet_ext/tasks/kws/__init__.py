"""Keyword spotting, in clips and in streams."""
