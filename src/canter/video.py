"""Writing frames to a GIF or MP4 file as they come."""

import contextlib
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from canter.envs.forms import BadOutputError
from canter.envs.registry import needs_extra
from canter.errors import ConfigError
from canter.storage.atomic import replacing

_PALETTE = "split[a][b];[a]trim=end_frame=200,palettegen[p];[b][p]paletteuse=dither=none"
"""From the first frames alone, since ffmpeg holds frames in memory until it has the palette."""
_GIF_FPS = 50
"""Viewers slow down a GIF that is any faster."""


@contextlib.contextmanager
def recording(path: Path) -> Iterator[Callable[[Any, float], None]]:
    """A function of a frame and the frames per second. The file appears once it is whole."""
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise ConfigError(f"a video's name must end in .gif or .mp4, and {path} does not.")
    with needs_extra("Recording", "video"):
        from imageio_ffmpeg import get_ffmpeg_exe
    path.parent.mkdir(parents=True, exist_ok=True)
    encoder: Any = None
    shape: Any = None
    with replacing(path) as draft:
        with contextlib.suppress(BrokenPipeError), contextlib.ExitStack() as closing:

            def write(frame: Any, fps: float) -> None:
                nonlocal encoder, shape
                frame = np.asarray(frame)
                shape = shape or (*frame.shape[:2], 3)
                if (frame.shape, frame.dtype) != (shape, np.uint8):
                    raise BadOutputError(
                        "render must give uint8 arrays of one shape, (height, width, 3), "
                        f"not {frame.dtype} of shape {frame.shape}."
                    )
                if encoder is None:
                    command = [get_ffmpeg_exe(), *_arguments(draft, shape, fps)]
                    encoder = closing.enter_context(
                        subprocess.Popen(command, stdin=subprocess.PIPE)
                    )
                with contextlib.suppress(BrokenPipeError):
                    encoder.stdin.write(frame.tobytes())

            yield write
        if encoder is None or encoder.wait():
            raise OSError(f"ffmpeg could not write {path}.")


def _arguments(path: Path, shape: tuple[int, ...], fps: float) -> list[str]:
    source = f"-v error -f rawvideo -pix_fmt rgb24 -s {shape[1]}x{shape[0]} -r {fps} -i -"
    if path.suffix.lower() == ".gif":
        encoding = f"-vf fps={min(fps, _GIF_FPS)},{_PALETTE}"
    else:  # H.264 needs even sides.
        encoding = "-vf scale=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -preset fast -pix_fmt yuv420p"
    return [*source.split(), *encoding.split(), f"file:{path}"]
