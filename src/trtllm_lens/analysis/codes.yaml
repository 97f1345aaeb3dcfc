# Each finding's code, with what must hold and where TensorRT-LLM's source says so. The text is Markdown.
# Codes are stable: scripts name them in --ignore. docs/reference/codes.md is generated from this file.

Sharding:
  heads-not-divisible:
    severity: error
    rule: The attention heads, and a recurrent mixer's heads and groups, divide by `tp_size`.
    source: '`layers/attention.py`, `_torch/modules/attention.py`'
  kv-heads-not-divisible:
    severity: error
    rule: The KV heads divide by `tp_size`, or `tp_size` divides by the KV heads.
    source: '`layers/linear.py`, `models/convert_utils.py`'
  hidden-not-divisible:
    severity: error
    rule: If the embedding is split by columns, `hidden_size` divides by `tp_size`.
    source: '`layers/embedding.py`'
  intermediate-not-divisible:
    severity: error
    rule: The width of the MLP, or of each expert, divides by the number of ranks that split it.
    source: '`layers/linear.py`, `layers/moe.py`'
  experts-not-divisible:
    severity: error
    rule: The experts divide by `moe_ep_size`.
    source: '`layers/moe.py`'
  vocabulary-not-divisible:
    severity: warning
    rule: If the embedding is split by rows, `vocab_size` divides by `tp_size`, unless the converter pads it.
    source: '`layers/embedding.py`'
  vocabulary-padded:
    severity: note
    rule: The vocabulary does not divide by `tp_size`, so the logits are padded and are wider than `vocab_size`.
    source: '`_utils.py`'
  too-many-stages:
    severity: error
    rule: Every pipeline stage gets a block.
    source: '`mapping.py`'
  blocks-lost:
    severity: error
    rule: The stages hold all the blocks. Before 0.20, the blocks must divide by `pp_size` for that.
    source: '`mapping.py`'
  blocks-doubled:
    severity: error
    rule: The stages hold no more than `num_hidden_layers` blocks.
    source: '`mapping.py`'
  converter-lacks:
    severity: warning
    rule: The release's converter can write this layout. Phi-3's has no pipeline stages, and no tensor parallelism
      before 1.1. Gemma's has no pipeline stages. Neither copies KV heads where there are several, and fewer
      than `tp_size`. A checkpoint whose shards are there, or that ModelOpt writes, is not judged.
    source: '`models/{gemma,phi3}/convert.py`, and their `convert_checkpoint.py` in `examples/`'

Quantized kernels:
  quantized-shard:
    severity: error or warning
    rule: Each rank's shard of a weight-only layer is a multiple of 32 bytes, of 64 values (128 for W4A8),
      and of the group size. For the MLP of a W8A16 or W4A16 Llama or Qwen it is only a warning, because their
      converters pad it. On the PyTorch back end, a shard is a multiple of 128 in block FP8, and of the group
      in AWQ.
    source: '`kernels/cutlass_kernels/cutlass_preprocessors.cpp`, `quantization/layers.py`, `quantization/functional.py`,
      `load_weight_shard`'
  kernel-alignment:
    severity: error or warning
    rule: 'A GEMM''s widths are multiples of 128 bits. Row-wise FP8, FP8 SwiGLU, SmoothQuant, NVFP4 and experts
      need that: for NVFP4 it is 32 inputs. For plain FP8 it is only a warning, because cuBLASLt or TensorRT
      runs that GEMM. On the PyTorch back end, a shard is a multiple of 32 in NVFP4 (16 for experts), of 16
      in FP8, and of 8 for unquantized experts.'
    source: '`kernels/cutlass_kernels/{fp8_rowwise_gemm,fused_gated_gemm,int8_gemm}/`, `kernels/mixtureOfExperts/moe_kernels.cu`,
      `plugins/fp4GemmPlugin/`, `thop/fp4Gemm.cpp`'
  group-size:
    severity: error
    rule: The group size is 64 or 128 for AWQ and GPTQ, and 128 for W4A8.
    source: '`kernels/cutlass_kernels/fpA_intB_gemm/fpA_intB_gemm_template.h`'
  quantization:
    severity: error or warning
    rule: The release supports this quantization for this model, with these `exclude_modules`.
    source: '`quantization/quantize.py`, `layers/moe.py`'

