"""`flowmatch.load`."""

from flowmatch.api.command import command
from flowmatch.models import Model
from flowmatch.options.shared import Load
from flowmatch.pretrained.loading import load_model


@command(Load)
def load(options: Load) -> Model:
    """Loading unpickles nothing but tensors, and never imports code that a file names."""
    return load_model(options)
