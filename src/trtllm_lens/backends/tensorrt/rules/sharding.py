"""Sizes that do not divide among the ranks, and layouts that the converter or the all-reduce cannot take."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trtllm_lens.backends.tensorrt.deployment import Build
from trtllm_lens.backends.tensorrt.prediction import BLOCK, mlp_widths
from trtllm_lens.releases import first_with
from trtllm_lens.releases.release import ConverterGap
from trtllm_lens.results import REBUILD_ADVICE, Finding, Review, Severity

# ModelOpt writes these checkpoints, and splits them itself.
_BY_MODELOPT = ("FP8", "NVFP4", "W4A16_AWQ", "W4A8_AWQ", "W8A8_SQ_PER_CHANNEL", "MIXED_PRECISION")
_CUSTOM_ALL_REDUCE_RANKS = (1, 2, 4, 6, 8)  # customAllReduceKernels.cu


def check_sharding(build: Build) -> Iterator[Finding]:
    for rule in (_heads, _mlp, _embedding, _stages, _converter, _all_reduce):
        yield from rule(build)


def _certainty(build: Build) -> Severity:
    """A model of another family may not use the size in the way that the rule takes it to."""
    return "error" if build.family else "warning"


def _heads(build: Build) -> Iterator[Finding]:
    model = build.model
    heads, kv_heads, tp_size = model.heads, model.kv_heads, build.parallelism.tp_size
    module = f"{BLOCK}.attention"
    if heads % tp_size:
        message = f"{heads} attention heads do not divide by tp_size {tp_size}."
        yield Finding("heads-not-divisible", _certainty(build), module, message)
    elif kv_heads and kv_heads % tp_size and tp_size % kv_heads:
        message = (
            f"{kv_heads} KV heads can be neither split over tp_size {tp_size} nor copied evenly. The network gives "
            f"each rank {-(-kv_heads // tp_size)}, and no converted checkpoint matches it."
        )
        yield Finding("kv-heads-not-divisible", _certainty(build), module, message)


def _mlp(build: Build) -> Iterator[Finding]:
    model = build.model
    for width in mlp_widths(build):
        if width.size % width.ranks:
            message = (
                f"{width.name} {width.size} does not divide by {width.ranks_name} {width.ranks}, so the "
                f"checkpoint's shards do not match the network's {width.size // width.ranks}."
            )
            yield Finding("intermediate-not-divisible", _certainty(build), width.module, message)
    experts, shared_out = model.experts, build.parallelism.expert_split[1]
    if experts % shared_out:
        message = f"{experts} experts do not divide by moe_ep_size {shared_out}."
        yield Finding("experts-not-divisible", "error", f"{BLOCK}.mlp", message)


def _embedding(build: Build) -> Iterator[Finding]:
    model, checkpoint = build.model, build.checkpoint
    tp_size, vocabulary, module = build.parallelism.tp_size, model.vocab_size, "transformer.vocab_embedding"
    by_rows = checkpoint.use_parallel_embedding and checkpoint.embedding_sharding_dim == 0
    if checkpoint.use_parallel_embedding and not by_rows and model.hidden_size % tp_size:
        message = (
            f"The embedding is split by columns, and hidden_size {model.hidden_size} does not divide by {tp_size}."
        )
        yield Finding("hidden-not-divisible", _certainty(build), module, message)
    if vocabulary % tp_size:
        rows = -(-vocabulary // tp_size)
        problem = f"vocab_size {vocabulary} does not divide by tp_size {tp_size}"
        if by_rows:
            message = f"{problem}. Each rank's embedding needs {rows} rows, and not every converter pads the last."
            yield Finding("vocabulary-not-divisible", "warning", module, message)
        else:
            yield Finding("vocabulary-padded", "note", "lm_head", f"{problem}: logits are padded to {rows * tp_size}.")


def _stages(build: Build) -> Iterator[Finding]:
    model = build.model
    blocks, stages = model.blocks, build.parallelism.pp_size
    if 0 < blocks < stages:
        message = f"{blocks} blocks are too few for pp_size {stages}: no stage would get one."
        yield Finding("too-many-stages", "error", "transformer.layers", message)
    elif not build.fills_stages(stages):
        later = first_with(lambda release: not release.drops_leftover_blocks, build.release)
        message = (
            f"{blocks} blocks do not divide by pp_size {stages}. "
            f"{build.release.title} builds {blocks // stages} a stage, "
            f"{blocks - blocks % stages} of the {blocks}, and silently drops the rest."
        )
        message += f" From {later.name} on, the first stages take one more." if later else ""
        yield Finding("blocks-lost", "error", "transformer.layers", message)


def _converter(build: Build) -> Iterator[Finding]:
    """Layouts that a release's model has a network for, and its converter no checkpoint."""
    model = build.model
    if build.quantization.algo in _BY_MODELOPT:
        return
    tp_size, pp_size, kv_heads = build.parallelism.tp_size, build.parallelism.pp_size, model.kv_heads
    met = {
        ConverterGap.TENSOR: tp_size > 1 and f"does not split the weights, so tp_size {tp_size} gets whole ones",
        ConverterGap.PIPELINE: pp_size > 1 and f"writes no pipeline stages, and pp_size is {pp_size}",
        ConverterGap.KV_COPIES: tp_size > kv_heads > 1 and f"cuts {kv_heads} KV heads apart for tp_size {tp_size}",
    }
    for gap in build.release.converter_gaps.get(build.family or "", ()):
        if met[gap]:
            message = (
                f"The converter of {build.release.title} for {model.architecture} {met[gap]}. "
                "The build needs a checkpoint that was made in another way."
            )
            yield Finding("converter-lacks", "warning", "", message)
            return


def _all_reduce(build: Build) -> Iterator[Finding]:
    ranks = build.parallelism.tp_size
    if ranks <= build.parallelism.gpus_per_node and ranks not in _CUSTOM_ALL_REDUCE_RANKS:
        message = (
            f"An all-reduce spans {ranks} ranks. Over NVLink, small messages go to a kernel that takes only "
            "2, 4, 6 or 8, and the run fails."
        )
        yield Finding("all-reduce-size", "warning", "", message)


def check_stage_blocks(reviews: Sequence[Review]) -> Iterator[Finding]:
    if any(finding.code == "blocks-lost" for finding in reviews[0].findings):
        return
    parallelism, wanted = reviews[0].deployment.parallelism, reviews[0].deployment.model.blocks
    stages = {review.memory.rank // parallelism.stage_size: review.blocks for review in reviews}
    built = sum(stages.values())
    if len(stages) == parallelism.pp_size > 1 and built and wanted and built != wanted:
        counts = " + ".join(str(stages[stage]) for stage in sorted(stages))
        message = f"The pipeline stages hold {counts} = {built} blocks, but num_hidden_layers is {wanted}."
        yield Finding(
            "blocks-lost" if built < wanted else "blocks-doubled",
            "error",
            "transformer.layers",
            message,
            REBUILD_ADVICE,
        )
