"""Deciding how to train, and the steps themselves."""
