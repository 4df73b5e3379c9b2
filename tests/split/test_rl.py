import csv
import json

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from split_inputs import DATA, WORK, needs_data, write_tables

from perfcast import PerfcastError, plan_split
from perfcast.split import SplitEnv, load_blocks, normalize


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@needs_data
def test_reference_matches_splitrls_loader(run, tmp_path):
    assert (
        run("split", "normalize", DATA / "splitrl/model_csvs_timed", "-o", tmp_path, "--reference").exit_code
        == 0
    )
    ours, theirs = (
        rows_of(tmp_path / "combined_normalized.csv"),
        rows_of(DATA / "splitrl/expected/original_normalized.csv"),
    )
    assert list(ours[0]) == list(theirs[0]) and len(ours) == 109
    for one, other in zip(ours, theirs, strict=True):
        assert one.pop("model_name") == other.pop("model_name")
        assert [*map(float, one.values())] == pytest.approx([*map(float, other.values())], abs=1e-9)
    golden = json.loads((DATA / "splitrl/expected/original_load_models.json").read_text())
    assert load_blocks(tmp_path) == {
        name: [pytest.approx(b, abs=1e-9) for b in blocks] for name, blocks in golden.items()
    }


def test_the_default_inherits_no_fault(tmp_path):
    _, folder = write_tables(tmp_path)
    (folder / "tiny_block_metrics_batch8.csv").rename(folder / "resnet18_pruned_block_metrics_batch32.csv")
    first = normalize(folder, folder)
    assert normalize(folder, folder, overwrite=True) == first
    assert first.ranges["gpu_execution_time"] == first.ranges["pi_execution_time"] == (0.01, 0.6)
    blocks = load_blocks(folder)
    assert list(blocks) == ["late", "ResNet18_pruned", "VGG11"]
    assert blocks["VGG11"][4] == pytest.approx(
        {
            "flops": 1,
            "pi_time": 1,
            "cpu_time": 1,
            "gpu_time": -1 + 0.1 / 0.59,
            "mem_req": 4.5,
            "model": "VGG11",
        }
        | {"activation_size": -1 + 2 * (1.6 - 0.8889) / (8 - 0.8889)}
    )
    with pytest.raises(PerfcastError, match="--force"):
        normalize(folder, folder)


def test_a_held_out_model_and_a_saved_scaler_fit_nothing(tmp_path):
    _, folder = write_tables(tmp_path)
    held = normalize(folder, tmp_path / "a", hold_out=["vgg11"])
    assert held.ranges["FLOPs (G)"] == (1, 5) and load_blocks(tmp_path / "a")["VGG11"][4]["flops"] == 1.5
    assert normalize(folder, tmp_path / "b", scaler=tmp_path / "a/scaler.json").ranges == held.ranges


def test_tables_without_times_and_empty_folders(tmp_path):
    with pytest.raises(PerfcastError, match="holds no block table"):
        normalize(tmp_path, tmp_path / "out")
    with pytest.raises(PerfcastError, match="holds no normalised"):
        load_blocks(tmp_path)
    (tmp_path / "net.csv").write_text(
        "Block,FLOPs (G),Param Memory (MB),Activation Size (MB)\n1,3,1,1\n0,1,1,2\n"
    )
    with pytest.raises(PerfcastError, match="no column 'pi_execution_time'"):
        normalize(tmp_path, tmp_path / "out", reference=True)
    normalize(tmp_path, tmp_path / "out")
    assert [(block["flops"], block["pi_time"]) for block in load_blocks(tmp_path / "out")["net"]] == [
        (-1, None),
        (1, None),
    ]


def test_the_environment_pays_real_seconds_within_its_masks(tmp_path):
    tables = write_tables(tmp_path)
    check_env(SplitEnv(*tables), skip_render_check=True)
    environment = SplitEnv(*tables, memory_bytes=(30 * 2**20, 25 * 2**20))
    environment.reset(options={"model": "VGG11"})
    steps = [environment.step(1) for _ in range(4)]
    assert [(reward, done, info["overruled"]) for _, reward, done, _, info in steps] == [
        (0, False, True)
    ] * 3 + [(-1.1, True, False)]
    environment.reset(options={"model": "late"})
    while not (step := environment.step(0))[2]:
        pass
    assert step[4]["split_point"] == 7 and np.array_equal(environment.action_masks(), [False, True])


def test_a_policy_learns_its_models_and_plans_from_its_file(run, tmp_path):
    lookup, folder = write_tables(tmp_path)
    policy = tmp_path / "pi.policy"
    done = run("split", "train", lookup, "--blocks", folder, "-o", policy, "--hold-out", "late", "--json")
    choices = {choice["model"]: choice for choice in json.loads(done.stdout)["choices"]}
    assert [(c["held_out"], c["regret"]) for c in choices.values()][:2] == [(False, 0)] * 2 and choices[
        "late"
    ]["held_out"]
    for name, choice in choices.items():
        plan = plan_split(lookup, model=name, policy=policy)
        assert (plan.method, plan.best.split_point) == ("policy", choice["split_point"])
        assert plan.optimal == (choice["regret"] == 0)
    placed = plan_split(folder / "tiny_block_metrics_batch8.csv", ["pi", "pi"], policy=policy).best
    assert [len(stage.layers) for stage in placed.stages] == [1, len(WORK["tiny"]) - 1]
    with pytest.raises(PerfcastError, match="trained for bottleneck"):
        plan_split(lookup, model="tiny", policy=policy, objective="latency")
