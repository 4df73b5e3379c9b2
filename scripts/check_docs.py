"""Runs the manual's walk-throughs: each `$ ` line of a page's `console` blocks, in an empty folder.

    python scripts/check_docs.py [PAGE...]

Where the tutorial's model cannot be downloaded, the built-in example takes its place, as the tutorial says.
"""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OFFLINE = ("minilm.onnx --dim seq=128", "example:transformer")


def commands_of(page: Path) -> list[str]:
    """Return the page's commands, with lines that end in a backslash joined."""
    blocks = re.findall(r"^```console\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return re.findall(r"^\$ (.*)", "".join(blocks).replace("\\\n", ""), re.MULTILINE)


def check(page: Path) -> str:
    """Return a line about one page, or exit with what failed."""
    commands, offline = commands_of(page), False
    with tempfile.TemporaryDirectory() as folder:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        settings = os.environ | {"PATH": path, "PERFCAST_HOME": str(Path(folder, ".home"))}
        for command in commands:
            line = command.replace(*OFFLINE) if offline else command
            done = subprocess.run(line, shell=True, cwd=folder, env=settings, capture_output=True, text=True)
            if done.returncode and line.startswith("curl "):
                offline = True
            elif done.returncode:
                sys.exit(f"{page.name}: `{line}` failed:\n{done.stdout}{done.stderr}")
    return f"{page.name}: {len(commands)} commands ran{', offline' * offline}."


if __name__ == "__main__":
    pages = [*map(Path, sys.argv[1:])] or sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")], reverse=True)
    with ThreadPoolExecutor(2) as threads:
        print(*threads.map(check, [page for page in pages if commands_of(page)]), sep="\n")
