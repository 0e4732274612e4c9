"""Each command's arguments, declared once for Python, the shell and study files. Nothing here imports torch.

A command's arguments are the fields of one dataclass, and the string under a field is its help.
"""
