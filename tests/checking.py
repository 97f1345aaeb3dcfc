"""Published models at their real widths, and `trtllm-lens check` run on them."""

import contextlib
import io
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from small_models import as_first_release, small_llama

from trtllm_lens.cli.main import trtllm_lens


def published(hidden, heads, kv_heads, intermediate, vocab=32000, **changes):
    sizes = {"hidden_size": hidden, "num_attention_heads": heads, "num_key_value_heads": kv_heads}
    sizes |= {"intermediate_size": intermediate, "vocab_size": vocab, "max_position_embeddings": 4096}
    return small_llama(**sizes | changes)


LLAMA_7B = published(4096, 32, 32, 11008)
LLAMA_13B = published(5120, 40, 40, 13824)
LLAMA_70B = published(8192, 64, 8, 28672, num_hidden_layers=80)
OPEN_LLAMA_3B = published(3200, 32, 32, 8640)
QWEN2_1B5 = published(1536, 12, 2, 8960, 151936, architecture="Qwen2ForCausalLM", qwen_type="qwen2")
QWEN2_7B = published(3584, 28, 4, 18944, 152064, architecture="Qwen2ForCausalLM", qwen_type="qwen2")
MIXTRAL = published(
    4096, 32, 8, 14336, architecture="MixtralForCausalLM", hidden_act="swiglu", moe={"num_experts": 8, "top_k": 2}
)


@dataclass
class Answer:
    status: int
    data: dict

    def codes(self, *severities):
        wanted = severities or ("error", "warning")
        return [finding["code"] for finding in self.data["findings"] if finding["severity"] in wanted]

    def only(self, code):
        (finding,) = [finding for finding in self.data["findings"] if finding["code"] == code]
        return finding

    @property
    def memory(self):
        return self.data["memory"][0]


def check_words(*words):
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed):
        status = trtllm_lens(["check", *map(str, words), "--json"])
    return Answer(status, json.loads(printed.getvalue() or "{}"))


def check(model, flags=""):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "config.json")
        path.write_text(json.dumps(model))
        return check_words(
            "--model_config", path, "--workers", 1, "--backend", "tensorrt", *as_first_release(flags.split())
        )
