"""Whether a release takes a YAML file's options and a line's flags. It needs no TensorRT-LLM."""

from __future__ import annotations

import contextlib
import difflib
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from trtllm_lens.backends.pytorch.flags import DEPLOYMENT_FLAGS, has_flag
from trtllm_lens.backends.pytorch.options import spelled
from trtllm_lens.backends.pytorch.releases import ServeRelease, known_releases, later_releases, may_be_later, perhaps
from trtllm_lens.backends.pytorch.releases.option_types import Table, names
from trtllm_lens.backends.pytorch.stepping import GraphOptions
from trtllm_lens.errors import InputError
from trtllm_lens.printable import both
from trtllm_lens.spec.notes import Note
from trtllm_lens.spec.validation import choices_of, convert

# They leave the network and its memory as they are. Some name code to import, so none reaches a front end.
SERVER_KEYS = names(
    "tokenizer tokenizer_mode custom_tokenizer skip_tokenizer_init tokenizer_revision trust_remote_code "
    "fail_fast_on_attention_window_too_large batched_logits_processor iter_stats_max_iterations "
    "request_stats_max_iterations num_postprocess_workers postprocess_tokenizer_dir reasoning_parser "
    "otlp_traces_endpoint return_perf_metrics perf_metrics_max_requests orchestrator_type "
    "garbage_collection_gen0_threshold enable_iter_perf_stats enable_iter_req_stats print_iter_log "
    "batch_wait_timeout_ms batch_wait_timeout_iters batch_wait_max_tokens_ratio stream_interval kv_connector_config "
    "ray_worker_extension_cls ray_placement_config max_stats_len disagg_cluster _mpi_session "
    "num_serve_frontends telemetry_config prometheus_metrics_config enable_energy_metrics post_processor_hook "
    "internal_request_auth_key allow_request_chat_template ray_worker_nsight_options generation_config"
)
TENSORRT_KEYS = names(
    "enable_tqdm workspace enable_build_cache extended_runtime_perf_knob_config calib_config quant_config "
    "embedding_parallel_mode fast_build build_config enable_prompt_adapter max_prompt_adapter_token batching_type "
    "normalize_log_probs"
)
_FLATTENED = "pytorch_backend_config"
_REPLACEMENTS = {
    "use_cuda_graph": "cuda_graph_config: {} for true, or cuda_graph_config: null for false",
    "cuda_graph_batch_sizes": "cuda_graph_config.batch_sizes",
    "cuda_graph_max_batch_size": "cuda_graph_config.max_batch_size",
    "cuda_graph_padding_enabled": "cuda_graph_config.enable_padding",
    "cuda_graph_config.padding_enabled": "cuda_graph_config.enable_padding",
    "kv_cache_dtype": "kv_cache_config.dtype",
    "moe_backend": "moe_config.backend",
    "moe_max_num_tokens": "moe_config.max_num_tokens",
    "moe_load_balancer": "moe_config.load_balancer",
    "autotuner_enabled": "enable_autotuner",
    "enable_overlap_scheduler": "disable_overlap_scheduler, with the opposite value",
    "torch_compile_enabled": "torch_compile_config: {}",
    "torch_compile_fullgraph": "torch_compile_config.enable_fullgraph",
    "torch_compile_inductor_enabled": "torch_compile_config.enable_inductor",
    "torch_compile_piecewise_cuda_graph": "torch_compile_config.enable_piecewise_cuda_graph",
    "torch_compile_enable_userbuffers": "torch_compile_config.enable_userbuffers",
    "speculative_config.pytorch_weights_path": "speculative_config.speculative_model",
    "speculative_config.pytorch_eagle_weights_path": "speculative_config.speculative_model",
    "speculative_config.prompt_lookup_num_tokens": "speculative_config.max_draft_len",
    "cache_transceiver_config.max_num_tokens": "cache_transceiver_config.max_tokens_in_buffer",
    "kv_cache_config.block_reuse_policy": "kv_cache_config.block_reuse_config.policy",
    "moe_ep_size": "moe_expert_parallel_size",
    "moe_tp_size": "moe_tensor_parallel_size",
    **{flag.name: flag.option for flag in DEPLOYMENT_FLAGS if flag.name != flag.option},
}
_CLOSE = 0.85  # One word for another, as in avg_seq_len and max_seq_len, is 0.82.
_MOST_NAMED = 8
_NEEDS_DRAFT_MODEL = ("Eagle", "Eagle3", "DraftTarget", "Draft_Target")


