"""Draw the pictures of docs/gallery.md again, or only the named ones, by running the commands on that page."""

from __future__ import annotations

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "gallery.md"
COMMANDS = {"trtllm-build": "build", "trtllm-lens trtllm-serve": "trtllm-serve"}


def entries(command: str = "trtllm-build") -> dict[Path, list[str]]:
    """Each picture of that command, and the flags above it."""
    found = re.findall(rf"```sh\n{command} (.*?)```\s*!\[.*?\]\((.*?)\)", PAGE.read_text(), re.DOTALL)
    return {PAGE.parent / picture: shlex.split(flags.replace("\\\n", " ")) for flags, picture in found}


def main() -> None:
    runs = [(name, *entry) for command, name in COMMANDS.items() for entry in entries(command).items()]
    for name, picture, flags in runs:
        if sys.argv[1:] and picture.stem not in sys.argv[1:]:
            continue
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "trtllm_lens", name, *flags, "--output_dir", folder]
            subprocess.run([*command, "--log_level", "warning"], cwd=ROOT, check=True)
            picture.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(folder, "pair.svg" if "disaggregated" in flags else "rank0.svg"), picture)
        print(picture.relative_to(ROOT))


if __name__ == "__main__":
    main()
