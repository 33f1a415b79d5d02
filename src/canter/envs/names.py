"""The names in an env's settings that building it may look up."""

from collections.abc import Iterator

from canter.envs.config import EnvConfig
from canter.trust import Kind, Name, texts_in


def names_in_env(config: EnvConfig) -> Iterator[Name]:
    if isinstance(config.initializer, str):
        yield Name(config.initializer, Kind.FUNCTION)
    if isinstance(config.id, str) and config.id.rpartition(":")[0]:
        yield Name(config.id, Kind.ENV)
    yield from names_in_arguments([config.kwargs, config.eval_kwargs])
    for wrapper, kwargs in config.wrappers:
        if isinstance(wrapper, str):
            yield Name(wrapper, Kind.WRAPPER)
        yield from names_in_arguments(kwargs)


def names_in_arguments(arguments: object) -> Iterator[Name]:
    return (Name(text, Kind.ARGUMENT) for text in texts_in(arguments))