class _Fault(NamedTuple):
    """`subject` names what is refused. `word` is the key's name or the value, where another release may have it."""

    key: str
    subject: str
    problem: str
    fix: str = ""
    word: str = ""


_FaultsIn = Callable[[ServeRelease], Iterator[_Fault]]


def check_options(
    options: Mapping[str, Any], release: ServeRelease, origin: str, own_words: Collection[str] = ()
) -> list[Note]:
    """One error for all that the release would refuse, or else warnings of what it may refuse.

    `own_words` are the names and values in the user's own llm_args.py. It is left to judge those that are new to us.
    """
    own_words = set(own_words).difference(*map(choices_of, _kinds(release).values())) if own_words else ()

    def faults_in(other: ServeRelease) -> Iterator[_Fault]:
        return (fault for fault in _group_faults(options, other.options, "", other) if fault.word not in own_words)

    return _judged(faults_in, release, f"{origin}: ")


def unquoted(options: Mapping[str, Any], release: ServeRelease, group: str = "") -> dict[str, Any]:
    """The options, with each number or switch that is written as text read as its type, as pydantic reads it."""
    values = dict(options)
    for name, value in options.items():
        kind = _kinds(perhaps(release)).get(group + name)
        if isinstance(kind, Mapping) and isinstance(value, dict):
            values[name] = unquoted(value, release, f"{group}{name}.")
        elif kind and not isinstance(kind, Mapping) and isinstance(value, str):
            with contextlib.suppress(InputError):  # `check_options` judges that.
                values[name] = convert(value, kind)
    return values


def check_together(options: Mapping[str, Any], release: ServeRelease, origin: str) -> list[Note]:
    """The same for options of the right types that need one another, on the PyTorch back end."""

    def faults_in(other: ServeRelease) -> Iterator[_Fault]:
        return itertools.chain(_graph_faults(options, other), _speculation_faults(options), _ray_faults(options))

    return _judged(faults_in, release, f"{origin}: ")


def check_flags(given: Collection[str], release: ServeRelease) -> list[Note]:
    """The same for flags."""
    fixes = {flag.name: f"Set {flag.option} in the YAML file." for flag in DEPLOYMENT_FLAGS}

    def faults_in(other: ServeRelease) -> Iterator[_Fault]:
        for name in given:
            if not has_flag(other, name):
                yield _Fault(name, f"--{name}", f"--{name} is not a flag of {other}.", fixes.get(name, "Remove it."))

    return _judged(faults_in, release, "")


def _judged(faults_in: _FaultsIn, release: ServeRelease, prefix: str) -> list[Note]:
    surely, possibly = ({fault.key: fault for fault in faults_in(other)} for other in (release, perhaps(release)))
    errors, warnings = [], []
    for key, fault in (possibly | surely).items():
        if not (_holds(key, surely) and _holds(key, possibly)):
            warnings.append(fault._replace(problem=f"It is not known whether {release} takes {fault.subject}."))
        elif may_be_later(release) and _is_unseen(fault):
            warnings.append(fault._replace(problem=f"{fault.problem} A later release may have it, so the run goes on."))
        else:
            errors.append(fault)
    faults = errors or warnings
    refused = {other: {fault.key for fault in faults_in(other)} for other in known_releases()} if faults else {}
    messages = {}
    for fault in faults[:_MOST_NAMED]:
        taking = [other for other, keys in refused.items() if not _holds(fault.key, keys)]
        when = _when(taking, release, may_have_come=_holds(fault.key, surely))
        fix = fault.fix or ("" if when else _spelling(fault.key, release)) or ("Remove it." if errors else "")
        messages[fault.key] = " ".join(filter(None, (prefix + fault.problem, when, fix)))
    if len(faults) > _MOST_NAMED:
        messages["*"] = f"{prefix}So it is with {len(faults) - _MOST_NAMED} more."
    if errors:
        raise InputError("\n".join(messages.values()))
    return [Note(f"config.{key}", "caution", message) for key, message in messages.items()]


