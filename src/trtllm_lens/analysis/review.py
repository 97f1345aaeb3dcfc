"""Every check that one rank's network allows."""

from __future__ import annotations

from msgspec.structs import replace

from trtllm_lens.analysis.ranks import count_blocks, find_collectives
from trtllm_lens.backends.choice import backend_of
from trtllm_lens.graph.facts import Facts
from trtllm_lens.graph.network import Network
from trtllm_lens.results import Review, merged


def review(network: Network) -> Review:
    """Check and measure one rank."""
    facts, backend = Facts.of(network), backend_of(network)
    deployment = backend.deployment_of(network)
    inspected = backend.inspect(facts, deployment)
    of_settings = [] if deployment.unread else backend.check(deployment)
    findings = merged([*(backend.locate(facts, finding) for finding in of_settings), *inspected.findings])
    collectives = find_collectives(facts, deployment.parallelism)
    return replace(
        inspected,
        deployment=deployment,
        findings=tuple(replace(finding, ranks=(network.rank,)) for finding in findings),
        memory=replace(inspected.memory, rank=network.rank, collectives=collectives.traffic),
        not_checked=inspected.not_checked + collectives.not_checked,
        world_size=network.world_size,
        blocks=facts.kept(count_blocks, lambda: count_blocks(facts)),
        exchanges=collectives.exchanges,
        unread_collectives=frozenset(collectives.unread),
    )
