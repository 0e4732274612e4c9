"""Make the bundled `digits` from a run: tuned for 8 steps, but with the run's own default of more."""

import sys
from dataclasses import replace
from pathlib import Path

import flowmatch as fm

model = fm.load(sys.argv[1])
target = Path(fm.__file__).parent / "bundled" / "digits.safetensors"
print(fm.tune(model, target, steps=8, minutes=2, overwrite=True))
replace(fm.load(target), sampler=model.sampler).save(target)
