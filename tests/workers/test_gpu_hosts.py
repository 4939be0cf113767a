"""Finding GPUs and starting CUDA in a real sandbox, on stand-ins for the hosts that people have."""

import asyncio
import json
import logging
from pathlib import Path

import pynvml
import pytest

import upslope
from support.in_process import command
from support.project import solver
from support.simulated_gpus import TWO_CARDS, Card, build_libcuda, nvml
from upslope_evidence.errors import InputError
from upslope_evidence.experiment import Environment, SandboxConfig
from upslope_workers import gpus
from upslope_workers.capacity import usable_memory_bytes
from upslope_workers.cluster.offer import working_gpus
from upslope_workers.sandbox import Launch, open_sandbox, run_command
from upslope_workers.sandbox.cuda import check_cuda

MIG_CARD = Card("GPU-aaaa", 2, instances=(Card("MIG-1111", 1, 9_856), Card("MIG-2222", 13, 40_192)))
MIG_MINORS = "config 1\ngpu2/gi1/access 282\ngpu2/gi1/ci0/access 283\ngpu2/gi13/access 390\ngpu2/gi13/ci0/access 391\n"


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build_libcuda(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def host(tmp_path, monkeypatch, driver):
    """Sets up a host with these cards and their device files, and returns its /dev."""
    devices = tmp_path / "dev"
    (devices / "nvidia-caps").mkdir(parents=True)
    (tmp_path / "mig-minors").write_text(MIG_MINORS)
    monkeypatch.setattr(gpus, "DEVICES", devices)
    monkeypatch.setattr(gpus, "MIG_MINORS", tmp_path / "mig-minors")
    monkeypatch.setattr("upslope_workers.sandbox.cuda.LOAD_UVM", ("no-nvidia-modprobe", "-u"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def with_cards(*cards):
        for name, function in nvml(cards).items():
            monkeypatch.setattr(pynvml, name, function)
        for gpu in gpus.discover():
            shared = [] if gpu.device.name == "dxg" else [devices / "nvidiactl", devices / "nvidia-uvm"]
            for device in (gpu.device, *gpu.capabilities, *shared):
                device.touch()
        return devices

    return with_cards


@pytest.fixture
def sandbox(tmp_path):
    config = SandboxConfig(kind="bubblewrap")
    return asyncio.run(open_sandbox(config, Environment(), project=tmp_path, hidden=[], cache=tmp_path / "cache"))


def doctor(project, **keys):
    findings = json.loads(command("doctor", project.file, project.overlay(**keys), "--json").stdout)["findings"]
    return [(each["subject"], each["status"], each["text"]) for each in findings]


def test_wsl_shared_memory_and_a_lost_card_hide_no_gpu(host, sandbox):
    host(Card("GPU-wsl", minor=None), Card("GPU-lost", is_lost=True), Card("GPU-spark", memory_mib=None))
    wsl, spark = gpus.discover()
    assert (wsl.device.name, wsl.memory_gb) == ("dxg", 85.5)
    assert (spark.device.name, spark.memory_gb) == ("nvidia0", round(usable_memory_bytes() / 1e9, 1))
    assert asyncio.run(check_cuda(sandbox, [wsl]))


@pytest.mark.parametrize(
    ("visible", "uuids"),
    [
        ("1", ["MIG-1111", "MIG-2222"]),
        ("MIG-2222", ["MIG-2222"]),
        ("MIG-GPU-aaaa/1/0", ["MIG-1111"]),
        ("GPU-b, MIG-11", ["GPU-bbbb", "MIG-1111"]),
        ("-1", []),
        ("", []),
    ],
)
def test_cuda_visible_devices_picks_cards_and_mig_instances(host, monkeypatch, visible, uuids):
    host(Card("GPU-bbbb"), MIG_CARD)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.uuid for gpu in gpus.discover()] == uuids


def test_a_sandbox_gets_its_own_mig_instance_and_only_nvidias_libraries(host, sandbox, driver, tmp_path):
    host(Card("GPU-bbbb"), MIG_CARD)
    for name in ("libcurl.so.4", "licence.key", "libcudnn.so.9"):
        (driver / name).touch()
    listing = 'echo $CUDA_VISIBLE_DEVICES; find /dev -name "nvidia*" -type f | sort; ls "$LD_LIBRARY_PATH"'
    launch = Launch(["sh", "-c", listing], tmp_path / "work", gpus=gpus.discover()[2:])
    assert asyncio.run(run_command(sandbox, launch, timeout_seconds=60)).output.split() == [
        *("MIG-2222", "/dev/nvidia-caps/nvidia-cap390", "/dev/nvidia-caps/nvidia-cap391"),
        *("/dev/nvidia-uvm", "/dev/nvidia2", "/dev/nvidiactl"),
        *("libcuda.so.1", "libcuda.so.580.65", "libcudnn.so.9"),
    ]


def test_instances_of_one_card_are_held_apart(host):
    host(MIG_CARD)

    async def hold_three():
        async with gpus.hold(found, 1) as first, gpus.hold(found, 1) as second:
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.05), gpus.hold(found, 1):
                    pass
        async with gpus.hold(found, 2) as both:
            return first + second, both

    found = gpus.discover()
    assert asyncio.run(hold_three()) == (found, found)


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        (
            lambda dev, _: (dev / "nvidia-uvm").unlink(),
            r"CUDA_ERROR_UNKNOWN \(999\).*lacks \S+/nvidia-uvm.*modprobe -u",
        ),
        (lambda dev, _: (dev / "nvidiactl").unlink(), r"lacks \S+/nvidiactl.*nvidia-smi"),
        (lambda dev, _: (dev / "nvidia0").write_text("802"), "start nvidia-fabricmanager"),
        (lambda _, patch: patch.delenv("LD_LIBRARY_PATH"), "libcuda.so.1.*LD_LIBRARY_PATH|cuInit gave"),
    ],
    ids=["uvm", "control", "fabric", "library"],
)
def test_what_cuda_lacks_is_named(host, sandbox, monkeypatch, fault, advice):
    fault(host(Card("GPU-0")), monkeypatch)
    with pytest.raises(InputError, match=advice):
        asyncio.run(check_cuda(sandbox, gpus.discover()))


