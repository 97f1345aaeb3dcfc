import contextlib
from types import SimpleNamespace

import torch
import transformers

from .bindings.internal.batch_manager import KVCacheManager
from .gpu import CUDAGraphRunner, MetaInitMode, create_input_processor, initialize_dummy_weights, instantiate_sampler
from .zoo.modeling_llama import MODELS


class KVCacheParams(SimpleNamespace):
    pass


class Metadata:
    def __init__(self, kv_cache_manager):
        self.kv_cache_manager = kv_cache_manager

    def prepare(self):
        self.lengths = self.seq_lens.to("cuda")


class Loader:
    def load(self, folder, args):
        config = load_pretrained_config(folder)
        mode = SimpleNamespace(has_fp8_kv_cache=bool, has_fp4_kv_cache=bool)
        unquantized = dict.fromkeys(("quant_algo", "kv_cache_quant_algo", "group_size", "exclude_modules"))
        quantization = SimpleNamespace(quant_mode=mode, **unquantized)
        model_config = SimpleNamespace(pretrained_config=config, quant_config=quantization, extra_attrs={})
        with MetaInitMode():
            model = MODELS[config.architectures[0]](model_config, args).to("cuda")
        initialize_dummy_weights(model)
        return model


class Runner:
    def __init__(self):
        self.graphs, self.attn_metadata = CUDAGraphRunner(), None

    def _set_up_attn_metadata(self, kv_cache_manager):
        self.attn_metadata = self.attn_metadata or Metadata(kv_cache_manager)
        assert self.attn_metadata.kv_cache_manager is kv_cache_manager
        return self.attn_metadata


class Engine:
    dtype, kv_cache_manager_key = torch.float16, "main"
    spec_config, is_spec_decode, max_total_draft_tokens, use_mrope = None, False, 0, False

    def __init__(self, folder, args):
        self.batch_size, self.max_num_tokens = args.max_batch_size, args.max_num_tokens
        self.mapping, self.max_seq_len = args.parallel_config, args.max_seq_len
        self.processor, self.model, self.runner = create_input_processor(folder), Loader().load(folder, args), Runner()


class KvCacheCreator:
    def __init__(self, model_engine, max_seq_len, tokens_per_block, **others):
        self.blocks = model_engine.model.layers
        self.sizes = {"max_sequence_length": max_seq_len, "tokens_per_block": tokens_per_block}

    def build_managers(self, resources, estimating):
        resources["main"] = SimpleNamespace(
            impl=KVCacheManager(blocks_per_window={0: (8, 0)}, **self.sizes),
            pp_layers=[block.index for block in self.blocks],
            num_kv_heads_per_layer=[block.kv_heads for block in self.blocks],
            head_dim=self.blocks[0].size,
            kv_factor=2,
            num_extra_kv_tokens=0,
        )


def load_pretrained_config(folder, trust_remote_code=True):
    return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)


def model_extra_attrs(attrs):
    return contextlib.nullcontext()


def get_spec_resource_manager(engine):
    return None


def create_py_executor(args, folder):
    engine = Engine(folder, args)
    instantiate_sampler(engine)
    sizes = {"max_seq_len": args.max_seq_len, "max_beam_width": 1, "tokens_per_block": 32}
    KvCacheCreator(model_engine=engine, kv_cache_config=args.kv_cache_config, **sizes).build_managers({}, True)
