"""Audio that is generated from a corpus or by text-to-speech."""
