"""Denoising, edits and illusions, each written once on velocity fields."""
