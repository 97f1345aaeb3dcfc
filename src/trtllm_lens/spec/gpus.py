"""The GPUs that a build can be held against."""

from __future__ import annotations

import re

from msgspec import Struct

from trtllm_lens.errors import InputError
from trtllm_lens.spec.parallelism import NODE_SIZE


class Gpu(Struct, frozen=True):
    """`sm` is the compute capability, times ten."""

    name: str
    memory_bytes: int
    sm: int
    nvlink_domain: int = 1  # The most GPUs that NVLink joins.
    node_size: int = NODE_SIZE  # The GPUs in the usual machine.

    @property
    def shares_memory(self) -> bool:
        """Whether its memory is the machine's. If so, `memory_bytes` is what the operating system usually leaves."""
        return self.name in _SHARING_MEMORY

    def nvlink_reach(self, gpus_per_node: int) -> int:
        """How many neighbouring ranks NVLink joins. Only a rack's domain goes beyond one machine."""
        return self.nvlink_domain if self.nvlink_domain > NODE_SIZE else min(self.nvlink_domain, gpus_per_node)


# In MiB, as the driver reports it: a card with ECC has less than its name says. They are the totals in
# nvidia-smi listings that users have published, such as github.com/modal-labs/modal-client/pull/2797. The RTX-5050, the
# RTX-5060-Ti-8GB and the GH200-144GB are given the figure of another card that is sold with the same size.
_CATALOGUE = {
    "T4": (15360, 75),
    "V100-16GB": (16384, 70),
    "V100-32GB": (32768, 70),
    "V100-PCIe-16GB": (16384, 70),
    "V100-PCIe-32GB": (32768, 70),
    "A10": (23028, 86),
    "A10G": (23028, 86),
    "A30": (24576, 80),
    "A40": (46068, 86),
    "A100-40GB": (40960, 80),
    "A100-80GB": (81920, 80),
    "A100-PCIe-40GB": (40960, 80),
    "A100-PCIe-80GB": (81920, 80),
    "A800-80GB": (81920, 80),
    "L4": (23034, 89),
    "L20": (46068, 89),
    "L40": (46068, 89),
    "L40S": (46068, 89),
    "H100": (81559, 90),
    "H100-PCIe": (81559, 90),
    "H100-NVL": (95830, 90),
    "H800": (81559, 90),
    "H20": (97871, 90),
    "H20-3e": (143771, 90),
    "H200": (143771, 90),
    "H200-NVL": (143771, 90),
    "GH200": (97871, 90),
    "GH200-144GB": (143771, 90),
    "B200": (183359, 100),
    "GB200": (189471, 100),
    "B300": (275040, 103),
    "GB300": (284208, 103),
    "GB10": (124610, 121),
    "Jetson-Thor": (125748, 110),
    "RTX-2080-Ti": (11264, 75),
    "RTX-3090": (24576, 86),
    "RTX-4080": (16376, 89),
    "RTX-4090": (24564, 89),
    "RTX-5050": (8151, 120),
    "RTX-5060": (8151, 120),
    "RTX-5060-Ti-8GB": (8151, 120),
    "RTX-5060-Ti-16GB": (16311, 120),
    "RTX-5070": (12227, 120),
    "RTX-5070-Ti": (16303, 120),
    "RTX-5080": (16303, 120),
    "RTX-5090": (32607, 120),
    "RTX-A6000": (49140, 86),
    "RTX-5880-Ada": (49140, 89),
    "RTX-6000-Ada": (49140, 89),
    "RTX-PRO-6000": (97887, 120),
    "RTX-PRO-6000-Server": (97887, 120),
}
# These have no memory of their own. Reports of an idle GB10 find from 3 to 20 GiB taken by the operating system.
_SHARING_MEMORY = ("GB10", "Jetson-Thor")
SYSTEM_BYTES = 10 << 30
# The NVLink domain, and where it is not 8, the size of a machine. An NVL72 rack has 18 machines of 4.
_SYSTEMS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("V100-16GB", "V100-32GB", "A100-40GB", "A100-80GB", "A800-80GB"), (8,)),
    **dict.fromkeys(("H100", "H800", "H20", "H20-3e", "H200", "B200", "B300"), (8,)),
    **dict.fromkeys(("H100-NVL", "GH200-144GB"), (2,)),
    "H200-NVL": (4,),
    **dict.fromkeys(("GB200", "GB300"), (72, 4)),
}
GPUS = {
    name: Gpu(name, (mebibytes << 20) - (SYSTEM_BYTES if name in _SHARING_MEMORY else 0), sm, *_SYSTEMS.get(name, ()))
    for name, (mebibytes, sm) in _CATALOGUE.items()
}
USUAL_GPUS = (
    *("T4", "A10G", "L4", "RTX-4090", "RTX-5090", "A100-40GB", "L40S", "A100-80GB"),
    *("H100", "RTX-PRO-6000", "H200", "B200"),
)

_SIZE_AND_SM = re.compile(r"(\d{1,4}(?:\.\d{1,3})?) ?(?:gi?b?)?[ :,/@-]+(?:sm[ _]?)?(\d{2,3})")
_SIZE = re.compile(r"(\d{1,4})(?: ?gb|(?<=\d{3})g\b)")
_TRIMMINGS = re.compile(
    r"nvidia|geforce|tesla|generation|blackwell|workstation|max-q|edition|jetson|agx|rtx|sxm\d?(?: [ap]c)?"
    rf"|hbm\d?e?|{_SIZE.pattern}|[ -]"
)
# The size in a GH200's name is that of its CPU's memory, unless the GPU has the larger HBM3e.
_OTHER_NAMES = {r"gh200[ -](?:120|240|480) ?gb": "gh200", r"dgx[ -]spark": "gb10"}


def find_gpu(text: str) -> Gpu:
    """A GPU by its name, as nvidia-smi spells it or shorter, or by a size and an SM number: `48GB:sm89`."""
    spelled = text.strip().lower()
    if (match := _SIZE_AND_SM.fullmatch(spelled)) and float(match[1]) > 0:
        return Gpu(f"{match[1]} GiB SM {match[2]}", int(float(match[1]) * 2**30), int(match[2]))
    spelled = spelled.replace("_", " ")
    for pattern, name in _OTHER_NAMES.items():
        spelled = re.sub(pattern, name, spelled)
    model = _TRIMMINGS.sub("", spelled)
    # A PCIe card that has no row of its own is not the SXM module of that name, which is faster.
    found = _named(model) or [gpu for gpu in _named(model.replace("pcie", "")) if gpu.nvlink_domain < NODE_SIZE]
    if size := _SIZE.search(spelled):
        found = [gpu for gpu in found if abs(_CATALOGUE[gpu.name][0] / 1024 - int(size[1])) < 0.1 * int(size[1])]
    else:
        found = [gpu for gpu in found if not _SIZE.search(gpu.name.lower())] or found
    if len(found) == 1:
        return found[0]
    problem = "comes in several sizes" if found else "is not a known GPU"
    names = ", ".join(gpu.name for gpu in found or GPUS.values())
    raise InputError(f"--gpu {text[:60]} {problem}. Use one of {names}, or a size and an SM number: 48GB:sm89.")


def _named(model: str) -> list[Gpu]:
    return [gpu for name, gpu in GPUS.items() if _TRIMMINGS.sub("", name.lower()) == model]
