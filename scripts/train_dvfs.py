"""Train the built-in GTX Titan X model.

    python scripts/train_dvfs.py DATA

DATA holds `microbenchmarks/`, `realbenchmarks/` and `gpu_info/` from github.com/hpc-ulisboa/gpuPTXModel.
"""

import sys
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from perfcast import dvfs, show
from perfcast.dvfs.models import model
from perfcast.dvfs.scoring import run_trials, summarise_trials

CREDIT = "fitted to measurements by Guerreiro et al., IEEE Access 7, 2019 (gpuPTXModel, BSD-3-Clause)"
COMPONENTS = 12


def main(data: Path) -> None:
    sweeps = dvfs.read_sweeps(data / "microbenchmarks", test=data / "realbenchmarks")
    trained = dvfs.train(sweeps)
    # What ships is a summary of the measurements, not the measurements: their first principal components.
    surfaces = trained.library.surfaces
    mean = surfaces.mean(axis=0)
    left, sizes, right = np.linalg.svd((surfaces - mean).reshape(len(surfaces), -1), full_matrices=False)
    summary = mean + ((left * sizes)[:, :COMPONENTS] @ right[:COMPONENTS]).reshape(surfaces.shape)
    library = replace(trained.library, surfaces=summary, log_power_w=trained.library.log_power_w.round(2))
    shipped = replace(trained, library=library)
    scores = summarise_trials(run_trials(shipped, sweeps.part("test"), shipped.manifest.probes))
    manifest = replace(shipped.manifest, gpu="GTX Titan X", scores=scores, credit=CREDIT, notices=())
    replace(shipped, manifest=manifest).save(
        Path(model.__file__).with_name(f"{model.BUILT_IN}.perfcast"), overwrite=True
    )
    show(dvfs.load_model())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
