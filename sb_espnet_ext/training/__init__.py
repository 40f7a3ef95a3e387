"""The training pipeline that all tasks and both toolkits share."""
