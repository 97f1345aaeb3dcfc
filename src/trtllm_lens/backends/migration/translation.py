"""A `trtllm-build` line as the `trtllm-serve` line that takes its place."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtllm_lens.backends.base import Request
from trtllm_lens.backends.choice import PYTORCH, backend_of, read_serve_request
from trtllm_lens.backends.lines import FRONTEND_FLAGS, MODEL_NAMES, command_line, model_word, name_model
from trtllm_lens.backends.migration.fates import Fate, FateKind, fate_of
from trtllm_lens.backends.migration.model import export_formats, stand_in_config
from trtllm_lens.backends.pytorch.flags import CONFIG_FLAG
from trtllm_lens.backends.pytorch.options import spelled, with_options
from trtllm_lens.backends.pytorch.releases import chosen_release, later_releases, release_at
from trtllm_lens.backends.tensorrt.backend import BACKEND
from trtllm_lens.backends.tensorrt.config.build import BuildConfig
from trtllm_lens.backends.tensorrt.config.effects import flat_settings
from trtllm_lens.backends.tensorrt.deployment import Build
from trtllm_lens.backends.tensorrt.embedded.settings import read_model_source
from trtllm_lens.backends.tensorrt.request import BuildRequest, chosen_settings
from trtllm_lens.errors import InputError, NotFound
from trtllm_lens.releases import release_of
from trtllm_lens.releases.history import GONE, LIFETIMES
from trtllm_lens.spec.gpus import Gpu
from trtllm_lens.spec.hub import is_hugging_face, read_model_files
from trtllm_lens.spec.model import ModelSpec
from trtllm_lens.spec.quantization import Quantization

# Flags that leave the network as it is, or that only older releases had. The old line is judged without them.
IDLE_FLAGS = ("output_dir", "workers", "log_level", "dry_run", "visualize_network")
DROPPED_FLAGS = (*GONE, *(name for name, life in LIFETIMES.items() if life.went))
_WITH_CONFIG_FLAG = "1.2.0"  # Pull request 9104 gave --extra_llm_api_options that name.
_FORMAT_CODES = ("checkpoint-format", "gpu-lacks-kernel")
PLACEHOLDER = "HF_MODEL"


@dataclass(frozen=True)
class FlagFate:
    """What becomes of `flags`, as they were typed. `becomes` is their part of the new line or of its YAML file."""

    flags: tuple[str, ...]
    kind: FateKind
    becomes: str
    advice: str


@dataclass(frozen=True)
class Translation:
    """`flags` are those of `trtllm-serve`, and `options` the content of its YAML file.

    `steps` are what the user must do before the line runs. `new` is None where the back end lacks the model.
    `remark` follows the line as a comment, where its `model` is not yet the one to serve.
    """

    old: Request
    new: Request | None
    model: str
    remark: str
    flags: Mapping[str, Any]
    config_flag: str
    options: Mapping[str, Any]
    fates: tuple[FlagFate, ...]
    steps: tuple[str, ...]

    def command(self, options_file: Path | None) -> str:
        return command_line(
            ["trtllm-serve", self.model], {**self.flags, self.config_flag: options_file}, (), self.remark
        )


def translate(
    source: Any, typed: Mapping[str, Any], hf_model: Any, to_release: str | None, gpu: Gpu | None
) -> Translation:
    """`source` and `typed` are the old line. `hf_model` is the model that its checkpoint was converted from."""
    old = _old_request(source, typed)
    build = _read_build(old)
    model = _served_model(old, hf_model)
    config = stand_in_config(build) if model is None else read_model_files(model)[0]
    of_the_release = {"release": to_release, "trtllm_source": typed.get("trtllm_source")}
    release, architecture = chosen_release(of_the_release), ModelSpec.read(config).architecture
    is_served = architecture in release.architectures

    def runs(export: str) -> bool:
        asked = {**of_the_release, **_what_if(build, export), "backend": PYTORCH}
        return not is_served or _takes_format(read_serve_request(model or config, asked, gpu), gpu)

    export = next(filter(runs, export_formats(build.quantization.algo)), "")
    fates = [(text, fate_of(name, value, build, export)) for text, name, value in _settings(old, typed, build)]
    flags = {name: value for _, fate in fates for name, value in fate.flags.items()}
    options = with_options({}, {key: value for _, fate in fates for key, value in fate.options.items()})
    if export == Quantization.read(config).stated.algo:
        export = ""
    if is_served:
        judged = {**flags, **of_the_release, **_what_if(build, export), "config": options, "log_level": None}
        new = read_serve_request(model or config, {**judged, "backend": PYTORCH}, gpu)
        remark = f"with an export in {export} as the model" if export else ""
        steps = tuple(_steps(model, export, architecture))
    else:
        advice = f"{release} does not serve it. Stay on 1.2, the last release with trtllm-build, or change the model."
        fates.insert(0, (f"the model, {architecture}", Fate("no counterpart", advice)))
        new, remark, steps = None, f"with another model than {architecture}", ()
    has_config = release_at(_WITH_CONFIG_FLAG) not in later_releases(release)
    config_flag = CONFIG_FLAG.name if has_config else CONFIG_FLAG.alias
    return Translation(
        old, new, model_word(model, PLACEHOLDER), remark, flags, config_flag, options, _grouped(fates), steps
    )


def _what_if(build: Build, export: str) -> dict[str, Any]:
    """The flags that make a model stand for its export."""
    keeps_groups = export == build.quantization.algo and export.endswith("AWQ")
    return {"quant_algo": export or None, "group_size": build.quantization.group_size if keeps_groups else None}


def _takes_format(request: Request, gpu: Gpu | None) -> bool:
    """Whether the release loads the model's format, and has kernels for it on the GPU, if one is named."""
    backend = backend_of(request)
    if (deployment := backend.requested(request)) is None:
        return True
    findings = [*backend.foresee(deployment), *(backend.check_gpu(deployment, (), gpu) if gpu else ())]
    return not any(finding.code in _FORMAT_CODES and finding.severity != "note" for finding in findings)


