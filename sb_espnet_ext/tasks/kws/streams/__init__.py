"""Detection of keywords in continuous audio."""
