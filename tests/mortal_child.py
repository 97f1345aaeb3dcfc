"""A child that answers with its process id. It is asked to wait, or to die once for each file in a folder."""

import os
import signal
import time
from pathlib import Path

from trtllm_lens.errors import InternalError
from trtllm_lens.headless.process import Answer, serve


def main():
    def answer(question):
        if life := next(Path(question["lives"]).iterdir(), None):
            life.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(question.get("wait", 0))
        return Answer(os.getpid())

    serve(answer, InternalError)
