"""dnn-partitioning graphs."""

import csv
import itertools
import json
import math
import random
from graphlib import CycleError, TopologicalSorter

import pytest
from split_inputs import DATA, needs_data

from perfcast import PerfcastError, plan_split

GRAPHS = DATA / "dnn_partitioning"
EXPECTED = list(csv.DictReader((GRAPHS / "expected.csv").read_text().splitlines())) if GRAPHS.is_dir() else []


def loads_ms(graph, devices):
    """Score `devices`, each node's (kind, number), by the rules alone. None if they break one."""
    nodes = {node["id"]: node for node in graph["nodes"]}
    classes = {}
    if any(
        classes.setdefault(node["colorClass"], devices[id]) != devices[id]
        for id, node in nodes.items()
        if "colorClass" in node
    ):
        return None
    order = TopologicalSorter()
    for edge in graph["edges"]:
        a, b = edge["sourceId"], edge["destId"]
        if devices[a] != devices[b] and not (
            nodes[a].get("isBackwardNode") or nodes[b].get("isBackwardNode")
        ):
            order.add(devices[b], devices[a])
    try:
        order.prepare()
    except CycleError:
        return None
    loads = []
    for device in set(devices.values()):
        mine = {id for id in nodes if devices[id] == device}
        if int(device[1]) > graph["maxCPUs" if device[0] == "cpu" else "maxFPGAs"]:
            return None
        if device[0] == "cpu":
            loads.append(sum(nodes[id]["cpuLatency"] for id in mine))
            continue
        if sum(nodes[id]["size"] for id in mine) > graph["maxSizePerFPGA"]:
            return None
        if not all(nodes[id]["supportedOnFpga"] for id in mine):
            return None
        moved = {
            e["sourceId"]: e["cost"]
            for e in graph["edges"]
            if (e["sourceId"] in mine) != (e["destId"] in mine)
        }
        loads.append(sum(nodes[id]["fpgaLatency"] for id in mine) + sum(moved.values()))
    return loads


def placed(plan):
    return {int(id): tuple(stage.device.split()) for stage in plan.best.stages for id in stage.layers}


def random_graph(seed):
    draw = random.Random(seed)
    ids = draw.sample(range(50), draw.randint(1, 6))
    nodes = []
    for id in ids:
        busy = draw.random() > 0.25
        nodes.append(
            {"id": id, "cpuLatency": busy * draw.uniform(0, 20), "fpgaLatency": busy * draw.uniform(0, 6)}
            | {"size": draw.choice([0, 3, 5]), "supportedOnFpga": draw.random() > 0.1}
            | ({"colorClass": draw.randint(1, 2)} if draw.random() < 0.25 else {})
        )
    costs = {id: draw.uniform(0, 3) for id in ids}
    pairs = [pair for pair in itertools.combinations(ids, 2) if draw.random() < 0.35]
    edges = [{"sourceId": a, "destId": b, "cost": costs[a]} for a, b in pairs]
    draw.shuffle(nodes)
    devices = {
        "maxFPGAs": draw.randint(1, 3),
        "maxCPUs": draw.randint(0, 1),
        "maxSizePerFPGA": draw.choice([8, 99]),
    }
    return devices | {"nodes": nodes, "edges": edges}


def written(graph, folder):
    (folder / "graph.json").write_text(json.dumps(graph))
    return folder / "graph.json"


@pytest.mark.parametrize(("objective", "total"), [("bottleneck", max), ("latency", sum)])
def test_the_search_equals_exhaustive_search(objective, total, tmp_path):
    for seed in range(120):
        graph = random_graph(seed)
        ids = [node["id"] for node in graph["nodes"]]
        kinds = [("accelerator", n + 1) for n in range(graph["maxFPGAs"])] + [("cpu", 1)] * graph["maxCPUs"]
        scored = (
            loads_ms(graph, dict(zip(ids, way, strict=True)))
            for way in itertools.product(kinds, repeat=len(ids))
        )
        least = min((total(loads) for loads in scored if loads), default=math.inf)
        if least == math.inf:
            with pytest.raises(PerfcastError, match="nothing fits: node"):
                plan_split(written(graph, tmp_path), objective=objective)
            continue
        plan = plan_split(written(graph, tmp_path), objective=objective)
        assert plan.optimal
        assert 1e3 * plan.best.costs(objective)[0] == pytest.approx(least), seed
        assert total(loads_ms(graph, placed(plan))) == pytest.approx(least)
        if graph["maxCPUs"]:
            hurried = plan_split(written(graph, tmp_path), objective=objective, time_limit_s=0)
            assert not hurried.optimal
            assert 1e3 * hurried.lower_bound <= least + 1e-9


@needs_data
@pytest.mark.parametrize("row", EXPECTED, ids=[row["graph"] for row in EXPECTED])
def test_the_published_optima(row, run):
    path = GRAPHS / "graphs" / f"{row['graph']}.json"
    plan = json.loads(run("split", "plan", path, "--objective", "bottleneck", "--json").stdout)
    found_ms = 1e3 * plan["best"]["bottleneck_s"]
    assert plan["optimal"]
    assert found_ms == pytest.approx(float(row["best"]), rel=1e-9) or (
        row["optimal"] == "False" and found_ms < float(row["best"])
    )
    devices = {int(id): tuple(s["device"].split()) for s in plan["best"]["stages"] for id in s["layers"]}
    assert max(loads_ms(json.loads(path.read_text()), devices)) == pytest.approx(found_ms)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda g: g["nodes"].append(g["nodes"][0]), "two nodes have the id"),
        (
            lambda g: g["edges"].append({"sourceId": 1, "destId": 77, "cost": 1}),
            "node 77, which is not listed",
        ),
        (lambda g: g["edges"].append({"sourceId": 2, "destId": 1, "cost": 1}), "lies on a cycle"),
        (lambda g: g["edges"].append({"sourceId": 1, "destId": 2, "cost": 9}), "differ in cost"),
        (lambda g: g["nodes"][0].update(cpuLatency=-1), r"nodes\[0\].cpuLatency"),
        (lambda g: g.pop("maxFPGAs"), "maxFPGAs"),
        (lambda g: g.update(maxFPGAs=0), "both 0"),
        (lambda g: g.update(maxSizePerFPGA=3), "node '1' is too large alone; 2 B is missing"),
        (lambda g: g.update(maxFPGAs=1), "node '2' is the first without room; 4 B is missing"),
    ],
)
def test_a_fault_is_named(change, words, tmp_path):
    nodes = [{"id": id, "cpuLatency": 1, "fpgaLatency": 1, "size": 5} for id in (1, 2)]
    edges = [{"sourceId": 1, "destId": 2, "cost": 1}]
    graph = {"maxFPGAs": 2, "maxCPUs": 0, "maxSizePerFPGA": 6, "nodes": nodes, "edges": edges}
    change(graph)
    with pytest.raises(PerfcastError, match=words):
        plan_split(written(graph, tmp_path))
