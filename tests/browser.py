"""Opens a report in Chromium, offline."""

import os
import re
import shutil
import subprocess

import pytest

HOSTILE = '</script><img src=x onerror="alert(1)">\x1b[2J'
_BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --enable-logging=stderr --virtual-time-budget=5000 --dump-dom"
)
_MARK = re.compile(r'aria-roledescription="(bar|circle|point|rect mark|line mark|area mark)"')


def drawn_charts(html, folder):
    """Return how many charts the page has. Fails on a script error or a chart without a mark."""
    if _BROWSER is None:
        pytest.skip("no Chromium on the path")
    (folder / "page.html").write_text(html, "utf-8")
    command = [_BROWSER, *_FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND"]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command += [f"--user-data-dir={folder / 'profile'}", (folder / "page.html").as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert "CONSOLE" not in done.stderr, done.stderr
    charts = re.findall(r'<div class="chart[^>]*>(.*?)</section>', done.stdout, re.DOTALL)
    assert [at for at, chart in enumerate(charts) if not _MARK.search(chart)] == []
    return len(charts)
