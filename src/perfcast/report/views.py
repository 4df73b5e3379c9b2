"""One result, three views: text, JSON and HTML."""

import importlib
import sys

import msgspec

from perfcast.core.errors import InputError
from perfcast.report.page import Page
from perfcast.report.terminal import printable, render_text

_PARTS = ("network", "latency", "split", "fusion", "dvfs", "jobs")


def _reportable(result: object) -> tuple[object, str]:
    """Return what stands for `result`, and its page's function. Only its own part's pages are imported."""
    package, _, part = ".".join(type(result).__module__.split(".")[:2]).partition(".")
    if package == "perfcast" and part in _PARTS:
        if part == "latency" and type(result).__name__ in ("Device", "TableDevice"):
            result = importlib.import_module("perfcast.latency.overview").overview(result)
        result = getattr(result, "manifest", result)  # a trained model is shown by its manifest
        if page := importlib.import_module(f"perfcast.report.{part}").PAGES.get(type(result).__name__):
            return result, f"perfcast.report.{part}.{page}"
    raise InputError(f"A {type(result).__name__} cannot be shown. Give a result: what a command would print.")


def page_of(result: object) -> Page:
    """Return the page that reports `result`."""
    result, function = _reportable(result)
    module, _, name = function.rpartition(".")
    page: Page = getattr(importlib.import_module(module), name)(result)
    return page


def to_json(result: object) -> str:
    """Return `result` as the one JSON object that `--json` prints."""
    return msgspec.json.format(msgspec.json.encode(_reportable(result)[0])).decode()


def to_html(result: object) -> str:
    """Return `result` as the self-contained page that `--html` writes."""
    from perfcast.report.html import render_html

    return render_html(page_of(result))


def show(result: object) -> None:
    """Show `result`: with its charts in a notebook, and as text anywhere else."""
    from perfcast.report import notebook

    page = page_of(result)
    if notebook.kernel_shell():
        notebook.display(result)
        return
    for notice in page.notices:
        print(f"Note: {printable(notice)}", file=sys.stderr)
    print(render_text(page, everything=False))
