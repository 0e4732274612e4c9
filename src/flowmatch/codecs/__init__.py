"""Autoencoders, which turn pictures into the small latents that a flow learns quickly, and back."""
