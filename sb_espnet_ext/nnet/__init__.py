"""The layers of the lobes. Tensors are ``[batch, time, channels]``."""
