"""One package for each task. ``registry`` lists them."""
