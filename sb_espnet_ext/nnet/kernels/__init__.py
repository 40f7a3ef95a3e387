"""The CPU and CUDA back ends of the layers. Each is tested against its layer's formula."""
