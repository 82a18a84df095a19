"""The `overflight` command."""

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib import metadata, util
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import NonNegativeInt, PositiveInt

from common.card import TaskName
from common.config import Settings, parse
from common.errors import UserError, command, suggestion
from common.settings.data import LabelSettings
from common.settings.inspection import InspectSettings
from common.settings.running import DemoSettings, ExportSettings

_SCRIPTS = ("train", "evaluate", "predict", "augment", "inpaint", "setup", "generate_submission", "run_pipeline")


class ConvertSettings(LabelSettings):
    """Copy a data set of boxes into another label format."""

    positional = ("source", "destination")
    source: Path
    """A data set of boxes in any format that training takes."""
    destination: Path
    """A new folder."""
    to: Literal["coco", "yolo", "voc", "csv"]


class GenerateSettings(Settings):
    """Paint a georeferenced, aerial-looking scene to try a demo model on."""

    positional = ("out",)
    out: Path
    """The GeoTIFF to write."""
    width: PositiveInt = 1024
    height: PositiveInt = 1024
    seed: NonNegativeInt = 0


class CompareSettings(Settings):
    """Put runs side by side, with the settings that differ and an interval on each score."""

    positional = ("runs",)
    runs: list[Path]
    """Folders of runs, of sweeps, or that evaluate.py wrote. The others are measured against the first."""
    classes: list[str] = []
    """Give each score over these classes alone too."""
    out: Path = Path("compare.html")
    """The page; a .csv of the table is written beside it."""


def _compare(settings: CompareSettings) -> None:
    from common.scoring.compare import compare

    page = settings.out if settings.out.suffix.lower() == ".html" else settings.out / "compare.html"
    compare(settings.runs, page, settings.classes)


def _inspect(settings: InspectSettings) -> None:
    from common.inspection.findings import inspect

    inspect(settings)


def _convert(settings: ConvertSettings) -> None:
    from common.data.labels.formats import convert
    from common.data.splits import find_data

    dataset = convert(find_data(str(settings.source), "detection"), settings.destination, settings.to, settings)
    for split, images in dataset.splits.items():
        print(f"{split}: {len(images):,} images, {sum(len(image.boxes) for image in images):,} boxes")
    print(f"Wrote {settings.destination}")


def _generate(settings: GenerateSettings) -> None:
    from common.data.generated import write_scene

    write_scene(settings.out, settings.width, settings.height, settings.seed)
    print(f"Wrote {settings.out}")


def _export(settings: ExportSettings) -> None:
    from common.inference.export import export

    print(f"Wrote {export(settings)}, which gives the same outputs as {settings.checkpoint}")


def _demo(settings: DemoSettings) -> None:
    from common.display.demo import serve

    serve(settings)


_TOOLS: dict[str, tuple[type[Settings], Callable[[Any], None]]] = {
    "inspect": (InspectSettings, _inspect),
    "convert": (ConvertSettings, _convert),
    "compare": (CompareSettings, _compare),
    "export": (ExportSettings, _export),
    "demo": (DemoSettings, _demo),
    "generate": (GenerateSettings, _generate),
}


def _scripts(task: str) -> dict[str, str]:
    # A file called setup.py would be taken for a package's build script.
    modules = {script: f"{task}.{'fetch' if script == 'setup' else script}" for script in _SCRIPTS}
    return {script: module for script, module in modules.items() if util.find_spec(module)}


def _usage() -> str:
    lines = [f"  {task:<20}{', '.join(_scripts(task))}" for task in get_args(TaskName)]
    lines += [f"  {name:<20}{schema.__doc__}" for name, (schema, _) in _TOOLS.items()]
    return "\n".join(
        ["usage: overflight TASK SCRIPT [flags], or overflight TOOL [flags]. Each takes --help.\n", *lines]
    )


@command
def main(argv: Sequence[str] | None = None) -> None:
    name, *rest = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if name == "--version":
        print(metadata.version("overflight"))
    elif name in _TOOLS:
        schema, run = _TOOLS[name]
        run(parse(schema, rest))
    elif name in ("-h", "--help") or (name in get_args(TaskName) and rest in ([], ["-h"], ["--help"])):
        print(_usage())
    elif name in get_args(TaskName):
        scripts, script = _scripts(name), rest[0].replace("-", "_")
        if script not in scripts:
            raise UserError(f'{name} has no script "{script}". It has: {", ".join(scripts)}.')
        importlib.import_module(scripts[script]).main(rest[1:])
    else:
        raise UserError(f'There is no command "{name}".{suggestion(name, [*get_args(TaskName), *_TOOLS])} See --help.')
