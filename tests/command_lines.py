"""A command line's way to a front end, for tests that look at what lies between."""

from small_models import as_first_release

from trtllm_lens.backends.tensorrt.flags import add_model_flags, model_flags
from trtllm_lens.backends.tensorrt.frontends import build_request
from trtllm_lens.cli.parser import Parser


def request_of(words):
    parser = Parser("trtllm-build")
    add_model_flags(parser)
    return build_request(None, model_flags(parser.parse_args(as_first_release(words))))


def prepared(words):
    return request_of(words).prepare()