def _old_request(source: Any, typed: Mapping[str, Any]) -> BuildRequest:
    flags = {name: value for name, value in typed.items() if name not in (*IDLE_FLAGS, *DROPPED_FLAGS)}
    if "max_output_len" in typed:
        prompt = typed.get("max_input_len", BuildConfig().max_input_len)
        flags.setdefault("max_seq_len", prompt + typed["max_output_len"])
    try:
        name_model(source, flags)
    except NotFound as error:
        raise NotFound(
            f"{error} Only its config.json is read, for the ranks and the format. Without it, name the Hugging Face "
            "model with --model_config, and add the converter's flags, such as --tp_size."
        ) from None
    return BACKEND.read_request(source, flags, None, verbose=False)


def _read_build(request: BuildRequest) -> Build:
    build = BACKEND.requested(request)
    if build is None:
        read_model_source(request, release_of(request.frontend.version))  # It raises what is wrong with the model.
        raise InputError("The model's config is not one that trtllm-build takes. Run `trtllm-lens check` on the line.")
    return build


def _settings(request: BuildRequest, typed: Mapping[str, Any], build: Build) -> Iterator[tuple[str, str, Any]]:
    """The words, the name and the value of all that the user chose: in the checkpoint, by flag, or in a file."""
    layout, quantization = build.parallelism, build.quantization
    of_the_checkpoint = {
        **{name: getattr(layout, name) for name in ("tp_size", "pp_size", "cp_size")},
        "moe_ep_size": layout.expert_split[1],
        "quant_algo": quantization.algo,
        "kv_cache_quant_algo": quantization.kv_cache_algo,
    }
    for name, value in of_the_checkpoint.items():
        if value not in (1, "") and name not in request.flags:
            yield f"the checkpoint's {name} {value}", name, value
    # A build config takes the place of most flags, so the values are those that the build would go by.
    used = flat_settings(build.build_config or {})
    for name, value in typed.items():
        if name not in (*MODEL_NAMES, *FRONTEND_FLAGS, "build_config"):
            values = [] if value is True else value if isinstance(value, list) else [value]
            plain = {"enable": True, "disable": False}.get(str(value), value)
            is_replaced = request.settings is not None and name in used
            yield shlex.join([f"--{name}", *map(str, values)]), name, used[name] if is_replaced else plain
    for name, value in chosen_settings(request.settings or {}, build.release).items():
        if name not in typed:
            yield f"build_config's {name} {spelled(value)}", name, value


def _served_model(request: BuildRequest, hf_model: Any) -> Any:
    """None where only a converted checkpoint is at hand."""
    if hf_model is not None and not is_hugging_face(read_model_files(hf_model)[0]):
        raise InputError("--hf_model names a converted checkpoint. Name the Hugging Face model that it came from.")
    if hf_model is None and is_hugging_face(read_model_files(request.source)[0]):
        return request.source
    return hf_model


def _steps(model: Any, export: str, architecture: str) -> Iterator[str]:
    if model is None:
        yield (
            f"A converted checkpoint does not load. In place of {PLACEHOLDER}, put the Hugging Face model that it was "
            f"converted from ({architecture}). The check here rests on the checkpoint's sizes: add --hf_model MODEL to "
            "check the model itself."
        )
    if export:
        yield (
            f"The server does not quantize. Export the model in {export} with NVIDIA's Model Optimizer, as a Hugging "
            "Face checkpoint, or take such an export from the hub, and serve that. The check here is of such an export."
        )


def _grouped(fates: list[tuple[str, Fate]]) -> tuple[FlagFate, ...]:
    """Flags with the same fate share an entry."""
    alike: dict[tuple[FateKind, str, str], list[str]] = {}
    for text, fate in fates:
        words = [f"--{name} {value}" for name, value in fate.flags.items()]
        words += [f"{key}: {spelled(value)}" for key, value in fate.options.items()]
        alike.setdefault((fate.kind, ", ".join(words), fate.advice), []).append(text)
    return tuple(FlagFate(tuple(texts), *fate) for fate, texts in alike.items())
