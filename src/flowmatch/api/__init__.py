"""The public functions, one to a file. `options` declares their arguments."""
