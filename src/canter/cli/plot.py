"""`canter plot`."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from canter import curves
from canter.cli.settings import require_new
from canter.errors import ConfigError
from canter.storage.atomic import replacing


def plot(
    paths: Sequence[Path], x: str, y: str, out: Path | None, *, show: bool, overwrite: bool
) -> None:
    if out and out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ConfigError(f"--out must end in .png, .svg or .pdf, and {out} does not.")
    if out is None and not show:
        names = itertools.chain(["curves"], (f"curves_{n}" for n in itertools.count(2)))
        out = next(p for name in names if not (p := Path(f"{name}.png")).exists() or overwrite)
    if out:
        require_new(out, overwrite=overwrite)
    folders = curves.find_runs(paths)
    figure = curves.draw(curves.read_curves(folders, x, y), x, y, window=show)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out) as draft:
            figure.savefig(draft, dpi=120)
        print(f"The plot of {len(folders)} run{'s' * (len(folders) > 1)} is in {out}")
    if show:
        from matplotlib import pyplot

        if figure.canvas.required_interactive_framework is None:
            raise ConfigError("Matplotlib has no display or no toolkit for a window. Drop --show.")
        pyplot.show()
