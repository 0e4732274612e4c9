"""`python -m benchmarks ROW [options]`."""

import cyclopts

from benchmarks.machine import describe
from flowmatch.runtime.memory import keep_freed_memory

ROWS = {
    "commands": "commands:main",
    "1": "against_the_course:main",
    "2": "against_torchcfm:main",
    "3": "throughput:main",
    "4": "few_steps:tuning",
    "5": "against_diffusers:main",
    "6": "pixnerd:main",
    "7": "few_steps:distilling",
    "8": "reading:main",
    "pictures": "pictures:main",
    "studio": "studio:main",
    "copying": "copying:main",
    "growth": "growth:main",
    "pixnerd": "pixnerd:image",
    "illusions": "illusions:main",
}

app = cyclopts.App()
for row, path in ROWS.items():
    app.command(f"benchmarks.{path}", name=row)

if __name__ == "__main__":
    keep_freed_memory()  # For the peers too.
    print(describe())
    app()
