"""The notebook's commands run, and the manual names only commands, flags, configs and pages that exist."""

import importlib
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pyogrio
import pytest

from common import cli, config
from tests.helpers import ROOT, TINY, overflight, table

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_notebook_makes_a_map_and_resumes(tmp_path, monkeypatch):
    cells = json.loads((ROOT / "notebooks/first_map.ipynb").read_text())["cells"]
    settings, install, *rest = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    exec(settings, {})
    (tmp_path / "overflight-source").mkdir()
    os.environ.update(DATA="generated:2", FLAGS=" ".join(map(str, TINY)) + " --crops-per-epoch 2 --max-minutes none")

    def commands_of(script):
        """What the shell would run, with `overflight` and pip's install only recorded."""
        record = 'overflight() { printf "%q " "$@"; echo; }\n'
        record += (
            f'python() {{ if [ "$3" = install ]; then echo "$@"; else {shlex.quote(sys.executable)} "$@"; fi; }}\n'
        )
        shown = subprocess.run(
            ["bash", "-c", record + script], env=os.environ, capture_output=True, text=True, check=True
        )
        return [shlex.split(line) for line in shown.stdout.splitlines()]

    [pip] = commands_of(install.removeprefix("%%bash"))
    assert "torch==" in Path(pip[pip.index("--constraint") + 1]).read_text()
    lines = [line[1:] for cell in rest for line in cell.replace("\\\n", "").splitlines() if line.startswith("!")]
    for line in (lines[0], *lines):  # Training twice, as after a disconnect.
        for words in commands_of(line):
            overflight(*words, *("--backend", "torch") * ("predict" in words))
    run = tmp_path / os.environ["RUN"]
    assert "--resume" in commands_of(lines[0])[0] and len(table(run / "results.csv")) == 1
    assert pyogrio.read_info(run / "map.gpkg")["crs"] and (run / "overlays/scene.jpg").exists()


class Parsed(Exception):
    pass


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_commands_parse_and_its_links_lead_somewhere(page, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", text)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
    assert all((ROOT / name).exists() for name in re.findall(r"configs/[\w/]+\.yaml", text))

    read_flags = config.read_flags

    def stop(schema, *words):
        read_flags(schema, *words)
        raise Parsed

    monkeypatch.setattr(config, "read_flags", stop)
    monkeypatch.setattr("common.settings.training.read_flags", stop)
    blocks = "".join(re.findall(r"```bash\n(.*?)```", text, re.DOTALL)).replace("\\\n", " ")
    for words in (shlex.split(line, comments=True) for line in blocks.splitlines()):
        script = next((at for at, word in enumerate(words) if re.fullmatch(r"\w+/\w+\.(py|sh)", word)), None)
        if script is not None:
            words = ["overflight", *words[script][:-3].split("/"), *words[script + 1 :]]
        if words[:1] == ["overflight"]:
            with pytest.raises(Parsed):
                cli.main(words[1:])
        elif words[:3] == ["python", "-m", "benchmarks"] and words[3:]:
            with pytest.raises(Parsed):
                importlib.import_module(f"benchmarks.{words[3]}").main(words[4:])
