"""The formats of all stored files, and the one reader that checks and migrates their versions."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

from canter.errors import CanterError, CheckpointError, ConfigError, PolicyFileError
from canter.storage import migrations
from canter.storage.limits import MALFORMED, TooLargeError, one_line
from canter.storage.migrations import Document


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of file. A change to what it holds is one more migration."""

    name: str
    error: type[CanterError]
    oldest: int = 1
    """The first version that was released."""
    migrations: tuple[Callable[[Document], Document], ...] = ()
    """From `oldest` to the next version, and so on to the one that is written."""
    advice: str = ""
    """The way on from a damaged file."""

    @property
    def version(self) -> int:
        return self.oldest + len(self.migrations)

    def require_known(self, version: object, source: str | Path) -> int:
        """For a file that gives its version apart, since a newer one may be laid out otherwise."""
        if type(version) is not int or not self.oldest <= version <= self.version:
            known = f"{self.oldest} to {self.version}" if self.migrations else self.version
            newer = type(version) is int and version > self.version
            raise self.error(
                f"{source} has {self.name} format {one_line(repr(version), 40)}, and this canter "
                f"reads {known}. {'Upgrade canter.' if newer else 'No release wrote that format.'}"
            )
        return version

    def read(self, document: Document, version: object, source: str | Path) -> Document:
        """A document that `source` holds in that version, as this canter would have written it."""
        with self.reading(source):
            for migrate in self.migrations[self.require_known(version, source) - self.oldest :]:
                document = migrate(document)
        return document

    @contextlib.contextmanager
    def reading(self, source: str | Path) -> Iterator[None]:
        """Whatever is wrong with the data that is read within becomes one line that names it."""
        try:
            yield
        except TooLargeError as error:
            raise self.error(f"{source} is too large to open: {error}.") from None
        except (CanterError, *MALFORMED) as error:
            if isinstance(error, self.error):
                raise
            raise self.error(
                f"{source} is damaged or not a {self.name} file: {cause_of(error)}. "
                f"{self.advice}".rstrip()
            ) from None
        except OSError as error:
            raise self.error(f"cannot open {source}: {error.strerror or error}.") from None


def cause_of(error: Exception) -> str:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else error
    return one_line(cause).rstrip(".")


POLICY = Format("policy", PolicyFileError, oldest=3, migrations=(migrations.policy_3_to_4,))
CONFIG = Format("config", ConfigError)
CHECKPOINT = Format(
    "checkpoint", CheckpointError, advice="Move it away to resume from the one before."
)
STUDY = Format("study", ConfigError)
EPISODES = Format("recorded episodes", ConfigError)
SB3_MODEL = Format("canter.sb3 model", PolicyFileError)
SB3_REPLAY = Format(
    "canter.sb3 replay buffer", PolicyFileError, advice="One that SB3 saved cannot be read."
)
SB3_NORMALIZER = Format("VecNormalize", ConfigError)
