"""A deployment's draft model: a second, small definition, which is sharded like the target and joined to it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from trtllm_lens.backends.pytorch.definition.draft_config import eagle3_config, mtp_config
from trtllm_lens.backends.pytorch.definition.draft_inputs import DraftInputs
from trtllm_lens.backends.pytorch.definition.editing import EditedNetwork
from trtllm_lens.backends.pytorch.definition.joining import Placement, join
from trtllm_lens.backends.pytorch.definition.model import DefinedModel
from trtllm_lens.backends.pytorch.definition.quantizing import store_weights
from trtllm_lens.backends.pytorch.definition.sharding import Sharding
from trtllm_lens.backends.pytorch.deployment import Serving
from trtllm_lens.backends.pytorch.rules.speculation import check_speculation
from trtllm_lens.backends.pytorch.speculation import DRAFT_TARGET, EAGLE3, MTP, DraftSizes, flat_config
from trtllm_lens.errors import Unsupported
from trtllm_lens.graph.modules import DRAFT_MODULE, block_number, block_of, parent_of, with_block
from trtllm_lens.graph.network import Network

# It gives the definition of a config, which it calls by the second argument in messages.
Define = Callable[[Mapping[str, Any], str], DefinedModel]
_MOST_MTP_BLOCKS = 16


def with_draft_model(network: Network, target: DefinedModel, deployment: Serving, define: Define) -> Network:
    """`network` is the whole target, sharded for the last stage. Raises InputError with the reason for no draft."""
    speculation = deployment.speculation
    if fault := next((found for found in check_speculation(deployment) if found.severity == "error"), None):
        raise Unsupported(f"it has the error {fault.code}")
    if speculation.kind == MTP and 0 < speculation.built_blocks <= _MOST_MTP_BLOCKS and speculation.stored_blocks:
        network = _with_mtp(network, target, deployment, define)
    elif speculation.kind not in (EAGLE3, DRAFT_TARGET):
        raise Unsupported(f"this kind of {speculation.kind[:40]} speculation cannot be drawn")
    elif speculation.model_config is None:
        raise Unsupported(f"{speculation.model_name} is not on this machine")
    elif speculation.kind == EAGLE3:
        network = _with_eagle3(network, target, deployment, speculation.model_config, define)
    else:
        network = _with_own_model(network, target, deployment, speculation.model_config, define)
    runs = speculation.runs // max(speculation.built_blocks, 1)
    title = f"{speculation.kind}, run {runs} times a step" if runs > 1 else speculation.kind
    return replace(network, modules=network.modules | {DRAFT_MODULE: title})


def _with_mtp(network: Network, target: DefinedModel, deployment: Serving, define: Define) -> Network:
    """It uses the target's embedding and head. Where there are several, each reads the one before it."""
    model = define(mtp_config(deployment.config), "MTP's block")
    edited, sharding = _edit(model, deployment)
    sharding.apply()
    inputs = DraftInputs(model, edited)
    inputs.add_mtp(sharding.attention_group)
    if deployment.stated.get("enable_lm_head_tp_in_adp"):
        sharding.share_head()
    draft = store_weights(model, deployment, edited, lambda path: _stored_names(path, target.blocks))

    hidden, count = target.last_hidden, deployment.speculation.built_blocks
    shared = {path: path for path in (model.facts.embedding, model.facts.head)}
    for number in range(count):
        module = DRAFT_MODULE if count == 1 else f"{DRAFT_MODULE}.mtp{number}"
        placement = Placement(parent_of(model.facts.embedding), module, target.blocks + number * model.blocks)
        network, numbers = join(network, draft, placement, {inputs.taken[0]: hidden}, shared)
        hidden = numbers[model.last_hidden]
    return network


def _stored_names(path: str, blocks: int) -> list[str]:
    """Checkpoints keep MTP's block after the last of the others, or in a list of its own."""
    if (number := block_number(path)) is None:
        return [path]
    inner = path.removeprefix(block_of(path))
    return [with_block(path, str(blocks + number)), f"mtp.layers.{number}{inner}", f"mtp.{number}{inner}"]


def _with_eagle3(
    network: Network, target: DefinedModel, deployment: Serving, config: Mapping[str, Any], define: Define
) -> Network:
    """It uses the target's embedding and head, unless it has another width, or a head for fewer tokens."""
    name = deployment.speculation.model_name
    model, sizes = define(eagle3_config(config), name), DraftSizes.read(config, name)
    own = deployment.of_draft(flat_config(config))
    is_shared = own.model.hidden_size == deployment.model.hidden_size
    if is_shared:  # The target's architecture decides how that table is split.
        own = dataclasses.replace(own, model=replace(own.model, architecture=deployment.model.architecture))
    edited, sharding = _edit(model, own)
    shared = {model.facts.embedding: target.facts.embedding, model.facts.head: target.head_table} if is_shared else {}
    if (rows := sizes.draft_vocab_size) and rows != sizes.vocab_size:
        shared.pop(model.facts.head, None)
        head = model.flow.layers[model.heads[0]]
        edited.resize(head.inputs[1], 0, rows)
        edited.resize(head.outputs[0], -1, rows)
    sharding.apply()
    captured = [target.result_of(block) for block in _captured_blocks(deployment, target.blocks)]
    inputs = DraftInputs(model, edited)
    inputs.add_eagle3(sizes, len(captured))

    placement = Placement(parent_of(model.facts.embedding), DRAFT_MODULE, target.blocks)
    given = dict(zip(inputs.taken, captured, strict=True))
    return join(network, store_weights(model, own, edited), placement, given, shared)[0]


def _captured_blocks(deployment: Serving, blocks: int) -> list[int]:
    """As `Eagle3OneModelSpecMetadata` in speculative/eagle3.py."""
    stated = deployment.options.speculative_config
    chosen = (stated and stated.eagle3_layers_to_capture) or (1, blocks // 2 - 1, blocks - 4)
    return sorted(block % blocks for block in chosen)


def _with_own_model(
    network: Network, target: DefinedModel, deployment: Serving, config: Mapping[str, Any], define: Define
) -> Network:
    model, own = define(config, deployment.speculation.model_name), deployment.of_draft(config)
    edited, sharding = _edit(model, own)
    sharding.apply()
    placement = Placement(parent_of(model.facts.embedding), DRAFT_MODULE, target.blocks)
    return join(network, store_weights(model, own, edited), placement, {}, {})[0]


def _edit(model: DefinedModel, deployment: Serving) -> tuple[EditedNetwork, Sharding]:
    edited = EditedNetwork(model.flow)
    return edited, Sharding(model, deployment, edited, deployment.parallelism.pp_size - 1)
