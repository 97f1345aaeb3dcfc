"""A recording child that allots as many bytes as it is asked for, and then gives a stored recording."""

from recordings import recording

from trtllm_lens.errors import Unsupported
from trtllm_lens.headless.process import Answer, cap_memory, serve


def main():
    def record(size):
        print("Not for the pipe.")
        bytes(size)
        return Answer(network=recording("dense"))

    cap_memory()
    serve(record, lambda error: Unsupported(f"Explained: {error}"))
