"""Export one set of test networks: python benchmarks/zoo/export.py development|unseen FOLDER.

Needs torch, torchvision, transformers, timm, onnx, onnxscript and onnxruntime. Downloads nothing.
"""

import argparse
import importlib
import logging
from pathlib import Path

import manifest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=["development", "unseen"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="export just these networks")
    arguments = parser.parse_args()
    logging.disable(logging.INFO)  # The exporters and quantisers log a line for each node.

    recipes = {recipe.name: recipe for recipe in importlib.import_module(arguments.set).RECIPES}
    names = arguments.only or list(recipes)
    if unknown := [name for name in names if name not in recipes]:
        parser.error(f"not in the {arguments.set} set: {', '.join(unknown)}")
    written = sum(manifest.add(arguments.folder, name, recipes[name].write) for name in names)
    print(f"{written} of {len(names)} written to {arguments.folder}")


if __name__ == "__main__":
    main()
