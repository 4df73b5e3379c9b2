import csv
import gzip
import json

import pytest
from timelines import GPU, INFERENCE, SOURCE, event, timeline, written


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "convolution_1080ti"
    folder.mkdir()
    good = written(timeline(INFERENCE), folder / "[8,512,10,1,0].json")
    (folder / "=1+1.json.gz").write_bytes(gzip.compress(good.read_bytes()))
    (folder / "[8,512,10,1,0].json.gz").write_bytes(gzip.compress(good.read_bytes()))
    written(timeline([SOURCE]), folder / "cpu.json")
    written([event("kernel", "gemm", 0, 40)], folder / "torch.json")
    (folder / "broken.json").write_text('{"traceEvents": [')
    (folder / "notes.txt").write_text("not a trace")
    return folder


def test_json_keeps_its_names(run, folder):
    result = json.loads(run("trace", folder / "[8,512,10,1,0].json", "--json").stdout)
    assert (result["kernel_count"], result["kernel_time_s"]) == (3, 260e-6)


def test_a_folder_goes_on_past_a_bad_trace_unless_strict(run, folder):
    done = run("trace", folder, "--json")
    result = json.loads(done.stdout)
    assert (done.exit_code, len(result["traces"]), len(result["failures"])) == (0, 5, 1)
    assert "broken.json: it is cut short" in done.stderr and "cpu.json: no phases" in done.stderr
    stopped = run("trace", folder, "--strict")
    assert (stopped.exit_code, stopped.stdout) == (2, "")


def test_the_table_has_one_row_a_hashkey_and_no_formula(run, folder, tmp_path):
    done = run("trace", folder, "-o", tmp_path / "x.csv", "--json")
    header, *rows = csv.reader((tmp_path / "x.csv").read_text().splitlines())
    assert header[:3] == ["hashkey", "preprocess_time", "execution_time"]
    assert [row[:3] for row in rows] == [["'=1+1", "0.1", "0.2"], ["[8,512,10,1,0]", "0.1", "0.2"]]
    assert len(json.loads(done.stdout)["failures"]) == 4 and "same hashkey" in done.stderr
    assert "--force" in run("trace", folder, "-o", tmp_path / "x.csv").stderr


@pytest.mark.parametrize("name", ["cpu.json", "torch.json"])
def test_no_table_is_written_without_columns(run, folder, tmp_path, name):
    assert run("trace", folder / name, "-o", tmp_path / "x.csv").exit_code == 2
    assert not (tmp_path / "x.csv").exists()


def test_bad_usage_is_refused(run, folder, tmp_path):
    path = folder / "[8,512,10,1,0].json"
    assert "different files" in run("trace", path, "-o", path, "--force").stderr
    assert "is not a name" in run("trace", path, "--pattern", "retval").stderr
    assert run("trace", folder, "--pattern", "retval=(").stderr.count("Error") == 1
    assert "no .json or .gz file" in run("trace", tmp_path).stderr


def test_names_stay_text_in_pages(run, folder, tmp_path):
    path = written(timeline([SOURCE, (GPU, 9, 5, "</script><b>\x1b[2J", "Op")]), folder / "odd.json")
    assert "\x1b" not in run("trace", path, "--html", tmp_path / "one.html").stdout
    assert "</script><b>" not in (tmp_path / "one.html").read_text(encoding="utf-8")
    assert "in 6 traces" in run("trace", folder, "--html", tmp_path / "all.html").stdout
