"""Installs perfcast outside the checkout, with no extras, and runs each part's first command.

One environment gets a wheel of the working tree; another, the last commit from a git URL.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MOST_BYTES = 600_000_000
PARTS = ("split", "fusion", "dvfs", "jobs")


def first_commands() -> list[str]:
    """Return the first command of each part's page, after those that need no page."""
    pages = [(ROOT / "docs" / f"{part}.md").read_text() for part in PARTS]
    firsts = [re.findall(r"^\$ (perfcast .*)", page, re.MULTILINE)[0] for page in pages]
    return ["perfcast --version", "perfcast predict example:cnn --device t4 --html report.html", *firsts]


def check(way: str) -> str:
    """Return a line about one way to install, or exit with what failed."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        settings = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        settings |= {"PERFCAST_HOME": str(folder / "home")}

        def call(program: str, *words: str, expected: int = 0) -> str:
            command = [str(folder / "env" / "bin" / program), *words]
            done = subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True)
            if done.returncode != expected:
                sys.exit(f"From {way}, {shlex.join([program, *words])} failed:\n{done.stdout}{done.stderr}")
            return done.stderr

        venv.create(folder / "env", with_pip=True)
        if way == "a wheel":
            call("pip", "wheel", "--no-deps", str(ROOT))
            call("pip", "install", str(next(folder.glob("perfcast-*.whl"))))
            call("perfcast", "predict", "example:cnn")  # calibrates first
        else:
            call("pip", "install", "--no-compile", f"git+{ROOT.as_uri()}")
        size_bytes = sum(path.lstat().st_size for path in (folder / "env").rglob("*"))
        for command in first_commands():
            call(*shlex.split(command))
        if "extra 'serve'" not in call("perfcast", "split", "run", "plan.json", expected=2):
            sys.exit(f"From {way}, a missing extra is not named.")
        if size_bytes > MOST_BYTES:
            sys.exit(f"From {way}, the install takes {size_bytes / 1e6:.0f} MB, over {MOST_BYTES / 1e6:.0f}.")
        return f"From {way}: every first command runs, in {size_bytes / 1e6:.0f} MB."


if __name__ == "__main__":
    with ThreadPoolExecutor() as threads:
        print(*threads.map(check, ["a wheel", "a git URL"]), sep="\n")
