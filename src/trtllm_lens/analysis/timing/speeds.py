"""Each GPU's published speeds. Nothing here is fitted. docs/validation.md says how far they are checked."""

from __future__ import annotations

from typing import NamedTuple

from trtllm_lens.errors import Unsupported
from trtllm_lens.spec.gpus import Gpu

_PCIE3, _PCIE4, _PCIE5 = 16, 32, 64
_NETWORK = 50  # One 400 Gb/s adapter for each GPU, as in a DGX H100 or B200.
_FIRST_WITH_FP8 = 89


class Speed(NamedTuple):
    """Dense tensor TFLOPS at 16, 8 and 4 bits, where 0 is none, and GB/s. A link's is in one direction."""

    tflops16: float
    tflops8: float
    tflops4: float
    memory: float
    pcie: float
    nvlink: float = 0
    int8_tops: float = 0  # Where it differs from the figure for FP8.


_SPEEDS = {
    # The products' data sheets, with figures "with sparsity" halved.
    "T4": Speed(65, 130, 0, 320, _PCIE3),
    **dict.fromkeys(("V100-16GB", "V100-32GB"), Speed(125, 0, 0, 900, _PCIE3, 150)),
    **dict.fromkeys(("V100-PCIe-16GB", "V100-PCIe-32GB"), Speed(112, 0, 0, 900, _PCIE3)),
    "A10": Speed(125, 250, 0, 600, _PCIE4),
    "A10G": Speed(70, 140, 0, 600, _PCIE4),
    "A30": Speed(165, 330, 0, 933, _PCIE4),
    "A40": Speed(150, 299, 0, 696, _PCIE4),
    "A100-40GB": Speed(312, 624, 0, 1555, _PCIE4, 300),
    "A100-80GB": Speed(312, 624, 0, 2039, _PCIE4, 300),
    "A100-PCIe-40GB": Speed(312, 624, 0, 1555, _PCIE4),
    "A100-PCIe-80GB": Speed(312, 624, 0, 1935, _PCIE4),
    "A800-80GB": Speed(312, 624, 0, 2039, _PCIE4, 200),
    "L4": Speed(121, 242, 0, 300, _PCIE4),
    "L20": Speed(119.5, 239, 0, 864, _PCIE4),
    "L40": Speed(181, 362, 0, 864, _PCIE4),
    "L40S": Speed(362, 733, 0, 864, _PCIE4),
    "H100": Speed(989, 1979, 0, 3350, _PCIE5, 450),
    "H100-PCIe": Speed(756, 1513, 0, 2000, _PCIE5),
    "H100-NVL": Speed(835, 1671, 0, 3900, _PCIE5, 300),
    "H800": Speed(989, 1979, 0, 3350, _PCIE5, 200),
    "H20": Speed(148, 296, 0, 4000, _PCIE5, 450),
    "H20-3e": Speed(148, 296, 0, 4800, _PCIE5, 450),  # An H20 with the H200's memory.
    "H200": Speed(989, 1979, 0, 4800, _PCIE5, 450),
    "H200-NVL": Speed(835, 1671, 0, 4800, _PCIE5, 450),
    "GH200": Speed(989, 1979, 0, 4000, _NETWORK),
    "GH200-144GB": Speed(989, 1979, 0, 4900, _NETWORK, 450),
    "RTX-A6000": Speed(155, 310, 0, 768, _PCIE4),
    "RTX-5880-Ada": Speed(277, 554, 0, 960, _PCIE4),
    "RTX-6000-Ada": Speed(364, 728, 0, 960, _PCIE4),
    # The systems' data sheets (HGX, NVL72, DGX Spark), over their number of GPUs.
    "B200": Speed(2250, 4500, 9000, 8000, _PCIE5, 900),
    "B300": Speed(2250, 4500, 13500, 8000, _PCIE5, 900, int8_tops=153.5),
    "GB200": Speed(2500, 5000, 10000, 8000, _PCIE5, 900),
    "GB300": Speed(2500, 5000, 15000, 8000, _PCIE5, 900, int8_tops=165),
    "GB10": Speed(125, 250, 500, 273, 25),  # Only FP4 is published. Two are joined at 200 Gb/s.
    "Jetson-Thor": Speed(259, 517, 1035, 273, 12.5),  # The T5000 module. Only FP4 is published as dense.
    # The architectures' white papers, with sums in FP32. The RTX 5050 and 5060 are scaled by their "AI TOPS".
    "RTX-2080-Ti": Speed(54, 215, 0, 616, _PCIE3),
    "RTX-3090": Speed(71, 284, 0, 936, _PCIE4),
    "RTX-4080": Speed(97.5, 195, 0, 717, _PCIE4, int8_tops=390),
    "RTX-4090": Speed(165, 330, 0, 1008, _PCIE4, int8_tops=661),
    "RTX-5050": Speed(26, 53, 210, 320, _PCIE4),
    "RTX-5060": Speed(38, 77, 307, 448, _PCIE4),
    **dict.fromkeys(("RTX-5060-Ti-8GB", "RTX-5060-Ti-16GB"), Speed(47, 95, 380, 448, _PCIE4)),
    "RTX-5070": Speed(62, 123, 494, 672, _PCIE5),
    "RTX-5070-Ti": Speed(88, 176, 703, 896, _PCIE5),
    "RTX-5080": Speed(113, 225, 900, 960, _PCIE5),
    "RTX-5090": Speed(210, 419, 1676, 1792, _PCIE5),
    "RTX-PRO-6000": Speed(504, 1008, 2015, 1792, _PCIE5),
    "RTX-PRO-6000-Server": Speed(468, 936, 1871, 1597, _PCIE5),  # Its clocks are lower.
}


def has_speed(gpu: Gpu) -> bool:
    return gpu.name in _SPEEDS


def speed_of(gpu: Gpu) -> Speed:
    if not has_speed(gpu):
        raise Unsupported(
            f"No time can be estimated for {gpu.name}, whose speed is not known. Name a GPU, such as H100."
        )
    return _SPEEDS[gpu.name]


def peak_tflops(gpu: Gpu, arithmetic: str) -> float:
    """A GPU that lacks a type widens it to 16 bits. MXFP4 weights meet FP8 data, and TF32 runs at half speed."""
    speed = speed_of(gpu)
    narrow = {
        "float32": speed.tflops16 / 2,
        "int8": speed.int8_tops or speed.tflops8,
        "fp8": speed.tflops8 if gpu.sm >= _FIRST_WITH_FP8 else 0,
        "mxfp4": speed.tflops8 if speed.tflops4 else 0,
        "fp4": speed.tflops4,
    }
    return narrow.get(arithmetic) or speed.tflops16


def link_between(gpu: Gpu, ranks: tuple[int, ...], gpus_per_node: int) -> tuple[float, bool]:
    """The GB/s of the slowest link that these ranks need, and whether that is NVLink.

    The ranks of a node share the work of crossing the network, each through its own adapter.
    """
    speed = speed_of(gpu)
    reach = gpu.nvlink_reach(gpus_per_node)
    if len({rank // reach for rank in ranks}) == 1 and speed.nvlink:
        return speed.nvlink, True
    nodes = len({rank // gpus_per_node for rank in ranks})
    inside = speed.nvlink if gpu.nvlink_domain >= min(gpus_per_node, 8) and speed.nvlink else speed.pcie
    return (inside if nodes == 1 else min(inside, _NETWORK * len(ranks) / nodes)), False
