"""The docs against the product. Run as a module, this rewrites docs/settings.md."""

import ast
import dataclasses
import inspect
import itertools
import re

import pytest

import canter
from tests.probes import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    if page.name != "tutorial.md"
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}
INTRODUCTION = """# Settings

Give these as keywords to `Agent` or to an algorithm, in a `--config` file, or with `--set`. A
preset may change the defaults below. An empty cell means that the algorithm has no such setting.
A new value of a setting marked * compiles again, as does any new text or switch.
A rollout may hold 2^27 steps, and a run 65,536 Python envs.
"""


def meanings(cls):
    """The docstring of each field, from the class or its bases."""
    found = {}
    for base in filter(dataclasses.is_dataclass, reversed(cls.__mro__)):
        for line, following in itertools.pairwise(ast.parse(inspect.getsource(base)).body[0].body):
            if isinstance(line, ast.AnnAssign) and isinstance(following, ast.Expr):
                found[line.target.id] = " ".join(following.value.value.split())
    return found


def default(cls, field):
    if field.name == "net_arch" and field.default is None:
        return list(cls.default_net_arch)
    return getattr(field.default, "kind", field.default)


def settings_table(title, classes):
    rows = {}
    for column, cls in enumerate(classes):
        described = meanings(cls)
        for field in dataclasses.fields(cls):
            name = f"`{field.name}`{' *' * bool(field.metadata.get('static'))}"
            cells = rows.setdefault((name, described[field.name]), [""] * len(classes))
            cells[column] = f"`{default(cls, field)!r}`"
    heads = [cls.__name__ for cls in classes] if len(classes) > 1 else ["Default"]
    lines = [["Setting", *heads, "Meaning"], ["---"] * (len(classes) + 2)]
    lines += [[name, *cells, meaning] for (name, meaning), cells in rows.items()]
    return "\n".join([f"## {title}\n", *(f"| {' | '.join(line)} |" for line in lines), ""])


def settings_page():
    from canter.search.objective import ObjectiveSettings
    from canter.search.plan import METHODS, SearchSettings
    from canter.tasks.cloning import CloningSettings
    from canter.training.run_settings import RunSettings
    from canter.tuning.options import StudySettings

    tables = {
        "Every run": [RunSettings],
        "PPO and A2C": [canter.PPO, canter.A2C],
        "DQN and HRM": [canter.DQN, canter.tasks.HRM],
        "DDPG, TD3, SAC and TQC": [canter.DDPG, canter.TD3, canter.SAC, canter.TQC],
        "Prioritized": [canter.Prioritized],
        "Hindsight": [canter.Hindsight],
        "Action noise": [canter.NormalNoise, canter.OrnsteinUhlenbeckNoise],
        "Studies": [StudySettings],
        "Every search": [SearchSettings],
        "The objective of a search": [ObjectiveSettings],
        **{f"Search: {name}": [method] for name, method in METHODS.items()},
        "Cloning": [CloningSettings],
    }
    return "\n".join([INTRODUCTION, *itertools.starmap(settings_table, tables.items())])


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES[name], {"__name__": "__main__"})


def test_the_tutorial_runs_from_top_to_bottom(tmp_path):
    text, said = (ROOT / "docs/tutorial.md").read_text(), ""
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if code.startswith("# grid.py"):
            (tmp_path / "grid.py").write_text(code)
        elif language == "python":
            run_python("-c", code, cwd=tmp_path)
        else:
            for line in code.splitlines():
                said += run_python("-P", "-m", *line.split(), cwd=tmp_path).stdout
    assert "warning" not in said
    assert "from step 80,896" in said
    assert int(re.search(r"100 episodes, success (\d+)%", said)[1]) >= 90
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "grid.gif").read_bytes().startswith(b"GIF89a")
    assert "info/bumped" in (tmp_path / "runs/grid/progress.csv").read_text()


def test_the_settings_page_is_current():
    assert (ROOT / "docs" / "settings.md").read_text() == settings_page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r'(?:\]\(|src=")([^)#:"]+)[)#"]', page.read_text()):
        assert (page.parent / target).exists(), target


if __name__ == "__main__":
    (ROOT / "docs" / "settings.md").write_text(settings_page())
