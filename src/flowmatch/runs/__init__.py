"""Trainings on disk: their folders, checkpoints, logs, previews and reports."""
