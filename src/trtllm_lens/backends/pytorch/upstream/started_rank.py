"""One rank of a deployment, made by TensorRT-LLM's own start-up code up to the point where it would fill memory."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any

import torch
from msgspec.structs import replace

from trtllm_lens.backends.pytorch.upstream.headless import Headless
from trtllm_lens.errors import Unsupported
from trtllm_lens.graph.network import Cache, Layer, Network, RecordedStep
from trtllm_lens.headless.imports import PACKAGE
from trtllm_lens.headless.patches import Patches
from trtllm_lens.headless.recording.meta_device import RecordedModel
from trtllm_lens.headless.recording.tape import dtype_name

# The tokens that a request in the generation step has behind it, if the limits allow.
_PAST_TOKENS = 1000
_NVFP4_GROUP = 16


class _ModelIsLoaded(BaseException):
    """Ends the start-up, with the settings from which the KV cache would be made."""


class StartedRank:
    """Make it and use it inside the headless device's modes."""

    def __init__(self, headless: Headless, args: Any, folder: str, rank: int) -> None:
        self._seams = seams = headless.seams
        self.args = args
        headless.world.rank, headless.world.size = rank, args.parallel_config.world_size
        headless.device.stack = None
        settings = self._start(folder)
        self.engine = settings["model_engine"]
        type(self.engine).__del__ = lambda engine: None  # It would collect all garbage, to free the GPU's memory.
        self.mapping = self.engine.mapping
        self.model = RecordedModel(headless.device, self.engine.model)
        self._cache = self._make_cache(settings)
        # The engine runs the decoder itself, or in later releases holds a runner for that.
        kind, self._metadata_method = seams.place("._set_up_attn_metadata")
        self._runner = next(x for x in (self.engine, *vars(self.engine).values()) if isinstance(x, kind))
        self._speculation = seams["get_spec_resource_manager"](self.engine)
        self._slots = 0

    def _start(self, folder: str) -> dict[str, Any]:
        def stop(creator: Any, **settings: Any) -> None:
            raise _ModelIsLoaded(settings)

        with Patches() as patches:
            patches.replace(self._seams.place(".build_managers")[0], "__init__", stop)
            try:
                self._seams["create_py_executor"](self.args, folder)
            except _ModelIsLoaded as loaded:
                return dict(loaded.args[0])
        raise Unsupported("Its start-up ends without making a KV cache.")

    def _make_cache(self, settings: dict[str, Any]) -> Any:
        """With room for the longest sequence. Every window gets one pool: a step's calls are the same.

        Beside a recurrent state, blocks cannot be reused. The checks say so, and the model is drawn all the same.
        """
        room = 2 * settings["max_seq_len"] * settings["max_beam_width"] + 8 * settings["tokens_per_block"]
        changes = {"max_tokens": room, "max_attention_window": None, "host_cache_size": None}
        config = settings["kv_cache_config"].model_copy(update=changes | {"use_kv_cache_manager_v2": False})
        kind, build_managers = self._seams.place(".build_managers")
        creator = kind(**settings | {"kv_cache_config": config})
        if any(hasattr(held, "get_ssm_states") for held in vars(creator).values()):
            config.enable_block_reuse = False
        managers: dict[Any, Any] = {}
        getattr(creator, build_managers)(managers, True)
        return managers[self.engine.kv_cache_manager_key]

    @property
    def has_experts(self) -> bool:
        return any(hasattr(module, "routing_method") for module in self.model.modules.values())

    @property
    def draft_tokens(self) -> int:
        return int(self.engine.max_total_draft_tokens)

    @property
    def longest_prompt(self) -> int:
        return int(max(1, self.engine.max_seq_len - 1 - self.draft_tokens))

    def record(self, step: RecordedStep) -> Network:
        engine, tokens, requests = self.engine, step.sizes["num_tokens"], step.sizes["batch_size"]
        lengths = [(tokens + index) // requests for index in range(requests)]
        is_context = step.name == "context"
        past = 0 if is_context else max(1, min(_PAST_TOKENS, self.longest_prompt - 1))
        positions = (3, 1, tokens) if engine.use_mrope else (1, tokens)
        self._cache.impl.tokens_of_a_request = past + lengths[-1]
        with self._seams["model_extra_attrs"](engine.model.extra_attrs):
            inputs = {
                "input_ids": torch.empty(tokens, dtype=torch.int32, device="meta"),
                "position_ids": torch.empty(positions, dtype=torch.int32, device="meta"),
                "inputs_embeds": None,
                "multimodal_params": [],
                "attn_metadata": getattr(self._runner, self._metadata_method)(self._cache),
            }
            if engine.is_spec_decode:
                inputs["spec_metadata"] = self._spec_metadata(inputs["attn_metadata"], lengths, is_context)
            self._prepare_attention(inputs["attn_metadata"], lengths, past)
            named = dict(_named_tensors({**inputs, "kv_cache": self._cache}))
            network = self.model.record(step, lambda: self._forward(inputs), named)
        return (
            network
            if self.mapping.pp_size == 1
            else replace(network, layers=tuple(map(self._with_peer, network.layers)))
        )

    def _forward(self, inputs: dict[str, Any]) -> Any:
        """Operators take no objects, so the modules find the metadata, and each other, in `extra_attrs`."""
        model = self.engine.model
        model.extra_attrs.update(
            model.model_config.extra_attrs, attention_metadata=weakref.ref(inputs["attn_metadata"])
        )
        return model.forward(**inputs, return_context_logits=self.engine.is_spec_decode)

    def _with_peer(self, layer: Layer) -> Layer:
        """A transfer between stages takes no rank as an argument: its communicator asks the mapping."""
        peers = {
            "trtllm.pp_send_tensors": self.mapping.next_pp_rank,
            "trtllm.pp_recv_tensors": self.mapping.prev_pp_rank,
        }
        return replace(layer, attrs=layer.attrs | {"peer": peers[layer.type]()}) if layer.type in peers else layer

    def _prepare_attention(self, metadata: Any, lengths: list[int], past: int) -> None:
        metadata.seq_lens = torch.tensor(lengths, dtype=torch.int32)
        metadata.request_ids = list(range(len(lengths)))
        metadata.prompt_lens = [past] * len(lengths) if past else lengths
        metadata.num_contexts = 0 if past else len(lengths)
        metadata.num_chunked_ctx_requests = 0
        spec = self.engine.spec_config
        if past and spec and spec.spec_dec_mode.extend_ctx(self.engine.attn_backend):
            metadata.num_contexts = metadata.num_chunked_ctx_requests = len(lengths)
        metadata.kv_cache_params = self._seams["KVCacheParams"](
            use_cache=True,
            num_cached_tokens_per_seq=[past] * len(lengths),
            num_extra_kv_tokens=self._cache.num_extra_kv_tokens,
        )
        metadata.prepare()
        if self.mapping.enable_attention_dp:
            metadata.all_rank_num_tokens = [sum(lengths)] * self.mapping.tp_size

    def _spec_metadata(self, attention: Any, lengths: list[int], is_context: bool) -> Any:
        engine, runner, requests = self.engine, self._runner, len(lengths)
        metadata = runner._set_up_spec_metadata(self._speculation)
        if self._speculation and requests > self._slots:
            self._speculation.add_dummy_requests(list(range(self._slots, requests)))
            self._slots = requests
        is_mla = self._seams["is_mla"](engine.model.config)
        attention.update_spec_dec_param(
            batch_size=requests,
            is_spec_decoding_enabled=metadata.spec_dec_mode.attention_need_spec_dec_mode(
                self._speculation, False, engine.attn_backend, False, is_mla=is_mla
            ),
            is_spec_dec_tree=metadata.is_spec_dec_tree,
            is_spec_dec_dynamic_tree=metadata.is_spec_dec_dynamic_tree,
            max_draft_len=engine.original_max_draft_len,
            max_total_draft_tokens=engine.original_max_total_draft_tokens,
            spec_metadata=metadata,
        )
        metadata.draft_tokens = runner.draft_tokens_cuda[: 0 if is_context else requests * self.draft_tokens]
        metadata.request_ids = list(range(requests))
        metadata.gather_ids = runner.gather_ids_cuda[: requests if is_context else sum(lengths)]
        metadata.num_generations = 0 if is_context else requests
        metadata.num_tokens, metadata.seq_lens = sum(lengths), lengths
        metadata.num_accepted_draft_tokens = runner.num_accepted_draft_tokens_cuda[:requests]
        metadata.prepare()
        if self.mapping.enable_attention_dp:
            metadata.all_rank_num_tokens = [metadata.num_tokens] * self.mapping.tp_size
            metadata.all_rank_num_seqs = [requests] * self.mapping.tp_size
        return metadata

    def caches(self, windows: dict[int, int]) -> Iterator[Cache]:
        """`windows` has the sliding window of each block that has one."""
        cache, quantization = self._cache, self.engine.model.model_config.quant_config.quant_mode
        dtype = dtype_name(self.engine.dtype)
        dtype = "fp8" if quantization.has_fp8_kv_cache() else "fp4" if quantization.has_fp4_kv_cache() else dtype
        for block, heads in zip(cache.pp_layers, cache.num_kv_heads_per_layer, strict=True):
            if not heads:
                continue
            shape, window = (cache.kv_factor, heads, cache.head_dim), windows.get(block)
            yield Cache(block, "kv" if cache.kv_factor == 2 else "latent", dtype, shape, "token", window)
            if dtype == "fp4":
                yield Cache(block, "scale", "fp8", (*shape[:2], shape[2] // _NVFP4_GROUP), "token", window)
            if cache.impl.index_bytes:
                yield Cache(block, "index", "uint8", (cache.impl.index_bytes,), "token")
        for block in getattr(cache, "mamba_layer_offsets", ()):
            for kind, state in (("conv", cache.get_conv_states(block)), ("ssm", cache.get_ssm_states(block))):
                yield Cache(block, kind, dtype_name(state.dtype), tuple(state.shape[1:]), "request")


def _named_tensors(holders: dict[str, Any], depth: int = 3) -> Iterator[tuple[str, torch.Tensor]]:
    for name, value in holders.items():
        if isinstance(value, torch.Tensor):
            yield name, value
        elif depth and name != "kv_cache_manager":
            if isinstance(value, list) and value and not isinstance(value[0], int):
                fields = dict(enumerate(value))
            elif type(value).__module__.startswith(PACKAGE):
                fields = getattr(value, "__dict__", {})
            else:
                continue
            inner = {str(field).lstrip("_"): item for field, item in fields.items()}
            yield from ((f"{name}.{path}", tensor) for path, tensor in _named_tensors(inner, depth - 1))
