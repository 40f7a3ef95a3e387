"""Recipes, model metadata and task descriptions."""
