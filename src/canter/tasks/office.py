"""The office world (Toro Icarte et al., 2018): twelve rooms, and errands to run in them."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from canter.envs.wrappers import Env, ResetResult, StepResult
from canter.tasks.machine_env import WithMachine
from canter.tasks.machines import RewardMachine

WIDTH, HEIGHT, START = 12, 9, (2, 1)
PLACES = {(1, 1): "a", (1, 7): "b", (10, 7): "c", (10, 1): "d", (7, 4): "e", (4, 4): "g"}
PLACES |= dict.fromkeys([(8, 2), (3, 6)], "f")
PLACES |= dict.fromkeys([(4, 1), (7, 1), (4, 7), (7, 7), (1, 4), (10, 4)], "n")
"""e is the mail, f coffee, g the office, and n a plant."""
_MOVES = (0, 1), (1, 0), (0, -1), (-1, 0)
_ERRANDS = {
    "Coffee": [(0, 1, "f"), (1, 2, "g")],
    "Mail": [(0, 1, "e"), (1, 2, "g")],
    "Both": [(0, 1, "e"), (0, 2, "f"), (1, 3, "f"), (2, 3, "e"), (3, 4, "g")],
    "Patrol": [(0, 1, "a"), (1, 2, "b"), (2, 3, "c"), (3, 4, "d")],
}
_COLOURS = {"e": (240, 200, 60), "f": (130, 85, 50), "g": (70, 120, 220), "n": (70, 170, 90)}
_CELL = 32


def is_open(x: int, y: int, move: tuple[int, int]) -> bool:
    new_x, new_y = x + move[0], y + move[1]
    if not (0 <= new_x < WIDTH and 0 <= new_y < HEIGHT):
        return False
    if new_x // 3 != x // 3:
        return y in (1, 7)
    if new_y // 3 != y // 3:
        return x in ((1, 4, 7, 10) if max(y, new_y) == 6 else (1, 10))
    return True


class OfficeWorld(gymnasium.Env[Any, Any]):
    """It observes x + 12 y, moves up, right, down or left, and pays nothing by itself."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 6}  # type: ignore[misc]

    def __init__(self, render_mode: str | None = None) -> None:
        self.observation_space, self.action_space = Discrete(WIDTH * HEIGHT), Discrete(4)
        self.position, self.render_mode = START, render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> ResetResult:
        super().reset(seed=seed)
        self.position = START
        return self._cell, {}

    def step(self, action: Any) -> StepResult:
        (x, y), move = self.position, _MOVES[action]
        if is_open(x, y, move):
            self.position = x + move[0], y + move[1]
        return self._cell, 0.0, False, False, {}

    @property
    def _cell(self) -> int:
        return self.position[0] + WIDTH * self.position[1]

    def get_events(self) -> str:
        return PLACES.get(self.position, "")

    def render(self) -> Any:
        cells = np.full((WIDTH, HEIGHT, _CELL, _CELL, 3), 245, np.uint8)
        sides: Any = np.s_[:, -2:], np.s_[-2:], np.s_[:, :2], np.s_[:2]
        for x, y in np.ndindex(WIDTH, HEIGHT):
            if (x, y) in PLACES:
                cells[x, y, 6:-6, 6:-6] = _COLOURS.get(PLACES[x, y], (185, 160, 215))
            for move, side in zip(_MOVES, sides, strict=True):
                if not is_open(x, y, move):
                    cells[x, y][side] = 40
        cells[self.position][10:-10, 10:-10] = 220, 50, 50
        return cells.transpose(1, 3, 0, 2, 4).reshape(HEIGHT * _CELL, WIDTH * _CELL, 3)[::-1]


def errand(task: str) -> RewardMachine:
    """It pays 1 at the end. No edge holds on a plant."""
    steps, last = _ERRANDS[task], _ERRANDS[task][-1][1]
    edges = [(a, b, f"{event}&!n", float(b == last)) for a, b, event in steps]
    return RewardMachine(0, [last], edges + [(state, state, "!n", 0.0) for state in range(last)])


def make_office(
    task: str,
    render_mode: str | None = None,
    shaping: bool = False,
    gamma: float = 0.9,
    rs_gamma: float = 0.9,
) -> Env:
    return WithMachine(OfficeWorld(render_mode), errand(task), shaping, gamma, rs_gamma)
