"""The browser app: widgets over the public functions."""
