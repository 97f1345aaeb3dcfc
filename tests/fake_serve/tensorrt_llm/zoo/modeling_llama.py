import torch
from torch import nn

from ..bindings.internal import thop
from ..gpu import MnnvlMemory, get_allreduce_workspace

MODELS = {}


def register_auto_model(name):
    return lambda model: MODELS.setdefault(name, model)


def linear(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False, dtype=torch.float16)


class Block(nn.Module):
    def __init__(self, config, mapping, index):
        super().__init__()
        heads, tp_size = config.num_attention_heads, mapping.tp_size
        assert heads % tp_size == 0 and not MnnvlMemory.supports_mnnvl()
        self.index, self.group, self.workspace = index, list(range(tp_size)), get_allreduce_workspace(mapping)
        self.heads, self.kv_heads = heads // tp_size, config.num_key_value_heads // tp_size
        self.size = config.hidden_size // heads
        self.qkv_proj = linear(config.hidden_size, (self.heads + 2 * self.kv_heads) * self.size)
        self.o_proj = linear(self.heads * self.size, config.hidden_size)

    def forward(self, x, metadata):
        q, output = self.qkv_proj(x), x.new_empty(len(x), self.heads * self.size)
        facts = {"num_heads": self.heads, "num_kv_heads": self.kv_heads, "head_size": self.size}
        facts["attention_window_size"] = 128
        thop.attention(q=q, output=output, sequence_length=metadata.lengths, layer_idx=self.index, **facts)
        return x + torch.ops.trtllm.allreduce(self.o_proj(output), self.workspace, self.group)


@register_auto_model("LlamaForCausalLM")
class Llama(nn.Module):
    def __init__(self, model_config, args):
        super().__init__()
        self.model_config, self.extra_attrs, self.args = model_config, {}, args
        config, mapping = model_config.pretrained_config, args.parallel_config
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size, dtype=torch.float16)
        self.layers = nn.ModuleList(Block(config, mapping, index) for index in range(config.num_hidden_layers))

    def forward(self, input_ids, **others):
        x = self.embed_tokens(input_ids)
        for block in self.layers:
            x = block(x, self.extra_attrs["attention_metadata"]())
        return torch.ops.trtllm.shapeless_norm(x) if self.args.use_shapeless_norm else x
