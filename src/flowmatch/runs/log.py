"""`metrics.jsonl`, and its optional mirror in TensorBoard."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from flowmatch.core.files import write_atomically
from flowmatch.runs.folder import RunFolder

Log = Callable[[int, dict[str, float | None]], None]


@contextmanager
def open_log(folder: RunFolder, step: int, tensorboard: bool) -> Iterator[Log]:
    """Go on from `step`. Later lines are dropped, since their steps are about to be taken again."""
    kept = [json.dumps(record) + "\n" for record in folder.read_metrics() if record["step"] <= step]
    write_atomically(folder.metrics, "".join(kept).encode())
    with ExitStack() as stack:
        file = stack.enter_context(folder.metrics.open("a", encoding="utf-8", buffering=1))
        board = None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            board = stack.enter_context(SummaryWriter(folder.path / "tensorboard", purge_step=step + 1))

        def log(step: int, values: dict[str, float | None]) -> None:
            file.write(json.dumps({"step": step} | values) + "\n")
            for name, value in values.items():
                if board and value is not None:
                    board.add_scalar(name, value, step)

        yield log