Attention:
  head-size:
    severity: error
    rule: The head size is 32, 48, 64, 80, 96, 104, 112, 128, 144, 160, 192, 224 or 256. With soft-capping,
      it is 128 or 256. With no KV cache, 1.3.0rc also takes 72.
    source: '`kernels/decoderMaskedMultiheadAttention.cu`'
  head-groups:
    severity: error
    rule: A rank's query heads divide by its KV heads.
    source: '`kernels/contextFusedMultiHeadAttention/fmhaRunner.cpp`'
  rotary-size:
    severity: error
    rule: With context FMHA, the number of a head's values that RoPE rotates is a multiple of 8.
    source: '`kernels/unfusedAttentionKernels/unfusedAttentionKernels_2_template.h`'
  tokens-per-block:
    severity: error
    rule: The number of tokens in a page of the KV cache is a power of 2.
    source: '`kernels/kvCacheUtils.h`'
  paged-fmha-kv-type:
    severity: error
    rule: With paged context FMHA, the KV cache is not INT8. It may be FP8 only in a model that can have FP8
      context FMHA.
    source: '`builder.py`, `plugins/gptAttentionCommon/gptAttentionCommon.cpp`'
  paged-fmha-streaming:
    severity: warning
    rule: Paged context FMHA is not combined with StreamingLLM's sink tokens.
    source: '`plugins/gptAttentionCommon/gptAttentionCommon.cpp`'
  fp8-fmha:
    severity: error
    rule: FP8 context FMHA is used only in an FP8 model, or from 0.17.0 a W4A8_AWQ or NVFP4 one, and with context
      FMHA on. On the PyTorch back end, a prompt reads an FP8 KV cache only from SM 89, and an NVFP4 one only where
      attention writes FP8.
    source: '`layers/attention.py`, `plugins/gptAttentionCommon/gptAttentionCommon.cpp`'
  fmha-fallback:
    severity: error or warning
    rule: Context FMHA has a kernel. It has none for float32, relative positions or head sizes 112, 144 and
      224, and none on SM 120 before 0.20. On SM 100 and 103 it has none for ALiBi, padded input, or a head
      size other than 64, 80, 128 and 256. On the PyTorch back end it is an error where SM 89 or 120 has none
      from an FP8 KV cache to a 16-bit output.
    source: '`plugins/gptAttentionCommon/gptAttentionCommon.cpp`, `kernels/contextFusedMultiHeadAttention/cubin/fmha_cubin.h`,
      `kernels/fmhaDispatcher.cpp`'
  speculative-kernel:
    severity: error or warning
    rule: Speculative decoding has an XQA kernel. The precompiled ones take heads of 64 or 128, one beam and
      a `q_scaling` of 1. Those compiled at run time take multiples of 16 up to 256, 1 or 4 beams, and at most
      32 query heads for a KV head. What only one set refuses is a warning where the release has both.
    source: '`kernels/decoderMaskedMultiheadAttention/`: `decoderXQAImplPrecompiled.cpp`, `decoderXQAImplJIT/kernelUtils.cpp`'
  latent-attention:
    severity: error
    rule: Latent attention (MLA) has bfloat16, context FMHA, a paged KV cache, packed input, a `kv_lora_rank`
      of 512 and a `qk_rope_head_dim` of 64.
    source: '`plugins/gptAttentionCommon/gptAttentionCommon.cpp`, `kernels/contextFusedMultiHeadAttention/cubin/fmha_cubin.h`'

Types:
  plugin-type:
    severity: error
    rule: A plugin is set to the same type as its input. For a weight-only kernel, that type is not float32.
    source: '`plugins/gemmPlugin/gemmPlugin.cpp` and the other plugins'
  plugin-signature:
    severity: error
    rule: A plugin has all the inputs and fields that are needed to work out its outputs.
    source: '`plugins/`'
  tensorrt-rejects:
    severity: error
    rule: TensorRT accepts every layer. The message is its own.
    source: TensorRT

