"""Options that say which rows of a table to learn from or to predict."""

import click

from perfcast.cli import options

table = click.argument("table")
layer = click.option("--layer", required=True, metavar="TYPE", help="convolution, pooling, dense or bmm.")
where = click.option(
    "--where",
    multiple=True,
    metavar="COLUMN=VALUE",
    callback=options.named_values("device=V100"),
    help="Take only the rows that match.",
)
device = click.option("--device", required=True, metavar="NAME_OR_FILE", help="A device made from tables.")
target = click.option("--target", metavar="COLUMN", help="Only this time.  [default: all that were learnt]")
