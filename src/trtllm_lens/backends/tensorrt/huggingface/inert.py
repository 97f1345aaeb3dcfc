"""The fields of Hugging Face configs that are known to have no bearing on the network."""

from __future__ import annotations

import re

_INERT = re.compile(
    "|".join(
        (
            # Bookkeeping and tokenizers.
            r"_.*|.*_version|auto_map|custom_pipelines|transformers\.js_config|name_or_path|unsloth.*",
            r"(.*_)?token_(ids?|index)|tokenizer_.*|prefix|task_specific_params|id2label|label2id|num_labels",
            r"is_llama_config|is_decoder|architectures|model_type|torch_dtype|dtype|fp16|bf16|fp32",
            # Training, and heads that a causal model lacks.
            r".*dropout.*|.*_pdrop|initializer_.*|gradient_checkpointing|pretraining_tp|router_(aux|jitter)_.*",
            r"summary_.*|problem_type|finetuning_task|tie_encoder_decoder",
            # How transformers runs the model.
            r"use_cache|cache_implementation|output_.*|return_dict.*|attn_implementation|use_flash_att.*",
            r"(scale_)?attention_softmax_in_fp32|reorder_and_upcast_attn|chunk_size_feed_forward|n_ctx",
            r"inference_runner|max_batch_size|max_sequence_length|pad_key_length|validate_runner_input",
            r"use_dynamic_ntk|full_attn_mod|interpolate_factor|no_bias|mlp_type|norm_type",
            # Generation.
            r"do_sample|temperature|top_[kp]|typical_p|m(ax|in)_(length|new_tokens)|num_(beams|beam_groups|return_.*)",
            r".*_penalty|early_stopping|.*no_repeat_ngram_size|.*suppress_tokens|bad_words_ids",
            # TensorRT-LLM takes the window when it runs an engine, not when it builds one.
            r"(use_)?sliding_window(_size|_pattern)?|max_window_layers|layer_types",
        )
    )
)


def is_inert(name: str) -> bool:
    return _INERT.fullmatch(name) is not None
