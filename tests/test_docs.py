"""The docs against the product. Run as a module, this rewrites docs/settings.md."""

import ast
import dataclasses
import inspect
import itertools
import re

import pytest

from tests.probes import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}
INTRODUCTION = """# Settings

Give these as keywords to `Agent`, `PPO` or `SAC`, in a `--config` file, or with `--set`. A preset
may change the defaults below. A new value of a setting marked * fixes other shapes, and so compiles
again. A rollout may hold 2^27 steps, and a run 65,536 Python envs.
"""


def settings_page():
    from canter.algorithms import ALGORITHMS
    from canter.training.plan import RunSettings

    lines = [INTRODUCTION]
    for title, cls in [("Every run", RunSettings), *((c.__name__, c) for c in ALGORITHMS.values())]:
        lines += [f"## {title}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        fields = {field.name: field for field in dataclasses.fields(cls)}
        for line, following in itertools.pairwise(ast.parse(inspect.getsource(cls)).body[0].body):
            if isinstance(line, ast.AnnAssign):
                field, meaning = fields[line.target.id], " ".join(following.value.value.split())
                mark = " *" if field.metadata.get("static") else ""
                lines.append(f"| `{field.name}`{mark} | `{field.default!r}` | {meaning} |")
        lines.append("")
    return "\n".join(lines)


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(name, tmp_path):
    assert run_python("-c", EXAMPLES[name], cwd=tmp_path).returncode == 0


def test_the_settings_page_is_current():
    assert (ROOT / "docs" / "settings.md").read_text() == settings_page()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
        assert (page.parent / target).exists(), target


if __name__ == "__main__":
    (ROOT / "docs" / "settings.md").write_text(settings_page())
