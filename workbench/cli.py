"""The `workbench` command. To add a subcommand, write a function like `_add_check` and list it in `_COMMANDS`."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import workbench
from workbench import doctor, lessons
from workbench.errors import ConversionError, InputError, WorkbenchError

if TYPE_CHECKING:
    from workbench.conversion import Conversion

HEALTHY, FAULTY, UNUSABLE, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="workbench", description=workbench.__doc__)
    parser.add_argument("--version", action="version", version=f"trt-workbench {workbench.__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for add in _COMMANDS:
        add(commands)
    arguments = parser.parse_args((sys.argv[1:] if argv is None else argv) or ["--help"])
    os.environ.setdefault("GLOG_minloglevel", "1")  # or Paddle announces each of its runs
    try:
        return int(arguments.run(arguments))
    except (WorkbenchError, OSError) as error:
        if getattr(arguments, "json", False):
            print(json.dumps({"healthy": False, "verdict": str(error), "suspects": _blamed(error)}, indent=2))
        else:
            print(f"workbench: {error}", file=sys.stderr)
        return FAULTY if isinstance(error, ConversionError) else UNUSABLE
    except KeyboardInterrupt:
        return INTERRUPTED


def _add_inspect(commands: Any) -> None:
    parser = commands.add_parser("inspect", help="convert and measure a model, and write the report as a page")
    _add_model(parser)
    parser.add_argument("-o", "--output", type=Path, help="an .html page or a .trtrace file (default: MODEL.html)")
    parser.add_argument("--memory", help="the most GPU memory to use, such as 4GB")
    parser.set_defaults(run=_inspect)


def _inspect(arguments: argparse.Namespace) -> int:
    output = (arguments.output or Path(f"{arguments.model.resolve().stem}.html")).expanduser()
    if output.suffix.lower() not in (".html", ".trtrace") or not output.parent.is_dir():
        raise InputError(f"The output must end in .html or .trtrace, in a folder that exists, and is {output}.")
    c = _open(arguments)
    try:
        print(c.measure(memory=arguments.memory, progress=sys.stderr.isatty()))
    except ConversionError:
        c.save(output)
        print(f"Wrote {output}, with the steps up to the failure.")
        raise
    c.save(output)
    print(f"\nWrote {output}")
    return HEALTHY


def _add_check(commands: Any) -> None:
    parser = commands.add_parser(
        "check",
        help="diagnose a model's conversion",
        epilog="The exit status is 0 where it is healthy, 1 where it is not, and 2 where it could not be checked.",
    )
    _add_model(parser)
    parser.add_argument("--tol", type=float, help="the relative output error to accept (default: by dtype)")
    parser.add_argument("--sweep", action="store_true", help="also check sizes across the dynamic ranges")
    parser.add_argument("--json", action="store_true", help="print the diagnosis as JSON")
    parser.set_defaults(run=_check)


def _check(arguments: argparse.Namespace) -> int:
    settings = {"tol": arguments.tol, "progress": sys.stderr.isatty()}
    with contextlib.redirect_stdout(sys.stderr):  # whatever a library prints stays out of the JSON
        c = _open(arguments)
        diagnosis = c.diagnose(**settings)
        swept = c.sweep(**settings) if arguments.sweep and diagnosis.healthy else None
    data = dict(diagnosis.data)
    if swept is not None:
        data |= {"healthy": swept.healthy, "verdict": swept.verdict}
        if (first := swept.first_failure) and first.step:
            data["suspects"] = [{"step": first.step, "cause": first.cause, "explanation": first.verdict}]
    print(json.dumps(data, indent=2) if arguments.json else swept or diagnosis)
    return HEALTHY if data["healthy"] else FAULTY


def _add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a .pt2 file from torch.export.save, or a Paddle .json file")
    parser.add_argument("--precision", choices=["fp32", "fp16", "bf16"], help="default: the model's own")
    parser.add_argument("--fallback", action="store_true", help="leave ops that cannot be converted to PyTorch")
    parser.add_argument("--inputs", type=Path, help="an .npz file of example inputs by name; a Paddle model needs one")


def _open(arguments: argparse.Namespace) -> Conversion:
    inputs = arguments.inputs and _read_arrays(arguments.inputs)
    return workbench.open(arguments.model, inputs, precision=arguments.precision, fallback=arguments.fallback)


def _read_arrays(path: Path) -> dict[str, Any]:
    import numpy as np
    import torch

    try:
        with np.load(path) as arrays:
            return {name: torch.from_numpy(array) for name, array in arrays.items()}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is not an .npz file of numbers. Write one with numpy.savez(path, x=...).") from None


def _blamed(error: Exception) -> list[dict[str, str]]:
    step = getattr(error, "step", None)
    return [{"step": step, "cause": "unconverted", "explanation": str(error)}] if step else []


_COMMANDS = [_add_inspect, _add_check, doctor.add_command, lessons.add_command]
