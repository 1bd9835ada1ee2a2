"""Machines that are described by their tools' output and their files."""

import json
import platform

import pytest

from tests.support.server import bare_machine, warmlm
from warmlm.tuning.hardware import Accelerator, read_hardware

VULKAN = """GPU0:
\tdeviceType         = PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
\tdeviceName         = Intel(R) Arc(tm) A770
GPU1:
\tdeviceType         = PHYSICAL_DEVICE_TYPE_CPU
\tdeviceName         = llvmpipe"""


def program(folder, name, output, status=0):
    (folder / name).write_text(f"#!/bin/sh\necho '{output}'\nexit {status}")
    (folder / name).chmod(0o755)


def test_a_linux_laptop_with_every_kind_of_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    program(tmp_path, "nvidia-smi", "NVIDIA GeForce RTX 4090, 24564\nNVIDIA GB10, [N/A]")
    program(tmp_path, "vulkaninfo", VULKAN)
    files = {
        "proc/cpuinfo": "processor\t: 0\nmodel name\t: AMD Ryzen 9\n",
        "dev/kfd": "",
        "sys/class/drm/card1/device/mem_info_vram_total": f"{16 * 2**30}\n",
        "sys/class/dmi/id/chassis_type": "10\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    hardware = read_hardware(tmp_path)
    assert (hardware.processor, hardware.laptop, hardware.fanless) == ("AMD Ryzen 9", True, None)
    assert hardware.accelerators == (
        Accelerator("cuda", "NVIDIA GeForce RTX 4090", 24564 * 2**20),
        Accelerator("cuda", "NVIDIA GB10"),
        Accelerator("rocm", "AMD GPU", 16 * 2**30),
        Accelerator("vulkan", "Intel(R) Arc(tm) A770"),
    )


@pytest.mark.parametrize(
    ("name", "form"),
    [("MacBook Air", (True, True)), ("MacBook Pro", (True, False)), ("Mac mini", (False, False))],
)
def test_a_mac(tmp_path, monkeypatch, name, form):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    program(tmp_path, "sysctl", "Apple M3")
    program(
        tmp_path, "system_profiler", json.dumps({"SPHardwareDataType": [{"machine_name": name}]})
    )
    hardware = read_hardware()
    assert hardware.accelerators == (Accelerator("metal", "Apple M3"),)
    assert (hardware.laptop, hardware.fanless) == form


def test_doctor_says_how_to_build_for_a_gpu_that_llamacpp_lacks(tmp_path):
    program(tmp_path, "nvidia-smi", "NVIDIA GeForce RTX 4090, 24564")
    (tmp_path / "ollama").mkdir()
    program(tmp_path, "vllm", "never run", 1)
    variables = bare_machine(tmp_path) | {"PATH": tmp_path, "CUDA_VISIBLE_DEVICES": ""}
    report = json.loads(warmlm("doctor", "--json", home=tmp_path, **variables).stdout)
    assert report["accelerators"][0]["memory_bytes"] == 24564 * 2**20
    assert (report["other_engines"], report["models"]) == ({"vllm": str(tmp_path / "vllm")}, [])
    assert report["downloads"]["free_bytes"] > 0 and report["memory_bytes"] > 10**9
    fix = report["problems"][0]["fix"]
    assert fix.startswith("CMAKE_ARGS=-DGGML_CUDA=on ")
    assert fix in warmlm("doctor", home=tmp_path, **variables).stdout
