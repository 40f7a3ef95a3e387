"""Classification of clips that each hold one keyword."""