Limits:
  tensor-volume:
    severity: warning
    rule: No tensor reaches 2^31 elements at the largest sizes of the optimization profiles. TensorRT's real
      limit depends on the operator.
    source: '`_common.py`, [a report](https://github.com/NVIDIA/TensorRT-LLM/issues/2422)'
  kv-cache-too-large:
    severity: warning
    rule: With a continuous KV cache and a full batch, each block's cache is small enough for a 32-bit byte
      offset.
    source: '`kernels/kvCacheUtils.h`'
  sequence-too-long:
    severity: note or warning
    rule: '`max_seq_len` is at most `max_position_embeddings` times the RoPE scaling factor. Where the release
      merely lowers it, this is a note, unless a given workload is too long.'
    source: '`builder.py`, `model_engine.py`'
  prompt-limit:
    severity: note or warning
    rule: Without chunked context a whole prompt runs in one step, so `max_num_tokens` caps it. It is a warning
      only where that is below `max_input_len` or a given workload's longest prompt.
    source: '`_common.py`, [a report](https://github.com/NVIDIA/TensorRT-LLM/issues/2702), `llmapi/llm.py`'
  batch-limit:
    severity: warning
    rule: '`max_num_tokens` is enough for one token in every beam of a full batch.'
    source: '`models/generation_mixin.py`'

Flags:
  flag-conflict:
    severity: error
    rule: The flags are compatible with each other and with the model.
    source: '`commands/build.py`, `builder.py`, `models/`'
  flag-overridden:
    severity: warning
    rule: The build uses the value that was asked for.
    source: '`builder.py`, `_common.py`'
  flag-no-effect:
    severity: warning or note
    rule: Every flag that you gave has an effect on this build. It is only a note for `max_input_len`, and
      for a flag that turns off something that the build does not have.
    source: '`builder.py`, `plugin/plugin.py`'
  flag-applies-later:
    severity: note
    rule: The flag is for the engine build or the run time, so the network does not show it.
    source: '`builder.py`'
  setting-derived:
    severity: note
    rule: You left a setting open, and its value was worked out from the others.
    source: '`builder.py`'
  caution:
    severity: warning
    rule: A setting or a config field may not do what was meant.
    source: The front end

Across ranks:
  collective-mismatch:
    severity: error
    rule: All ranks of a group issue the same collectives, in the same order, with the same types and shapes.
    source: '`plugins/ncclPlugin/`'
  send-mismatch:
    severity: error
    rule: Each send meets a receive of the same type and shape.
    source: '`plugins/ncclPlugin/sendPlugin.cpp`, `recvPlugin.cpp`'
  all-reduce-size:
    severity: warning
    rule: Over NVLink, an all-reduce spans 2, 4, 6 or 8 ranks.
    source: '`kernels/customAllReduceKernels.cu`'

With --gpu:
  gpu-lacks-kernel:
    severity: error or warning
    rule: 'The release has every kernel of the deployment for this GPU: see [GPUs](gpus.md).'
    source: '`kernels/contextFusedMultiHeadAttention/fmhaRunner.cpp`, `kernels/cutlass_kernels/`, `plugins/`'
  gpu-too-new:
    severity: error or warning
    rule: The release has kernels for the GPU. It is only a warning where the release may be later than all
      that are known.
    source: '`kernels/contextFusedMultiHeadAttention/fmhaRunner.cpp`'
  does-not-fit:
    severity: error or warning
    rule: Every rank fits in the GPU's memory, before any KV cache. It is only a warning if the estimate's
      error, or weight streaming, could change the answer.
    source: '[Memory](../checks.md#what-is-counted)'
  batch-exceeds-cache:
    severity: note or warning
    rule: The KV cache holds `max_batch_size` sequences of `max_seq_len` tokens, where you set both. It is
      a warning only where the users of a given workload do not fit at once.
    source: '[Memory](../checks.md#whether-it-fits)'
  kv-cache-short:
    severity: note or warning
    rule: The memory that is left holds the KV cache of one sequence of `max_seq_len` tokens, in all its beams. Where
      `trtllm-serve` would lower that limit, it is a warning only if a given workload's request is longer.
    source: '[Memory](../checks.md#whether-it-fits), [a report](https://github.com/NVIDIA/TensorRT-LLM/issues/542)'

