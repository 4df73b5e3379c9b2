"""perfcast dvfs train"""

from typing import TYPE_CHECKING, Any

import click

from perfcast.cli import options
from perfcast.cli.dvfs import shared_options
from perfcast.cli.output import Views, progress_bar, tell
from perfcast.core.units import parse_share

if TYPE_CHECKING:
    from perfcast.dvfs.lstm.config import LstmConfig

_HEADS = ("time", "power", "energy")
_LSTM_KEYS = (
    *(f"{part}_config" for part in ("encoder", *_HEADS)),
    *(f"no_{head}" for head in _HEADS),
    *("use_counters", "epochs", "never_stop", "validation", "seed", "outputs"),
)


@click.command("train")
@shared_options.dataset
@click.option(
    "--kind",
    type=click.Choice(["probe", "static", "lstm"], case_sensitive=False),
    default="probe",
    show_default=True,
    help="probe predicts from two or three runs; static and lstm from PTX or counters.",
)
@click.option("-o", "--output", required=True, metavar="FILE", help="The model file to write.")
@options.together(
    *(
        click.option(
            f"--{part}-config", metavar="FILE", help=f"lstm: gpuPTXModel's settings of the {part}{noun}."
        )
        for part, noun in (("encoder", ""), *((head, " head") for head in _HEADS))
    ),
    *(click.option(f"--no-{head}", is_flag=True, help=f"lstm: turn the {head} head off.") for head in _HEADS),
)
@click.option("--use-counters", is_flag=True, help="lstm: give the heads the counters too.")
@click.option("--epochs", type=click.IntRange(1), metavar="N", help="lstm: the most epochs.  [default: 20]")
@click.option("--never-stop", is_flag=True, help="lstm: do not stop early.")
@click.option(
    "--validation",
    metavar="SHARE",
    callback=options.parsed(parse_share),
    help="lstm: held out.  [default: 10%]",
)
@click.option("--seed", type=click.IntRange(0), metavar="N", help="lstm: its randomness.  [default: 40]")
@click.option("--outputs", metavar="FOLDER", help="lstm: write the log, predictions, errors and snapshots.")
@options.views
def command(kind: Any, output: str, **given: Any) -> None:
    """Learn a GPU from programs that were swept on it.

    SWEEPS is a tidy CSV (benchmark, mem_mhz, core_mhz, time, power_w), an HKBU table, a Kernel Tuner cache,
    a gpuPTXModel folder or example:sweeps. Test programs are scored, and never trained on.
    """
    from perfcast.core.files import check_writable
    from perfcast.dvfs.training import train

    asked = {key: given.pop(key) for key in _LSTM_KEYS}
    if kind != "lstm" and (
        stray := [key for key, value in asked.items() if value is not None and value is not False]
    ):
        raise click.UsageError(f"--{stray[0].replace('_', '-')} is for --kind lstm only.")
    check_writable(output, overwrite=given["force"])
    views = Views(given["as_json"], given["html"], given["force"])
    lstm, sweeps = _lstm_config(asked), shared_options.take_sweeps(given)
    with progress_bar("Training") as progress:
        model = train(
            sweeps,
            kind,
            lstm=lstm,
            lstm_outputs=asked["outputs"],
            overwrite=given["force"],
            progress=progress,
        )
    model.save(output, overwrite=given["force"])
    tell(f"Wrote {output}.")
    views.emit(model)


def _lstm_config(asked: dict[str, Any]) -> "LstmConfig":
    from perfcast.dvfs.lstm.config import LstmConfig, read_encoder_config, read_head_config

    numbers = {"epochs": asked["epochs"], "validation_share": asked["validation"], "seed": asked["seed"]}
    settings = {name: value for name, value in numbers.items() if value is not None}
    if asked["encoder_config"] is not None:
        settings["encoder"] = read_encoder_config(asked["encoder_config"])
    for head in _HEADS:
        if asked[f"no_{head}"]:
            settings[head] = None
        elif asked[f"{head}_config"] is not None:
            settings[head] = read_head_config(asked[f"{head}_config"])
    return LstmConfig(counters=asked["use_counters"], early_stopping=not asked["never_stop"], **settings)
