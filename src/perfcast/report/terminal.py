"""A page as plain text, which reads the same in a terminal, a pipe and a log."""

from perfcast.report.page import Listing, Page

_WIDEST_LAST_COLUMN = 64


def printable(text: str) -> str:
    """Return `text` without control characters, which names from a file could use to drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def render_text(page: Page, *, everything: bool) -> str:
    """Return the page's listings and facts. The headline comes last, so that it stays in view."""
    blocks = [_listing(listing, everything) for listing in page.listings if listing.rows]
    width = max((len(label) for label, _ in page.facts), default=0)
    blocks.append([f"{page.title}: {page.headline}", *(f"  {k:<{width}}  {v}" for k, v in page.facts)])
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks)


def _listing(listing: Listing, everything: bool) -> list[str]:
    shown = listing.rows if everything else listing.rows[: listing.brief_rows]
    rows = [
        [heading.removeprefix(">") for heading in listing.headings],
        *([*map(printable, row)] for row in shown),
    ]
    if listing.brief_rows and not everything:
        for row in rows:
            if len(row[-1]) > _WIDEST_LAST_COLUMN:
                row[-1] = row[-1][: _WIDEST_LAST_COLUMN - 3] + "..."
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = [str.rjust if heading.startswith(">") else str.ljust for heading in listing.headings]
    lines = [
        "  ".join(align(c, w) for align, c, w in zip(aligns, row, widths, strict=True)).rstrip()
        for row in rows
    ]
    if hidden := len(listing.rows) - len(shown):
        lines.append(f"... and {hidden} more; --all lists them")
    return lines