The PyTorch back end:
  expert-layout:
    severity: error
    rule: The expert parallelism divides `tp_size`.
    source: '`mapping.py`'
  stage-layout:
    severity: error
    rule: '`pp_partition` matches the stages and the blocks.'
    source: '`mapping.py`'
  expert-backend:
    severity: error
    rule: '`moe_config.backend` has a kernel for these experts on this GPU, and takes the model, the layout and the
      load balancer.'
    source: Each back end's `can_implement` and constructor, `create_moe.py`
  kv-cache-type:
    severity: error
    rule: The KV cache's type agrees with the checkpoint's, and the model's attention has it.
    source: '`model_loader.py`, `attentionOp.cpp`'
  block-reuse:
    severity: error or warning
    rule: A model with a recurrent state has KV block reuse off, unless the release turns it off.
    source: '`mamba_cache_manager.py`'
  window-unused:
    severity: note
    rule: The model has a sliding window, and its cache keeps every token.
    source: '`resource_manager.py`'
  draft-model:
    severity: error
    rule: A draft model's vocabulary and width match the model's.
    source: '`_torch/models/modeling_speculative.py`'
  mtp-missing:
    severity: error
    rule: A model that is to run MTP has that block, and the release has MTP for it.
    source: '`_torch/models/modeling_speculative.py`'
  expert-slots:
    severity: error
    rule: The load balancer's slots hold all the experts, and divide among the ranks.
    source: '`_torch/modules/fused_moe/`'
  attention-backend:
    severity: error
    rule: '`attn_backend` takes the model''s form of attention.'
    source: '`_torch/modules/attention.py`'
  cache-transfer:
    severity: error or warning
    rule: A pair's workers have the same model, transceiver and type of KV cache. The C++ transceiver also needs the
      same page size and number of cached blocks, and a cache that is split over a power of 2. A recurrent state needs a
      release that moves it.
    source: '`batch_manager/cacheFormatter.cpp`, `cacheSplitConcat.cu`, `executor/base_worker.py`, `_torch/disaggregation/`'
  start-up-check:
    severity: error or warning
    rule: The run time takes the options as it starts.
    source: '`cacheTransBuffer.cpp`, `kvCacheManager.cpp`, `tllmRuntime.cpp`'

The checkpoint:
  checkpoint-missing-shard:
    severity: error
    rule: Every rank has its `rank{N}.safetensors`, and a Hugging Face model every shard that its index lists,
      with no broken link.
    source: '`models/modeling_utils.py`'
  checkpoint-truncated-shard:
    severity: error
    rule: A shard is as long as its header says.
    source: '`models/modeling_utils.py`'
  checkpoint-extra-shard:
    severity: warning
    rule: Every shard in the folder is read by some rank.
    source: '`models/modeling_utils.py`'
  checkpoint-missing-tensor:
    severity: error
    rule: Every parameter of the model has a tensor in the shard.
    source: '`models/modeling_utils.py`'
  checkpoint-unexpected-tensor:
    severity: warning
    rule: Every tensor in the shard belongs to a parameter of the model.
    source: '`models/modeling_utils.py`'
  checkpoint-shape:
    severity: error
    rule: A tensor has its parameter's shape.
    source: '`parameter.py`'
  checkpoint-dtype:
    severity: error or warning
    rule: A tensor has its parameter's type, and is quantized where the config says so. For a scale, or for
      only some modules, it is a warning.
    source: '`parameter.py`'
  architecture:
    severity: error
    rule: The release serves the architecture. One that transformers defines is still drawn, with a `caution`.
    source: '`_torch/models/modeling_auto.py`'
  checkpoint-format:
    severity: error or warning
    rule: The release loads this format of checkpoint, and its algorithm for each kind of module. A draft model's
      is judged too.
    source: '`llmapi/llm_utils.py`, `linear.py`'

The run itself:
  model-config:
    severity: error
    rule: The config has the fields that its family needs.
    source: '`models/`'
  upstream-refuses:
    severity: error
    rule: Your TensorRT-LLM builds the network. The message is its own.
    source: The file and line in the message
  model-class-failed:
    severity: error
    rule: The class in `--model_cls_file` runs.
    source: Your file
  build-failed:
    severity: error
    rule: Nothing else stops a rank, such as a worker that is killed.
    source: The front end
  output:
    severity: note
    rule: A remark on the files that a dry run wrote or kept.
    source: The dry run
