"""What the tasks share in SpeechBrain: the base Brain, checkpoints and augmentation."""
