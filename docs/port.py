"""A Llama written TensorRT-LLM's way: its names, fused projections, packed tokens. One line is wrong.

python docs/port.py MODEL PROMPT
"""

import sys

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention, silu
from transformers import AutoModelForCausalLM, AutoTokenizer

from trtllm_lens.debug import debug_mode


def fused(*linears):
    weight = torch.cat([linear.weight for linear in linears])
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight)
    return linear


def rotated(x, angles):
    first, second = x.float().chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


class Attention(nn.Module):
    def __init__(self, source, config):
        super().__init__()
        self.heads, self.kv_heads = config.num_attention_heads, config.num_key_value_heads
        self.qkv = fused(source.q_proj, source.k_proj, source.v_proj)
        self.dense = source.o_proj

    def forward(self, hidden_states, angles):
        heads = self.qkv(hidden_states).unflatten(1, (self.heads + 2 * self.kv_heads, -1)).transpose(0, 1)
        q, k, v = heads.split([self.heads, self.kv_heads, self.kv_heads])
        q, k = rotated(q, angles), rotated(k, angles)
        k, v = (x.repeat(self.heads // self.kv_heads, 1, 1) for x in (k, v))
        context = scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.dense(context.transpose(0, 1).flatten(1))


class GatedMLP(nn.Module):
    def __init__(self, source):
        super().__init__()
        self.fused_fc = fused(source.up_proj, source.gate_proj)
        self.proj = source.down_proj

    def forward(self, x):
        up, gate = self.fused_fc(x).chunk(2, -1)
        return self.proj(silu(gate) * up)


class DecoderLayer(nn.Module):
    def __init__(self, source, config):
        super().__init__()
        self.input_layernorm, self.post_layernorm = source.input_layernorm, source.post_attention_layernorm
        self.attention, self.mlp = Attention(source.self_attn, config), GatedMLP(source.mlp)

    def forward(self, x, angles):
        x = x + self.attention(self.input_layernorm(x), angles)
        return x + self.mlp(self.post_layernorm(x))


class Llama(nn.Module):
    def __init__(self, source):
        super().__init__()
        self.frequencies = source.model.rotary_emb.inv_freq
        self.transformer = nn.Module()
        self.transformer.vocab_embedding, self.transformer.ln_f = source.model.embed_tokens, source.model.norm
        self.transformer.layers = nn.ModuleList(DecoderLayer(layer, source.config) for layer in source.model.layers)
        self.lm_head = source.lm_head

    def forward(self, input_ids):
        x = self.transformer.vocab_embedding(input_ids)
        angles = torch.arange(len(input_ids))[:, None] * self.frequencies
        for layer in self.transformer.layers:
            x = layer(x, angles)
        return self.lm_head(self.transformer.ln_f(x)[-1:])


if __name__ == "__main__":
    name, prompt = sys.argv[1:]
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = Llama(AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16))
    tokens = torch.tensor(tokenizer(prompt).input_ids)
    with torch.no_grad():
        with debug_mode(model, "port"):
            model(tokens)
        for _ in range(8):
            tokens = torch.cat([tokens, model(tokens).argmax(-1)])
    print(repr(tokenizer.decode(tokens)))
