"""Text in the encodings that people's tools save it in."""

import codecs

from perfcast.core.errors import InputError

# The UTF-32 marks start with the UTF-16 ones, so they are tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def decode_text(data: bytes, source: str) -> str:
    """Return `data` as text with `\\n` line ends and no byte-order mark."""
    if data.startswith(_WORKBOOKS):
        raise InputError(f"{source}: this is a workbook or an archive, not text. Save it as CSV.")
    try:
        text = data.decode(_wide_encoding(data) or "utf-8")
    except UnicodeDecodeError:
        text = _decode_legacy(data)
    text = text.rstrip("\0\x1a")
    if "\0" in text:
        raise InputError(f"{source}: this is not text, or it is damaged. Save it as UTF-8.")
    return text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:4096]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 4 and min(even, odd) < len(head) // 16 + 1:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _decode_legacy(data: bytes) -> str:
    western = data.decode("cp1252", errors="replace")
    # Detectors guess wildly from a few accented letters. Other scripts show as runs of high bytes.
    sample = western[:65536]
    if not any(min(sample[at : at + 4]) > "\x7f" for at in range(len(sample) - 3)):
        return western
    from charset_normalizer import from_bytes

    best = from_bytes(data).best()
    return western if best is None else str(best)
