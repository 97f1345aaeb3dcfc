"""What needs a GPU, a tokenizer or other ranks. A recording must replace each of them."""

import torch

from .bindings import Driver


class MetaInitMode:
    def __init__(self):
        Driver()


class CUDAGraphRunner:
    def __init__(self):
        Driver()


class MnnvlMemory:
    @staticmethod
    def initialize():
        Driver()

    @staticmethod
    def supports_mnnvl():
        return Driver()


def initialize_dummy_weights(model):
    Driver()


def get_allreduce_workspace(mapping):
    return Driver()


def allocate_low_presicion_allreduce_workspace(mapping):
    Driver()


def init_pp_comm(mapping):
    Driver()


def create_input_processor(folder):
    Driver()


def instantiate_sampler(engine):
    Driver()


def get_guided_decoding_config(backend):
    Driver()


def create_py_executor_instance(**resources):
    Driver()


def _register_fake():
    torch.library.register_fake("trtllm::allreduce", lambda input, workspace, group: torch.empty_like(input))
