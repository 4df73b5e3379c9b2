"""Results in a Jupyter notebook."""

import importlib
import sys
from html import escape
from typing import Any

from msgspec import Struct

from perfcast.core.errors import InputError


def kernel_shell() -> Any:
    """Return IPython's shell if it serves a notebook, and otherwise None."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if getattr(shell, "kernel", None) is not None else None


def bundle(result: object) -> dict[str, str] | None:
    """Return a result as a page in a frame of its own, and as text; None for any other value."""
    from perfcast.report.terminal import render_text
    from perfcast.report.views import page_of, to_html

    try:
        page = page_of(result)
    except InputError:
        return None
    fit = "new ResizeObserver(() => this.style.height = this.contentDocument.body.offsetHeight + 'px')"
    frame = (
        f'<iframe srcdoc="{escape(to_html(result))}" style="width:100%;height:720px;border:0" '
        f'onload="{fit}.observe(this.contentDocument.body)"></iframe>'
    )
    return {"text/html": frame, "text/plain": render_text(page, everything=False)}


def display(result: object) -> None:
    """Show a result below the running cell."""
    importlib.import_module("IPython.display").display(bundle(result), raw=True)


def show_last_values() -> None:
    """In a notebook, make a result that ends a cell show as its page."""
    if shell := kernel_shell():
        formatter = shell.display_formatter.mimebundle_formatter
        if Struct not in formatter:
            formatter.for_type(Struct, bundle)
