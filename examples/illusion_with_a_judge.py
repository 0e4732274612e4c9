"""Choose among anagrams by your own measure: here, the boldest strokes. It writes bold.gif."""

from pathlib import Path

import flowmatch as fm


def boldness(images, prompt):
    return images.mean((1, 2, 3))


found = fm.anagram("digits", ["6", "9"], view="rotate_180", count=4, tries=4, judge=boldness)
Path("bold.gif").write_bytes(found.animation(rank=0))
print("Scores, best first:", [round(score, 2) for score in found.scores.tolist()])
