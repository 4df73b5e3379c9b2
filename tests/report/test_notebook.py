import html

import nbclient
import nbformat
from browser import drawn_charts

CELLS = [
    "import msgspec, perfcast",
    "perfcast.predict('example:cnn', 't4')",
    "perfcast.show(perfcast.inspect('example:lstm'))",
    "msgspec.defstruct('Theirs', ['a'])(1)",
]


def test_results_show_as_pages_in_a_real_notebook(tmp_path):
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in CELLS])
    nbclient.execute(book, cwd=str(tmp_path))  # the kernel listens on 127.0.0.1
    last, shown, theirs = (cell.outputs[0].data for cell in book.cells[1:])
    assert "example:cnn" in last["text/plain"] and "<table>" in html.unescape(shown["text/html"])
    assert theirs == {"text/plain": "Theirs(a=1)"}
    assert drawn_charts(html.unescape(last["text/html"].split('"')[1]), tmp_path) == 2
