"""Lists what perfcast promises: functions, arguments, flags, routes and JSON keys.

`python tests/promises.py` adds new ones to promises.txt. A line there is an owner, a colon and its words.
"""

import importlib
import inspect
import pkgutil
from pathlib import Path
from types import SimpleNamespace

import click
from msgspec import inspect as schema

import perfcast
from perfcast.cli.main import cli
from perfcast.split.serving.routes import Routes

RECORD = Path(__file__).with_name("promises.txt")
PARTS = ("latency", "split", "fusion", "dvfs", "jobs")
# Methods that the manual names, of values that the functions return.
METHODS = {
    "latency.device.Device": ["save"],
    "latency.device.TableDevice": ["save"],
    "split.rl.environment.SplitEnv": ["action_masks"],
    "dvfs.models.model.ClockModel": ["save"],
    "fusion.hardware.accelerator.Accelerator": ["resized"],
    "jobs.recognition.classification.Answers": ["save"],
    "jobs.roofline.Rooflines": ["save"],
    "jobs.waste.audit.Waste": ["save"],
    "split.plans.Plan": ["save"],
    "split.serving.pipeline.Pipeline": ["infer", "map"],
    "split.rl.policy.Policy": ["save"],
}


def _arguments(function):
    """`0:model` must be given, first or by name; `1:device=` may be left out; `dims=` goes by name only."""
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    return [
        f"{at}:" * (one.kind != one.KEYWORD_ONLY) + one.name + "=" * (one.default is not one.empty)
        for at, one in enumerate(parameters)
    ]


def _python():
    for module in (perfcast, *(getattr(perfcast, part) for part in PARTS)):
        yield module.__name__, module.__all__
        for name in module.__all__:
            value = getattr(module, name)
            if callable(value) and value is not perfcast.PerfcastError:
                yield f"{module.__name__}.{name}()", _arguments(value)
    for path, names in METHODS.items():
        module, _, owner = path.rpartition(".")
        for name in names:
            method = getattr(getattr(importlib.import_module(f"perfcast.{module}"), owner), name)
            yield f"{owner}.{name}()", _arguments(method)


def _commands(command, name):
    words = []
    for at, param in enumerate(command.params):
        if isinstance(param, click.Argument):
            place = sum(isinstance(other, click.Argument) for other in command.params[:at])
            words.append(f"{place}:argument" + "..." * (param.nargs < 0))
        elif not param.hidden:
            words += [*param.opts, *param.secondary_opts]
            words += [f"{param.opts[-1]}={choice}" for choice in getattr(param.type, "choices", ())]
    yield f"$ {name}", words + list(getattr(command, "commands", ()))
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{name} {word}")


def _keys(kind, path, inside=()):
    if isinstance(kind, schema.StructType) and kind.cls not in inside:
        yield path, [field.encode_name for field in kind.fields]
        for field in kind.fields:
            yield from _keys(field.type, f"{path}.{field.encode_name}", (*inside, kind.cls))
    for held in ("item_type", "value_type", "type"):
        if hasattr(kind, held):
            yield from _keys(getattr(kind, held), path, inside)
    for other in (*getattr(kind, "types", ()), *getattr(kind, "item_types", ())):
        yield from _keys(other, path, inside)


def _json():
    for part in ("network", *PARTS):
        package = importlib.import_module(f"perfcast.{part}")
        listed = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        modules = [importlib.import_module(module.name) for module in listed]
        for name in importlib.import_module(f"perfcast.report.{part}").PAGES:
            # A page is found by its result's name, so that must be the only one of its part.
            (result,) = {
                vars(m)[name] for m in modules if getattr(vars(m).get(name), "__module__", "") == m.__name__
            }
            yield from _keys(schema.type_info(result), f"JSON {part}.{name}")


def _routes():
    for route in Routes(SimpleNamespace(name="stage_0"), None, 1, 1, 1).application().routes:
        yield f"HTTP {route.path}", sorted(route.methods - {"HEAD"})


def offered():
    """Return today's promises, as pairs of an owner and a word."""
    listed = (*_python(), *_commands(cli, "perfcast"), *_json(), *_routes())
    return {(owner, word) for owner, words in listed for word in words}


def recorded():
    """Return the promises that have been made."""
    lines = (line.split(": ", 1) for line in RECORD.read_text().splitlines())
    return {(owner, word) for owner, words in lines for word in words.split()}


if __name__ == "__main__":
    by_owner = {}
    for owner, word in sorted(offered() | recorded()):
        by_owner.setdefault(owner, []).append(word)
    RECORD.write_text("".join(f"{owner}: {' '.join(words)}\n" for owner, words in by_owner.items()))
