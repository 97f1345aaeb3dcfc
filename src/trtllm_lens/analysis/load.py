"""The limits that a given workload runs into. Without one, a limit is only worth a note."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from trtllm_lens.results import Finding, Memory
from trtllm_lens.spec.deployment import Deployment

if TYPE_CHECKING:
    from trtllm_lens.analysis.timing.usage import Usage


def under_load(
    findings: Iterable[Finding], deployment: Deployment, memory: Sequence[Memory], usage: Usage
) -> Iterator[Finding]:
    """Each note on a limit that the workload exceeds becomes a warning."""
    for finding in findings:
        if finding.severity == "note" and (excess := _excess(finding.code, deployment, memory, usage)):
            yield replace(finding, severity="warning", message=f"{finding.message} {excess}", is_routine=False)
        else:
            yield finding


def _excess(code: str, deployment: Deployment, memory: Sequence[Memory], usage: Usage) -> str:
    from trtllm_lens.analysis.timing.serving import users_in_cache

    limits, parallelism = deployment.limits, deployment.parallelism
    longest = usage.longest_prompt or usage.input_len
    if code == "prompt-limit" and longest > limits.max_num_tokens * parallelism.cp_size:
        return f"The workload's prompts have {'up to ' * (longest != usage.input_len)}{longest} tokens."
    if code == "kv-cache-short" and deployment.gpu:
        length = longest + usage.output_len
        if users_in_cache(memory, deployment, deployment.gpu, length) == 0:
            return f"The workload's longest request has {length} tokens."
    if code == "batch-exceeds-cache" and deployment.gpu:
        held = users_in_cache(memory, deployment, deployment.gpu, usage.input_len + usage.output_len)
        if held is not None and held < min(usage.concurrency, limits.max_batch_size * parallelism.batches):
            return f"Of the workload's {usage.concurrency} users, {held} fit at once."
    return ""
