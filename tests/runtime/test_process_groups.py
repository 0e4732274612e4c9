import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest
import torch
from processes import as_root, finish, start, until
from stubs import Stop, Tiny, snapshot, stop_at, weights_of
from torch.testing import assert_close

import flowmatch as fm
from flowmatch.runs.folder import RunFolder
from flowmatch.training import memory

RUN = {
    "steps": 8,
    "batch_size": 7,
    "recipe": "plain",
    "precision": "float32",
    "report": False,
    "previews": False,
}
OPTIONS = [
    "--steps",
    8,
    "--batch-size",
    7,
    "--recipe",
    "plain",
    "--precision",
    "float32",
    "--no-report",
    "--json",
]


def assert_same_training(run, expected):
    """Adam's steps are as long for any scale of the gradient, so its moments are compared too."""
    assert_close(weights_of(run), weights_of(expected), atol=2e-5, rtol=0)
    moments = [
        {
            name: value
            for name, value in RunFolder(each).checkpoints.read()[0].items()
            if name.endswith("exp_avg")
        }
        for each in (run, expected)
    ]
    assert_close(*moments, atol=1e-5, rtol=1e-3)


@pytest.fixture(scope="module")
def alone(bars_file, tmp_path_factory):
    return fm.train(bars_file, tmp_path_factory.mktemp("alone"), **RUN).model.parent


def test_two_processes_give_the_weights_of_one_and_resume_as_one(alone, bars_file, tmp_path):
    with pytest.raises(Stop):
        fm.train(bars_file, tmp_path, **RUN, observe=stop_at(2))
    with pytest.raises(Stop):
        fm.train(bars_file, tmp_path, **RUN, devices=2, micro_batch=2, observe=stop_at(6))
    assert fm.train(bars_file, tmp_path, **RUN).resumed_from == 6
    assert_same_training(tmp_path, alone)
    assert_close(fm.sample(tmp_path, count=2), fm.sample(alone, count=2), atol=1e-3, rtol=0)


def test_each_process_has_its_own_rows_of_a_global_batch_and_the_same_weights(bars_file, tmp_path):
    class Recording(Tiny):
        def forward(self, x, t, label):
            if self.training:
                torch.save((x, t, self.first.weight), tmp_path / f"{torch.distributed.get_rank()}.pt")
            return super().forward(x, t, label)

    result = fm.train(bars_file, tmp_path / "run", **RUN, network=Recording, devices=2)
    assert (result.steps, result.processes, result.batch_size, result.batch_per_process) == (8, 2, 7, 4)
    (x, t, weight), (other_x, other_t, other_weight) = (
        torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)
    )
    assert len({*t.tolist(), *other_t.tolist()}) == len(torch.cat([x, other_x]).unique(dim=0)) == 7
    assert torch.equal(weight, other_weight)


def test_two_processes_follow_the_default_recipe_too(bars_file, tmp_path):
    for devices in (1, 2):
        fm.train(bars_file, tmp_path / str(devices), **RUN | {"recipe": "fast", "steps": 4}, devices=devices)
    assert_close(*(fm.sample(tmp_path / each, count=2, steps=4) for each in "12"), atol=5e-3, rtol=0)


@pytest.mark.parametrize("pairing", ["independent", "ot"])
def test_gradients_accumulate_when_memory_is_short(pairing, bars_file, tmp_path, monkeypatch):
    assert fm.train(bars_file, tmp_path / "whole", **RUN, pairing=pairing).passes == 1
    monkeypatch.setattr(memory, "free_memory", lambda device: 0)
    assert fm.train(bars_file, tmp_path / "parts", **RUN, pairing=pairing).passes == 4
    assert_same_training(tmp_path / "parts", tmp_path / "whole")


def test_sampling_and_scoring_are_shared_with_the_same_results(bars_run, bars_file, tmp_path):
    for devices in (1, 2):
        fm.sample(
            bars_run,
            count=11,
            batch_size=4,
            steps=3,
            animate=True,
            out=tmp_path / str(devices),
            devices=devices,
        )
    assert sorted(snapshot(tmp_path / "1").values()) == sorted(snapshot(tmp_path / "2").values())
    one, two = (
        fm.evaluate(fm.load(bars_run), bars_file, split="train", batch_size=25, devices=each)
        for each in (1, 2)
    )
    assert two["psnr"]["train"] == pytest.approx(one["psnr"]["train"], abs=1e-4)


@pytest.mark.slow
def test_torchrun_trains_and_samples_and_one_process_speaks(alone, bars_file, tmp_path):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        29611,
    ]
    result = json.loads(
        finish(start("train", bars_file, "--out", tmp_path / "run", *OPTIONS, before=torchrun))
    )
    assert result["processes"] == 2
    assert_same_training(tmp_path / "run", alone)
    options = "--out", tmp_path / "samples", "--count", 5, "--batch-size", 2, "--json"
    assert json.loads(finish(start("sample", alone, *options, before=torchrun)))["count"] == 5


@pytest.mark.slow
@as_root
@pytest.mark.skipif(not shutil.which("ip"), reason="needs iproute2")
def test_two_hosts_that_share_no_folder_give_the_weights_of_one(alone, bars_file, tmp_path):
    hosts = [f"flowmatch{os.getpid()}{letter}" for letter in "ab"]

    def ip(line):
        subprocess.run(["ip", *line.split()], check=True)

    try:
        for host in hosts:
            ip(f"netns add {host}")
        ip(f"link add wire netns {hosts[0]} type veth peer name wire netns {hosts[1]}")
        processes = []
        for rank, host in enumerate(hosts):
            for line in (f"addr add 10.77.0.{rank + 1}/24 dev wire", "link set wire up", "link set lo up"):
                ip(f"-n {host} {line}")
            torchrun = [
                "ip",
                "netns",
                "exec",
                host,
                sys.executable,
                "-m",
                "torch.distributed.run",
                "--nnodes",
                2,
            ]
            torchrun += ["--node-rank", rank, "--master-addr", "10.77.0.1"]
            environment = {"GLOO_SOCKET_IFNAME": "wire", "FLOWMATCH_CACHE": str(tmp_path / f"cache{rank}")}
            processes.append(
                start(
                    "train",
                    bars_file,
                    "--out",
                    tmp_path / host,
                    *OPTIONS,
                    before=torchrun,
                    environment=environment,
                )
            )
        assert [bool(finish(process)) for process in processes] == [True, False]
    finally:
        for host in hosts:
            subprocess.run(["ip", "netns", "delete", host])
    assert_same_training(tmp_path / hosts[0], alone)
    assert not (tmp_path / hosts[1]).exists()


@pytest.mark.slow
def test_killing_one_process_loses_only_the_work_since_the_checkpoint(bars_file, tmp_path):
    line = (
        "train",
        bars_file,
        "--out",
        tmp_path,
        "--steps",
        200,
        "--batch-size",
        4,
        "--checkpoint-seconds",
        0,
        "--no-report",
        "--json",
    )
    process = start(*line, "--devices", 2)
    logged = until(RunFolder(tmp_path).read_metrics)[-1]["step"]
    (helper,) = (
        each for each in psutil.Process(process.pid).children() if "popen_loky" in " ".join(each.cmdline())
    )
    helper.kill()
    assert "Lost another process" in finish(process, 1)
    assert logged - 1 <= json.loads(finish(start(*line)))["resumed_from"] < 200
