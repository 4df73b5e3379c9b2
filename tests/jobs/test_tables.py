import numpy as np
import pytest

from perfcast import PerfcastError
from perfcast.jobs import read_jobs, rooflines

CLEAN = """job_id,user,hostname,time,flops_any,mem_bw,threads
7,ann,b,60,2.5,10,8
7,ann,a,0,1.5,20,8
7,ann,b,0,3.5,30,8
7,ann,a,60,,40,8
7,ann,a,120,4.5,50,8
8,bob,a,0,1234.25,60,4
"""


def described(path):
    return [
        (
            one.job.key,
            one.job.user,
            one.job.duration_s,
            one.hosts,
            repr({k: v.values for k, v in one.series.items()}),
        )
        for one in read_jobs(path)
    ]


@pytest.fixture
def clean(tmp_path):
    (tmp_path / "clean.csv").write_text(CLEAN)
    return tmp_path / "clean.csv"


def test_rows_are_arranged_by_job_node_and_time(clean):
    first, second = read_jobs(clean)
    np.testing.assert_array_equal(first.series["flops_any"].values, [[1.5, np.nan, 4.5], [3.5, 2.5, np.nan]])
    assert (first.hosts, first.job.duration_s, second.job.user) == (("a", "b"), 180, "bob")
    assert (set(first.series), first.job.settings["threads"]) == ({"flops_any", "mem_bw"}, "8")


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda text: text.replace("\n", "\r\n"), "utf-8-sig"),
        (lambda text: text.replace(",", "\t"), "utf-16"),
        (lambda text: text.replace(",", ";").replace(".", ","), "cp1252"),
        (
            lambda text: "Jobs of March\n\n" + text.replace("job_id", "Job ID").replace("\n8", "\n\n8"),
            "utf-8",
        ),
        (
            lambda text: (
                text.replace(",0,", ",1970-01-01 00:00:00,")
                .replace(",60,2", ",1970-01-01T00:01Z,2")
                .replace(",60,,", ",1970-01-01T01:01+01:00,,")
                .replace(",120,", ",1970-01-01 00:02,")
            ),
            "utf-8",
        ),
    ],
)
def test_a_table_as_users_save_it_reads_like_a_clean_one(clean, tmp_path, change, encoding):
    (tmp_path / "saved.csv").write_bytes(change(CLEAN).encode(encoding))
    assert described(tmp_path / "saved.csv") == described(clean)


def test_parquet_and_a_row_for_each_metric_read_like_the_csv(clean, tmp_path):
    table = pytest.importorskip("pandas").read_csv(clean)
    table.melt(["job_id", "user", "hostname", "time", "threads"], var_name="metric").to_csv(
        tmp_path / "long.csv"
    )
    table.assign(time=table.time.astype("datetime64[s]")).to_parquet(tmp_path / "jobs.parquet")
    assert described(tmp_path / "jobs.parquet") == described(tmp_path / "long.csv") == described(clean)


def test_without_ids_or_samples_each_row_is_a_job(tmp_path):
    (tmp_path / "runs.csv").write_text("application,gpu_util,power,run_time\na,50,100,30\nb,60,,40\n")
    found = [(one.job.job_id, one.job.applications, one.averages) for one in read_jobs(tmp_path / "runs.csv")]
    assert found[1] == (2, ("b",), {"acc_utilization": 60, "duration": 40})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("4.5", "fast"), "line 6: 'fast'"),
        (CLEAN.replace("8,bob", ",bob"), "line 7: it has no job id"),
        (CLEAN.replace(",120,", ",noon,"), "line 6: 'noon'"),
        ("job_id,start_time,flops\n1,45365.3333,2\n", "day numbers"),
        ("job_id,user\n1,ann\n", "is a metric"),
        ("job_id,flops\n", "no rows"),
        ("", "no table"),
        ("PAR1 cut short", "damaged|extra"),
    ],
)
def test_a_bad_table_is_explained(tmp_path, text, message):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(PerfcastError, match=message):
        [*read_jobs(tmp_path / "bad.csv")]


def test_a_folder_of_tables_goes_on_past_a_bad_one(clean, tmp_path):
    (tmp_path / "bad.csv").write_text("")
    result = rooflines(tmp_path, peak_gflops=2000, peak_gb_per_s=100)
    assert ({job.job_id: job.bound for job in result.jobs}, len(result.failures)) == (
        {7: "memory", 8: "compute"},
        1,
    )