def test_a_missing_uvm_device_is_made_by_nvidias_helper(host, sandbox, monkeypatch):
    uvm = host(Card("GPU-0")) / "nvidia-uvm"
    uvm.unlink()
    monkeypatch.setattr("upslope_workers.sandbox.cuda.LOAD_UVM", ("touch", str(uvm)))
    assert asyncio.run(check_cuda(sandbox, gpus.discover()))


def test_a_worker_does_not_offer_a_gpu_on_which_cuda_fails(host, tmp_path, caplog):
    (host(*TWO_CARDS) / "nvidia4").write_text("803")
    with caplog.at_level(logging.ERROR):
        assert [gpu.uuid for gpu in asyncio.run(working_gpus(gpus.discover(), tmp_path / "cache"))] == ["GPU-1"]
    [record] = caplog.records
    assert record.gpu == "GPU-0" and "different versions" in record.error


def test_the_doctor_tries_each_gpu_and_a_run_blames_no_trial_for_a_broken_one(host, project):
    (host(*TWO_CARDS) / "nvidia5").write_text("802")
    assert not [each for each in doctor(project) if each[0] == "CUDA" or each[1] == "problem"]
    broken, working = (each for each in doctor(project, resources={"gpus": 1}) if each[0] == "CUDA")
    assert (broken[1], working[1]) == ("problem", "ok") and "fabricmanager" in broken[2] and "GPU-0" in working[2]
    with pytest.raises(upslope.InputError, match=r"^(?!The seed).*CUDA does not start on Simulated \(GPU-1\)"):
        project.attempt(solver(4), resources={"gpus": 1})
    Path(gpus.DEVICES, "nvidia5").write_text("")
    assert upslope.resume("last").best.scores["test"] == 1


@pytest.mark.parametrize(
    ("code", "words"),
    [(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, "libnvidia-ml.so.1"), (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, "Not Loaded")],
)
def test_a_host_without_a_working_driver_has_no_gpus_and_says_why(monkeypatch, code, words):
    def fail():
        raise pynvml.NVMLError(code)

    monkeypatch.setattr(pynvml, "nvmlInit", fail)
    assert gpus.discover() == () and words in gpus.why_none()