def _holds(key: str, keys: Collection[str]) -> bool:
    """Whether the key, or a group that it is in, is among the keys."""
    return key in keys or ("." in key and _holds(key.rpartition(".")[0], keys))


def _is_unseen(fault: _Fault) -> bool:
    """Whether the fault is a name or a value that no release is known to have had."""
    if not fault.word or fault.key in _REPLACEMENTS:
        return False
    kinds = [_kinds(other).get(fault.key) for other in known_releases()]
    if fault.subject == fault.key:
        return all(kind is None for kind in kinds)
    return all(fault.word not in choices_of(kind) for kind in kinds)


def _when(taking: Sequence[ServeRelease], release: ServeRelease, may_have_come: bool) -> str:
    """When something came or went, by the releases that take it."""
    came = next((other for other in later_releases(release) if other in taking), None)
    if came and may_have_come:
        return f"It came by {came.version}."
    went = later_releases(taking[-1]) if taking else []
    return f"It went by {went[0].version}." if went else ""


def _group_faults(options: Mapping[str, Any], table: Table, prefix: str, release: ServeRelease) -> Iterator[_Fault]:
    kinds = {name: kind for name, kind in table.items() if "=" not in name}
    for name, value in options.items():
        if isinstance(value, str):
            kinds |= table.get(f"{name}={value}", {})
    for name, value in options.items():
        key, kind = prefix + name, kinds.get(name)
        if key in TENSORRT_KEYS:
            continue
        if key == _FLATTENED:
            yield _Fault(key, key, f"{key} is gone.", "Move its keys to the top level.")
            yield from _group_faults(value if isinstance(value, dict) else {}, table, "", release)
        elif kind is None:
            yield _unknown_key(key[:80], name[:80], release)
        elif value is None and key in release.never_null:
            problem = f"{key} is empty, and {release} stops on that."
            yield _Fault(key, f"an empty {key}", problem, "Indent its keys under it, or remove it.")
        elif not isinstance(kind, Mapping):
            yield from _value_faults(key, value, kind, release)
        elif isinstance(value, dict):
            yield from _group_faults(value, dict(kind), f"{key}.", release)
        elif value is not None:
            yield _Fault(key, key, f"{key} holds no keys.", f"Indent them under it, such as {next(iter(kind))}.")


def _value_faults(key: str, value: Any, kind: Any, release: ServeRelease) -> Iterator[_Fault]:
    try:
        convert(value, kind, name=key)
    except InputError as error:
        subject, choices = f"{key}: {spelled(value)}", choices_of(kind)
        if choices and isinstance(value, str) and value.lower() not in map(str.lower, choices):
            fix = f"Its values are {both(choices)}."
            yield _Fault(key, subject, f"{subject} is not a value that {release} takes.", fix, value)
        else:
            problem, verb, wanted = str(error).rpartition(" Set it to ")
            yield _Fault(key, subject, problem, verb.lstrip() + wanted)


def _unknown_key(key: str, name: str, release: ServeRelease) -> _Fault:
    problem = f"{key} is not an option of {release}."
    if key in _REPLACEMENTS:
        return _Fault(key, key, problem, f"Use {_REPLACEMENTS[key]}.", name)
    if "." in name and key in _kinds(release):
        group, _, inner = key.rpartition(".")
        return _Fault(key, key, f"{key} is written as one key.", f"Write {inner}, indented under {group}.")
    if key in _kinds(release):
        return _Fault(key, key, problem, "It is for another decoding_type or algorithm. Remove it.")
    if misplaced := _keys_by_name(release).get(name.lower().replace("-", "_")):
        return _Fault(key, key, problem, _suggestion(misplaced))
    return _Fault(key, key, problem, word=name)


