"""Speed, scale and scaling out of `jobs features`. Run it through benchmarks/jobs.py."""

import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas
from scipy import stats

from perfcast.jobs import Source, find_waste, write_features

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from cluster import running_cluster
from job_files import frame, healthy, write_database, write_frame, write_job, write_job_database

JOBS, NODES, SAMPLES, GAPS = 300, 8, 1000, 0.09
PLAIN_JOBS = 100
"""The plain loop is slow and the jobs are of one size, so it does only these, and its time is scaled."""
AXES = ("bandwidth_raw", "flops_raw", "arith_intensity")
# A child starts with its parent's peak, so a small process in between does the measuring.
_MEASURE = (
    "import os, subprocess, sys; process = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, "
    "stderr=subprocess.DEVNULL); _, status, use = os.wait4(process.pid, 0); "
    "print(status, use.ru_utime + use.ru_stime, use.ru_maxrss)"
)


def write_frames(folder: Path, layout: str) -> None:
    random = np.random.default_rng(0)
    for number in range(JOBS):
        bandwidth, flops = random.lognormal([[4], [5]], 0.5, (2, NODES * SAMPLES))
        for column in (bandwidth, flops):
            column[random.random(len(column)) < GAPS] = np.nan
        table = frame(bandwidth, flops, np.repeat(np.arange(NODES), SAMPLES))
        write_frame(folder, f"{number}_1700000000", table, format=layout)


def linked(folder: Path, target: Path, times: int) -> Path:
    """The same files under more ids."""
    for turn in range(times):
        (target / str(turn)).mkdir(parents=True)
        for at, path in enumerate(sorted(folder.glob("*/*.h5"))):
            os.link(path, target / str(turn) / f"{turn * JOBS + at}_1700000000_dataframe.h5")
    return target


def plain_loop(folder: Path, labels: Path, output: Path) -> None:
    """The obvious way with pandas and scipy: one node at a time, and one call for an axis's quantiles."""
    rows = []
    with closing(sqlite3.connect(labels)) as database:
        for path in sorted(folder.glob("*/*.h5"))[:PLAIN_JOBS]:
            number = path.name.split("_")[0]
            label = database.execute("SELECT tags FROM job_tags WHERE job_id = ?", (int(number),)).fetchone()
            for node, samples in pandas.read_hdf(path, "dataframe").groupby("node_num"):
                row = {"job_id": number, "node_num": node}
                for axis in AXES:
                    values = samples[axis].dropna()
                    p10, median, p90 = values.quantile([0.1, 0.5, 0.9])
                    row |= {f"{axis}_p10": p10, f"{axis}_median": median, f"{axis}_p90": p90}
                    row |= {f"{axis}_mad": stats.median_abs_deviation(values), f"{axis}_range": p90 - p10}
                    row[f"{axis}_iqr"] = stats.iqr(values)
                performance = samples.performance_gflops.dropna()
                row["bw_flops_covariance"] = samples.bandwidth_raw.cov(samples.flops_raw)
                row["bw_flops_correlation"] = samples.bandwidth_raw.corr(samples.flops_raw)
                row["avg_performance_gflops"] = performance.mean()
                row["median_performance_gflops"] = performance.median()
                row["performance_gflops_mad"] = stats.median_abs_deviation(performance)
                row["avg_memory_bw_gbs"] = samples.memory_bw_gbs.mean()
                for name in ("scalar_peak_gflops", "simd_peak_gflops", "duration"):
                    row[name] = samples[name].iloc[0]
                rows.append(row | {"label": label[0] if label else "Unknown"})
    pandas.DataFrame(rows).to_csv(output, index=False)


