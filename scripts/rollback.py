"""Restore the champion from before the last promotion, and record that in the ledger.

example:
  frame-ecology rollback outputs/evolve
"""

__lazy_modules__ = ["frame_ecology.scripts.ledgers"]

import argparse
from pathlib import Path

from frame_ecology.scripts.ledgers import update_ledger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="the output directory of `evolve`")


def main(options: argparse.Namespace) -> None:
    update_ledger(Path(options.directory.removeprefix("out=")), lambda ledger: ledger.roll_back())