def _spelling(key: str, release: ServeRelease) -> str:
    """The key that a mistyped one is close to: in its own group, or else in any."""
    group, _, name = key.rpartition(".")
    beside = {known.rpartition(".")[2]: known for known in _kinds(release) if known.rpartition(".")[0] == group}
    for keys in (beside, _keys_by_name(release)):
        if close := difflib.get_close_matches(name.lower(), keys, n=1, cutoff=_CLOSE):
            return _suggestion(keys[close[0]])
    return ""


def _suggestion(key: str) -> str:
    group, _, name = key.rpartition(".")
    return f"Did you mean {key} ({name}, indented under {group})?" if group else f"Did you mean {key}?"


@functools.lru_cache(maxsize=64)
def _kinds(release: ServeRelease) -> Table:
    """The type of each of its options under the dotted key, whichever decoding type or algorithm it is for."""
    kinds, waiting = {}, [("", release.options)]
    for prefix, table in waiting:
        for name, kind in table.items():
            if isinstance(kind, dict):
                waiting.append((prefix if "=" in name else f"{prefix}{name}.", kind))
            if kind is not None and "=" not in name:
                kinds[prefix + name] = kind
    return kinds


@functools.lru_cache(maxsize=64)
def _keys_by_name(release: ServeRelease) -> dict[str, str]:
    """Where several groups have a name, it stands for the outermost key."""
    return {key.rpartition(".")[2].lower(): key for key in reversed(_kinds(release))}


def _graph_faults(options: Mapping[str, Any], release: ServeRelease) -> Iterator[_Fault]:
    """`validate_cuda_graph_config` in llmapi/llm_args.py."""
    graphs = convert(options.get("cuda_graph_config") or {}, GraphOptions)
    sizes, most = sorted(graphs.batch_sizes or ()), graphs.max_batch_size
    if not (sizes and most):
        return
    if release.takes_any_graph_sizes:
        agrees, rule = sizes[-1] == most, "the largest of them must be"
    else:
        agrees, rule = sizes == graphs.made_sizes, f"{release} wants just those that it makes for"
    if not agrees:
        subject = "cuda_graph_config.batch_sizes beside this max_batch_size"
        problem = f"cuda_graph_config has batch_sizes and a max_batch_size that disagree: {rule} {most}."
        yield _Fault("cuda_graph_config.batch_sizes", subject, problem, "Remove one of the two.")


def _speculation_faults(options: Mapping[str, Any]) -> Iterator[_Fault]:
    """`validate_speculative_config` in llmapi/llm_args.py."""
    stated = options.get("speculative_config") or {}
    kind, key = stated.get("decoding_type"), "speculative_config"
    if kind in ("Medusa", "Lookahead"):
        yield _Fault(key, kind, f"{key}: the PyTorch back end has no {kind}.", "Use MTP, Eagle3 or NGram.")
    if kind in (*_NEEDS_DRAFT_MODEL, "NGram") and convert(stated.get("max_draft_len") or 0, int) < 1:
        yield _Fault(f"{key}.max_draft_len", kind, f"{kind} needs {key}.max_draft_len.", "Set it to 1 or more.")
    if kind in _NEEDS_DRAFT_MODEL and not (stated.get("speculative_model") or stated.get("speculative_model_dir")):
        yield _Fault(f"{key}.speculative_model", kind, f"{kind} needs {key}.speculative_model.", "Name a draft model.")


def _ray_faults(options: Mapping[str, Any]) -> Iterator[_Fault]:
    for key in ("ray_worker_extension_cls", "ray_placement_config"):
        if options.get(key) is not None and options.get("orchestrator_type") != "ray":
            yield _Fault(key, key, f"{key} needs orchestrator_type: ray.", "Set that, or remove it.")
