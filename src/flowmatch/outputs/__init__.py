"""Pictures, charts and self-contained pages. Nothing here runs a model."""
