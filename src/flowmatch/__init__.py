"""Train, compare and use flow-matching image models.

`__init__.pyi` lists the public names. Each is imported on first use, so that `import flowmatch` does not wait
for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
