"""Train on a torch Dataset of discs and squares. It writes runs/shapes and shapes.png."""

import random

from PIL import Image, ImageDraw
from torch.utils.data import Dataset

import flowmatch as fm


class Shapes(Dataset):
    classes = ("disc", "square")

    def __len__(self):
        return 2000

    def __getitem__(self, index):
        chance, label = random.Random(index), index % 2
        side = chance.randint(7, 11)
        left, top = chance.randrange(16 - side), chance.randrange(16 - side)
        image = Image.new("L", (16, 16))
        draw = ImageDraw.Draw(image)
        (draw.ellipse, draw.rectangle)[label]((left, top, left + side, top + side), "white")
        return image, label


run = fm.train(Shapes(), out="runs/shapes", steps=1000, batch_size=32)
fm.to_pillow(fm.sample(run.model, count=64, guidance=1)).save("shapes.png")
print(f"Open {run.report}")
