"""A child that answers with the question."""

from trtllm_lens.errors import InternalError
from trtllm_lens.headless.process import Answer, serve


def main():
    serve(Answer, InternalError)