def timed(work: Callable[[], object], repeats: int) -> tuple[float, float]:
    """The median wall time, and the median CPU time of this process."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter(), time.process_time()
        work()
        times.append((time.perf_counter() - started[0], time.process_time() - started[1]))
    wall_s, cpu_s = map(statistics.median, zip(*times, strict=True))
    return wall_s, cpu_s


def command(*words: object) -> tuple[float, float, float]:
    """The wall time, the CPU time and the peak memory, in MB, of a whole command."""
    started = time.perf_counter()
    line = [sys.executable, "-S", "-c", _MEASURE, sys.executable, "-m", "perfcast", "jobs", *map(str, words)]
    status, cpu_s, peak = subprocess.run(line, capture_output=True, text=True, check=True).stdout.split()
    assert status == "0", words
    return (
        time.perf_counter() - started,
        float(cpu_s),
        int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6,
    )


def against_the_loop(folder: Path, labels: Path, output: Path) -> None:
    source, theirs = Source(folder, labels=labels), output.with_name("plain.csv")
    plain_s = timed(lambda: plain_loop(folder, labels, theirs), 1)[1] * JOBS / PLAIN_JOBS
    write_features(source, output, workers=1, overwrite=True)
    turns = [
        [timed(lambda n=n: write_features(source, output, workers=n, overwrite=True), 1) for n in (1, 2)]
        for _ in range(5)
    ]
    (one_s, cpu_s), (two_s, _) = np.median(turns, axis=0)
    expected = pandas.read_csv(theirs)
    pandas.testing.assert_frame_equal(
        pandas.read_csv(output)[expected.columns][: len(expected)], expected, check_dtype=False, rtol=1e-9
    )
    words = "features", folder, "--labels", labels, "-o", output, "--force", "--workers"
    walls_s, (whole_s, _), _ = np.median([[command(*words, n) for n in (1, 2)] for _ in range(3)], axis=0).T
    nodes = JOBS * NODES
    print(f"  {folder.name}: plain loop {plain_s:.2f} CPU s ({nodes / plain_s:,.0f} nodes/s)")
    print(f"    one core   {cpu_s:.3f} CPU s ({nodes / cpu_s:,.0f} nodes/s): {plain_s / cpu_s:.1f}x the loop")
    print(f"    two cores  {two_s:.3f} s against {one_s:.3f} s: {one_s / two_s:.2f}x one")
    print(f"    with start-up: {plain_s / whole_s:.1f}x the loop, and {walls_s[0] / walls_s[1]:.2f}x on two")


def scale(small: Path, large: Path, output: Path) -> None:
    print("Ten times the jobs, on one core")

    def cpu_s(folder: Path, repeats: int) -> float:
        return timed(lambda: write_features(folder, output, workers=1, overwrite=True), repeats)[1]

    before_s, large_s = cpu_s(small, 3), cpu_s(large, 1)
    again_s = timed(lambda: write_features(large, output, workers=1), 3)[1]
    small_s = (before_s + cpu_s(small, 3)) / 2
    print(f"  {small_s:.2f} to {large_s:.2f} CPU s: {large_s / small_s:.1f}x")
    print(f"  a job: {large_s / JOBS * 100:.2f} ms to read, and {again_s / JOBS * 100:.2f} ms if unchanged")
    few, many, on_two = (
        command("features", folder, "-o", output, "--force", "--workers", workers)
        for folder, workers in ((small, 1), (large, 1), (large, 2))
    )
    print(f"  with start-up: {many[1] / few[1]:.1f}x; peak {few[2]:.0f} to {many[2]:.0f} MB")
    print(f"  with start-up, two cores are {many[0] / on_two[0]:.2f}x one")


def on_dask(small: Path, large: Path, output: Path) -> None:
    count, local = 10 * JOBS, output.read_bytes()
    print(f"Dask on 127.0.0.1, {count:,} jobs; its scheduler and the client share the workers' cores")
    (home := output.with_name("dask")).mkdir()
    times_s = []
    with running_cluster(home, 1) as cluster:
        how = {"scheduler": cluster.address, "overwrite": True}
        for workers in (1, 2):
            cluster.scale_up(workers)
            write_features(small, output, **how)  # each worker imports perfcast
            wall_s, cpu_s = timed(lambda: write_features(large, output, **how), 1)
            assert output.read_bytes() == local
            times_s.append(wall_s)
            print(f"  {workers}: {wall_s:.2f} s; the client spends {1e3 * cpu_s / count:.2f} CPU ms a job")
    print(f"  two workers are {times_s[0] / times_s[1]:.2f}x one")


def other_costs(folder: Path) -> None:
    print("Other jobs, on one core")
    for number in range(10):
        metrics = {name: values.round(2) for name, values in healthy(32, 1440).items()}
        write_job(
            folder / "archive",
            metrics | {f"other{n}": metrics["mem_bw"] for n in range(5)},
            number,
            packed=True,
        )
    output = folder / "archive.csv"
    features_s = timed(lambda: write_features(folder / "archive", output, workers=1, overwrite=True), 3)[1]
    waste_s = timed(lambda: find_waste(folder / "archive", workers=1), 3)[1]
    print(f"  32 nodes, 24 h, 9 metrics: features {features_s * 100:.0f} ms, waste {waste_s * 100:.0f} ms")
    footprint = {"flops_any_avg": 100, "mem_bw_avg": 20, "cpu_load_avg": 4, "mem_used_avg": 5}
    write_job_database(folder / "job.db", [(footprint, {})] * 10_000)
    _, cpu_s, peak = command("waste", folder / "job.db", "--clusters", folder / "archive", "--workers", 1)
    print(f"  job.db, 10,000 jobs with a finding each: waste {cpu_s / 10:.2f} ms a job, peak {peak:.0f} MB")


def speed(folder: Path) -> None:
    print(f"{JOBS} jobs x {NODES} nodes x {SAMPLES:,} samples, {GAPS:.0%} of each rate missing")
    labels = write_database(
        folder / "tags.db",
        "CREATE TABLE job_tags (job_id INTEGER PRIMARY KEY, tags TEXT)",
        ("INSERT INTO job_tags VALUES (?, ?)", [(number, f"app{number % 7}") for number in range(JOBS)]),
    )
    for layout in ("table", "fixed"):
        write_frames(folder / layout, layout)
        against_the_loop(folder / layout, labels, folder / "out.csv")
    shutil.rmtree(folder / "table")
    large = linked(folder / "fixed", folder / "large", 10)
    scale(folder / "fixed", large, folder / "out.csv")
    other_costs(folder)
    on_dask(folder / "fixed", large, folder / "out.csv")
