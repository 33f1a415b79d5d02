"""Showing the pictures of several envs at once."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from canter.envs.registry import needs_extra


def tiled(pictures: Sequence[np.ndarray]) -> np.ndarray:
    rows = math.ceil(len(pictures) ** 0.5)
    columns = math.ceil(len(pictures) / rows)
    padded = [*pictures, *[0 * pictures[0]] * (rows * columns - len(pictures))]
    return np.vstack([np.hstack(padded[n * columns : (n + 1) * columns]) for n in range(rows)])


class Window:
    """It opens with the first picture."""

    _display: Any = None

    def show(self, picture: np.ndarray) -> None:
        with needs_extra("A window", "video"):
            import pygame

        if self._display is None:
            self._display = pygame.display
            self._display.init()
            self._screen = self._display.set_mode(picture.shape[1::-1])
        pygame.surfarray.blit_array(self._screen, picture.swapaxes(0, 1))
        pygame.event.pump()
        self._display.flip()

    def close(self) -> None:
        if self._display is not None:
            self._display.quit()
            self._display = None
