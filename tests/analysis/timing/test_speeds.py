import pytest

from trtllm_lens.analysis.timing.speeds import has_speed, link_between, peak_tflops, speed_of
from trtllm_lens.errors import InputError
from trtllm_lens.spec.gpus import GPUS, find_gpu


def test_every_gpu_has_a_speed():
    assert all(map(has_speed, GPUS.values()))


@pytest.mark.parametrize(
    ("card", "module"), [("NVIDIA H100 PCIe", "H100"), ("NVIDIA A100 80GB PCIe", "NVIDIA A100-SXM4-80GB")]
)
def test_a_pcie_card_is_slower_than_the_module_and_has_no_nvlink(card, module):
    card, module = find_gpu(card), find_gpu(module)
    assert speed_of(card).memory < speed_of(module).memory
    assert link_between(card, (0, 1), 8) == (speed_of(card).pcie, False) and link_between(module, (0, 1), 8)[1]


def test_a_pcie_card_with_no_row_is_not_taken_for_the_module():
    with pytest.raises(InputError, match="H800 PCIe is not a known GPU"):
        find_gpu("NVIDIA H800 PCIe")


@pytest.mark.parametrize(("name", "share"), [("B200", 1), ("B300", 1 / 30), ("GB300", 1 / 30)])
def test_blackwell_ultra_has_little_int8(name, share):
    assert peak_tflops(GPUS[name], "int8") / peak_tflops(GPUS[name], "fp8") == pytest.approx(share, rel=0.05)


def test_a_gpu_that_shares_the_machines_memory_does_not_have_all_of_it():
    assert {name for name, gpu in GPUS.items() if gpu.shares_memory} == {"GB10", "Jetson-Thor"}
    assert 102 < GPUS["GB10"].memory_bytes / 2**30 < 116
