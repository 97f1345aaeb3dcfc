"""What every decoder-only model has around its blocks: embedding, pipeline stages, final norm and logits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import zip_longest

from trtllm_lens.backends.tensorrt.config.fields import ConfigFields
from trtllm_lens.backends.tensorrt.config.model import asks_for_tying
from trtllm_lens.backends.tensorrt.embedded.functional.collectives import all_gather, receive, send
from trtllm_lens.backends.tensorrt.embedded.functional.shapes import expand, resized, take, take_elements
from trtllm_lens.backends.tensorrt.embedded.functional.tensor import Scaled, Value
from trtllm_lens.backends.tensorrt.embedded.layers.embedding import PromptTuningEmbedding, embedding
from trtllm_lens.backends.tensorrt.embedded.layers.linear import Linear
from trtllm_lens.backends.tensorrt.embedded.layers.norm import RmsNorm
from trtllm_lens.backends.tensorrt.embedded.layers.positions import add_rotary_tables
from trtllm_lens.backends.tensorrt.embedded.module import Context, Module, scoped
from trtllm_lens.backends.tensorrt.embedded.places import Place


class DecoderLayerList(Module):
    """The parent of a stage's blocks. Their paths count from 0 on every stage."""


class DecoderBlock(Module, ABC):
    """A decoder block. `index` counts over the whole model."""

    def __init__(self, layers: DecoderLayerList, index: int) -> None:
        super().__init__(layers, str(index - layers.config.stage_blocks.start))
        self.block = index
        self.declare()

    @abstractmethod
    def declare(self) -> None:
        """Adds the block's modules."""

    @abstractmethod
    def __call__(self, x: Value) -> Value: ...

    def fused(self, x: Value, normalized: Value | None, following: DecoderBlock | None) -> tuple[Value, Value | None]:
        """The block under --reduce_fusion or --norm_quant_fusion. Its last kernel normalizes the next block's input.

        Takes and gives the residual stream and, where such a kernel has made it, its normalized form.
        """
        raise self.failure(f"{self.kind} has no fused all-reduce.", "Use --reduce_fusion disable.", "flag-conflict")

    @property
    def feeds_next_stage(self) -> bool:
        is_last = self.block == self.config.stage_blocks[-1]
        return is_last and not self.mapping.is_last_pp_rank()


class Transformer(Module):
    """One pipeline stage. A family names its `block_class`, and overrides what else it does differently.

    TensorRT-LLM does not enter this module's scope, so the layers that it adds itself belong to the root.
    """

    block_class: Callable[[DecoderLayerList, int], DecoderBlock]
    logit_multiplier: float | None = None  # Where the config has no output_multiplier_scale.

    def __init__(self, model: Module) -> None:
        super().__init__(model, "transformer")
        self.vocab_embedding = None
        if self.mapping.is_first_pp_rank():
            rows = self.context.adapters.table_rows or self.config.get("vocab_size")
            self.vocab_embedding = embedding(self, "vocab_embedding", rows)
        layers = DecoderLayerList(self, "layers")
        indices = self.config.stage_blocks
        self.blocks = [type(self).block_class(layers, index) for index in indices]
        self.ln_f = self.final_norm() if self.mapping.is_last_pp_rank() else None

    def final_norm(self) -> Callable[[Value], Value]:
        return RmsNorm(self, "ln_f")

    def embed(self, words: Value) -> Value:
        """The first block's input, from the rows of the token table."""
        return words

    def finish_logits(self, logits: Value) -> Value:
        return logits

    def __call__(self, ids: Value | None) -> Value:
        x = self.embed(self.vocab_embedding(ids)) if self.vocab_embedding and ids else self._received()
        normalized, is_fused = None, self.plugins.reduce_fusion or self.plugins.norm_quant_fusion
        for block, following in zip_longest(self.blocks, self.blocks[1:]):
            x, normalized = block.fused(x, normalized, following) if is_fused else (block(x), None)
        if not self.ln_f:
            return send(x)
        x = self.ln_f(x)
        if isinstance(x, Scaled):
            problem = "FP8 rowwise would quantize the final norm, whose output lm_head cannot read."
            raise self.failure(problem, "Add *ln_f to quantization.exclude_modules.", "quantization")
        return x

    def _received(self) -> Value:
        x = receive(self.net.inputs["hidden_states_input"])
        if self.plugins.pp_reduce_scatter:
            return all_gather(x).reshape(-1, self.config.hidden_size)
        return x


