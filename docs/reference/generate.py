"""Write the pages of this folder from the code. A test holds them current."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from trtllm_lens.analysis.codes import code_groups
from trtllm_lens.analysis.timing.speeds import has_speed
from trtllm_lens.backends.choice import backend_named
from trtllm_lens.backends.pytorch.releases import NEWEST
from trtllm_lens.backends.pytorch.releases.history import HISTORY
from trtllm_lens.backends.tensorrt.embedded import MODEL_CLASSES
from trtllm_lens.cli.help import TOPICS, flag_groups
from trtllm_lens.cli.main import COMMANDS, command_named
from trtllm_lens.dtypes import DTYPES
from trtllm_lens.releases import DEFAULT_RELEASE, FOLLOWED
from trtllm_lens.releases.history import GONE, LIFETIMES
from trtllm_lens.releases.kernels import KernelFamily
from trtllm_lens.spec.gpus import GPUS

FOLDER = Path(__file__).resolve().parent


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |" for line in lines)


def names(items: Iterable[object]) -> str:
    return ", ".join(f"`{item}`" for item in items)


def flags() -> Iterator[str]:
    yield "# Flags\n\nEvery flag is taken with dashes or with underscores."
    parsers = {name: command_named(name, name)[1] for name in COMMANDS}
    for name, parser in parsers.items():
        yield f"## `trtllm-lens {name}`\n\n{parser.description}"
        own = [(f"`{form}`", summary) for _, _, rows in flag_groups(parser, "") for form, summary in rows]
        yield table(("Argument", "Meaning"), own)
        for topic, command in TOPICS.items():
            if any(flag_groups(parser, topic)):
                yield f"It takes [the flags of `{command}`](#the-flags-of-{command}) too."
    for topic, name in (("build", "build"), ("serve", "trtllm-serve"), ("bench", "trtllm-bench")):
        yield f"## The flags of `{TOPICS[topic]}`"
        for title, description, rows in flag_groups(parsers[name], topic):
            yield f"### {title}\n\n{description}".rstrip()
            yield table(("Flag", "Meaning"), [(f"`{form}`", summary) for form, summary in rows])


def codes() -> Iterator[str]:
    yield "# Finding codes\n\nA rule says what must hold, and you get [the finding](../checks.md) when it does not."
    yield "Sources are in TensorRT-LLM: `.py` files under `tensorrt_llm/`, and the others under `cpp/tensorrt_llm/`."
    for title, group in code_groups().items():
        rows = [(f"`{code}`", entry.severity, entry.rule, entry.source) for code, entry in group.items()]
        yield f"## {title}\n\n" + table(("Code", "Severity", "Rule", "Source"), rows)


def releases() -> Iterator[str]:
    yield f"# Releases\n\n## The TensorRT back end\n\nThe default is {DEFAULT_RELEASE.name}. Each row gives what came."
    rows = [(FOLLOWED[0].name, FOLLOWED[0].tensorrt, "See [Models](models.md)", names(FOLLOWED[0].quant_algos), "")]
    for before, release in itertools.pairwise(FOLLOWED):
        defaults = [f"{k} {v}" for k, v in release.plugin_defaults.items() if before.plugin_defaults[k] != v]
        architectures = [name for name in release.families if name not in before.families]
        built = [name for name in release.quant_algos if name not in (*before.quant_algos, *release.unquantized_algos)]
        rows.append((release.name, release.tensorrt, names(architectures), names(built), names(defaults)))
    yield table(("`--release`", "TensorRT", "Architectures", "Algorithms", "New defaults"), rows)
    lives = [
        (f"`{name}`", life.came or "", life.went or "", life.instead if life.went else "")
        for name, life in (LIFETIMES | GONE).items()
    ]
    yield table(("Flag or setting", "Came", "Went", "Instead"), lives)
    yield f"## The PyTorch back end\n\nThe default is {NEWEST.version}. Any version from 1.0 on may be named."
    yield "Each row names the fields of `ServeRelease` that changed, which `releases/record.py` explains."
    changes = [
        (entry.since, entry.maybe_since if entry.maybe_since != entry.since else "", names(entry.fields))
        for entry in HISTORY
        if entry.fields
    ]
    yield table(("Known from", "In doubt from", "What changed"), changes)


def gpus() -> Iterator[str]:
    yield "# GPUs\n\nThe memory is what the driver reports, which with ECC is less than the advertised size."
    rows = [
        (gpu.name, gpu.sm, f"{gpu.memory_bytes / 2**30:.1f}", gpu.nvlink_domain, "yes" if has_speed(gpu) else "no")
        for gpu in sorted(GPUS.values(), key=lambda gpu: gpu.sm)
    ]
    yield table(("`--gpu`", "SM", "GiB", "Most GPUs on NVLink", "Times are estimated"), rows)
    yield "## Kernels of the TensorRT back end\n\nEach cell is the first release that has the kernels for that SM."
    sms = sorted({gpu.sm for gpu in GPUS.values()})

    def first_release(family: KernelFamily, sm: int) -> str:
        return next((release.name for release in FOLLOWED if sm in release.kernels.sms.get(family, ())), "")

    firsts = [(family.name, *(first_release(family, sm) for sm in sms)) for family in KernelFamily]
    yield table(("Kernels", *map(str, sms)), firsts)


def models() -> Iterator[str]:
    yield "# The embedded models\n\nThese need no TensorRT-LLM for a [`trtllm-build` dry run](../trtllm-build.md)."
    rows = [
        (f"`{name}`", release.name, ", ".join(feature.value[0] for feature in family.lacks))
        for name, family in MODEL_CLASSES.items()
        if (release := next((release for release in FOLLOWED if name in release.families), None))
    ]
    yield table(("Architecture", "First release", "TensorRT-LLM's code for it has no"), rows)


def fusions() -> Iterator[str]:
    yield "# Fusions\n\n[`trtllm-lens fusions`](../time.md#fusions) reports on these."
    for backend in map(backend_named, ("tensorrt", "pytorch")):
        rows = [(f"`{rule.name}`", rule.title, rule.meaning) for rule in backend.fusion_rules]
        yield f"## The {backend.title} back end\n\n" + table(("Name in JSON", "Title", "What it fuses"), rows)


def types() -> Iterator[str]:
    yield "# Element types\n\nA network file has these, or `unknown` where an engine's layer file gives none."
    yield table(("Name", "Bits", "In PyTorch"), [(f"`{x.name}`", x.bits, f"`{x.array}`") for x in DTYPES.values()])


def pages() -> dict[Path, str]:
    mark = "<!-- Written by generate.py from the code. -->"
    return {
        FOLDER / f"{page.__name__}.md": "\n\n".join([mark, *page()]) + "\n"
        for page in (flags, codes, releases, gpus, models, fusions, types)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
