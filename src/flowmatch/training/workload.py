"""How much looking at a model a run can afford, so that planning and doing it agree."""

from dataclasses import dataclass

from flowmatch.options.analysis import PAPER_TIMES
from flowmatch.sampling.sampler import Sampler

LOG_INTERVAL = 25
PREVIEW_SAMPLER = Sampler(steps=10)
SWEEP_STEPS = 4
"""For looking at every class. Its samples are soft, but the check for copies compares only thumbnails."""
SUSPECTS, SAMPLES_PER_SUSPECT = 4, 12
"""The most classes that the check for copies looks at again, and how closely."""

PASSES_PER_TRAINING_IMAGE = 3.5  # A backward pass costs two forward ones, and the optimizer a little.
_SHARE = 0.01  # Of the training work, for each of previews, final samples, the sweep and final PSNR.
_GUIDED_PASSES = 2 * Sampler().steps
_PSNR_PASSES = 2 * len(PAPER_TIMES)


@dataclass(frozen=True)
class Workload:
    """The sizes of the previews and the report for a run of `steps` batches of `batch_size`."""

    steps: int
    batch_size: int
    prompts: int = 1
    """How many classes the check for copies must cover."""
    decodes: bool = False
    """Whether each picture that is looked at must be decoded, which costs more than sampling it."""

    @property
    def preview_interval(self) -> int:
        return LOG_INTERVAL * max(4, -(-self.steps // (10 * LOG_INTERVAL)))

    @property
    def preview_samples(self) -> int:
        return self._afford(10 * 2 * PREVIEW_SAMPLER.steps, least=4, most=6 if self.decodes else 40)

    @property
    def held_out_images(self) -> int:
        return self.preview_samples * PREVIEW_SAMPLER.steps

    @property
    def report_samples(self) -> int:
        return self._afford(_GUIDED_PASSES, least=10, most=30 if self.decodes else 60)

    @property
    def sweep_samples(self) -> int:
        """As many of each class, and at least one."""
        samples = self._afford(2 * SWEEP_STEPS, least=32, most=32 if self.decodes else 200)
        return self.prompts * -(-samples // self.prompts)

    @property
    def psnr_images(self) -> int:
        return self._afford(_PSNR_PASSES, least=16, most=16 if self.decodes else 1000)

    @property
    def cost_in_steps(self) -> float:
        previews = -(-self.steps // self.preview_interval) * 2 * self.held_out_images
        passes = previews + self.report_samples * _GUIDED_PASSES + self.psnr_images * _PSNR_PASSES
        suspects = min(self.prompts, SUSPECTS) if self.prompts > 1 else 0
        passes += self.preview_samples * PREVIEW_SAMPLER.steps
        passes += (self.sweep_samples + suspects * SAMPLES_PER_SUSPECT) * 2 * SWEEP_STEPS
        return passes / (PASSES_PER_TRAINING_IMAGE * self.batch_size)

    @property
    def pictures(self) -> int:
        """About how many are looked at in all."""
        previews = (1 + -(-self.steps // self.preview_interval)) * self.preview_samples
        return previews + self.report_samples + self.sweep_samples + self.psnr_images * _PSNR_PASSES

    def _afford(self, passes_each: int, least: int, most: int) -> int:
        passes = _SHARE * PASSES_PER_TRAINING_IMAGE * self.steps * self.batch_size
        return min(max(int(passes / passes_each), least), most)
