from pathlib import Path

import pytest
from hypothesis import settings
from repositories import write_diffusers, write_pixnerd, write_torchcfm
from stubs import write_bars

import flowmatch as fm
from benchmarks.digit_reader import train_reader
from flowmatch.data import open_data

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.register_profile("fuzz", deadline=None, database=None, max_examples=1000)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLOWMATCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """Real data sets, which are kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no ../shared/data beside the checkout")
    return folder


@pytest.fixture(scope="session")
def bars_file(tmp_path_factory):
    return write_bars(tmp_path_factory.mktemp("data") / "bars.npz")


@pytest.fixture(scope="session")
def bars_run(bars_file, tmp_path_factory):
    """A finished run of the default recipe. Tests must not change it."""
    run = tmp_path_factory.mktemp("run") / "bars"
    fm.train(bars_file, run, steps=300, batch_size=16)
    return run


@pytest.fixture(scope="session")
def pixnerd_folder(tmp_path_factory):
    return write_pixnerd(tmp_path_factory.mktemp("pixnerd"))


@pytest.fixture(scope="session")
def diffusers_folder(tmp_path_factory):
    return write_diffusers(tmp_path_factory.mktemp("diffusers"))


@pytest.fixture(scope="session")
def torchcfm_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("torchcfm") / "cfm_cifar10_weights_step_9.pt"
    write_torchcfm(path)
    return path


@pytest.fixture(scope="session")
def reader():
    """A classifier of real digits that shares nothing with the flow models."""
    return train_reader(open_data("mnist-5k").train, steps=400)