class CausalLM(Module):
    """The root module of one rank."""

    def __init__(self, context: Context, kind: str, transformer: type[Transformer]) -> None:
        super().__init__(context, "")
        self._kind = kind
        add_rotary_tables(self)
        self.transformer = transformer(self)
        self.lm_head = self._head() if self.mapping.is_last_pp_rank() else None

    @property
    def kind(self) -> str:
        return self._kind

    def _head(self) -> Linear:
        config, ranks = self.config, self.mapping.tp_size
        own_rows = self.context.adapters.head_rows
        padded_vocabulary = -(-(own_rows or config.get("vocab_size")) // ranks) * ranks
        head = Linear(self, "lm_head", config.hidden_size, padded_vocabulary)
        table, kernel = self.transformer.vocab_embedding, head.kernel
        # For prompt tuning TensorRT-LLM copies the table after tying it, which leaves the head its own again.
        is_shared = asks_for_tying(config) and not own_rows and not isinstance(table, PromptTuningEmbedding)
        if table and is_shared and kernel.can_read(table.weight):
            kernel.weight = table.weight
        return head

    @scoped
    def __call__(self) -> None:
        net = self.net
        ids = net.inputs.get("input_ids")
        x = self._context_parallel(ids) if ids and self.mapping.cp_size > 1 else self.transformer(ids)
        if self.lm_head:
            logits = self.transformer.finish_logits(self._scaled(self.lm_head.gathered(self._last_tokens(x))))
            net.mark_output(logits.cast(self.config.logits_dtype), "logits")
        else:
            net.mark_output(x.cast(self.config.dtype), "hidden_states_output")
        for block, present in net.presents.items():
            net.mark_output(present.cast(self.config.kv_dtype), f"present_key_value_{block}")

    def _context_parallel(self, ids: Value) -> Value:
        """Each rank runs a share of every prompt's tokens, and the results are put back in order."""
        given = self.net.inputs
        fields = {"cp_size": self.mapping.cp_size, "cp_rank": Place.CP_RANK}
        inputs = [ids, given["host_request_types"], given["host_context_lengths"]]
        share, _, order = self.net.plugin("CpSplit", fields, inputs)
        return take(all_gather(self.transformer(share), Place.CP_GROUP), order)

    def _last_tokens(self, x: Value) -> Value:
        """The hidden states whose logits the runtime asks for; all of them with --gather_context_logits."""
        ids = self.net.inputs.get("last_token_ids")
        if ids is None:
            return x
        if self.plugins.remove_input_padding:
            return take(x, ids - 1)
        column = ids.reshape(0, 1, 1) if ids.rank == 1 else ids.with_trailing_axis()
        indices = expand(column, resized(column, 2, self.config.hidden_size - 1), 2)
        if ids.rank == 2:  # Draft tokens: several positions of each sequence, counted from 0.
            return take_elements(x, indices, 1)
        return take_elements(x, indices - 1, 1).reshape(0, self.config.hidden_size)

    def _scaled(self, logits: Value) -> Value:
        extras = ConfigFields(self.config.extras, self.config.origin)
        if extras.has("output_multiplier_scale"):
            logits = logits * extras.number("output_multiplier_scale")
        elif self.transformer.logit_multiplier:
            logits = logits * self.transformer.logit_multiplier
        if extras.has("mup_width_multiplier"):
            logits = logits / extras.number("mup_width_multiplier")
        return logits
