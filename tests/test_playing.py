import imageio_ffmpeg
import numpy as np
import pytest

import canter
from canter import ConfigError, EnvConfig
from tests.probes import Constant


class Lamp(Constant):
    """Brightens at each of its five steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 100}  # noqa: RUF012

    def __init__(self, render_mode=None, dtype="uint8"):
        super().__init__()
        self.render_mode, self.dtype = render_mode, dtype

    def render(self):
        assert self.render_mode == "rgb_array"
        return np.full((21, 33, 3), 50 * self.t, self.dtype)


def still(observation):
    return np.zeros(1, np.float32)


@pytest.mark.parametrize("suffix", ["gif", "MP4"])
def test_a_video_holds_each_frame_of_each_episode_once(suffix, tmp_path, monkeypatch):
    monkeypatch.setitem(Lamp.metadata, "render_fps", 10)
    assert canter.play(still, Lamp, 2, video=tmp_path / f"a.{suffix}").returns.tolist() == [5, 5]
    facts, *frames = imageio_ffmpeg.read_frames(str(tmp_path / f"a.{suffix}"))
    levels = [np.frombuffer(frame, np.uint8).mean() for frame in frames]
    assert levels == pytest.approx([0, 50, 100, 150, 200, 250] * 2, abs=3)
    assert facts["fps"] == 10


def test_a_window_shows_an_env_that_only_draws_arrays(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    shown = []
    monkeypatch.setattr("pygame.display.flip", lambda: shown.append(1))
    assert canter.play(still, Lamp).mean == 5
    assert len(shown) >= 6


@pytest.mark.parametrize(
    ("env", "video", "message"),
    [
        (Lamp, None, "no display"),
        (Lamp, "a.avi", "must end in .gif or .mp4"),
        (Constant, "a.gif", "Constant cannot be drawn"),
        (EnvConfig(Lamp, kwargs={"dtype": "float"}), "a.gif", "render must give uint8"),
    ],
)
def test_what_cannot_be_shown_is_named_and_leaves_no_file(
    env, video, message, tmp_path, monkeypatch
):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises((ConfigError, canter.EnvError), match=message):
        canter.play(still, env, video=video and tmp_path / video)
    assert not list(tmp_path.iterdir())
