"""Neuroevolution of augmenting topologies (Stanley and Miikkulainen, 2002), from neat-python."""

import configparser
import contextlib
import dataclasses
import random
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from canter.envs.registry import needs_extra
from canter.errors import ConfigError, unknown
from canter.fields import parsed
from canter.importing import find_callable
from canter.networks.graph import GraphForm
from canter.schedules import Clock
from canter.search.method import Method, Searcher
from canter.search.objective import Batch, Objective, Scores
from canter.seeds import Stream, env_seeds, global_generators_preserved

_GAINS = {"tanh": 2.5, "sigmoid": 5.0, "sin": 5.0, "gauss": 5**0.5}
_GAINS |= dict.fromkeys(["relu", "elu", "identity", "clamped", "abs"], 1.0)
"""The activations that a policy can hold, and what neat-python multiplies their inputs by."""
_DEFAULTS = Path(__file__).with_name("neat.ini")


def _parse_genome(name: str, value: Any) -> Any:
    if not (value is None or isinstance(value, str | type)):
        raise ConfigError(f"{name} is a class or its 'module:name', not {value!r}.")
    return value


@dataclasses.dataclass(frozen=True, kw_only=True)
class NEAT(Method):
    """Evolves the wiring of a feed-forward network along with its weights."""

    name = "neat"
    population: Annotated[int, Meta(ge=4)] | None = None
    """Genomes in a generation. By default the file's `pop_size`, or 50."""
    config_file: str | None = None
    """One of neat-python's, laid over canter's. The numbers of inputs and outputs are the env's."""
    genome: Any = parsed(None, _parse_genome)
    """Your own subclass of `neat.DefaultGenome`, or its `module:name`."""

    def start(self, objective: Objective) -> Searcher:
        return _Evolution(self, objective)


class _Evolution(Searcher):
    def __init__(self, settings: NEAT, objective: Objective) -> None:
        with needs_extra("NEAT", "search"):
            import neat

        if objective.settings.net_arch:
            raise ConfigError("NEAT finds its own network, so it takes no net_arch.")
        self._inputs, self._outputs = objective.actor().network.head.sizes
        genome = find_callable(settings.genome or neat.DefaultGenome)
        self._config = _read_config(settings, genome, self._inputs, self._outputs)
        seed = env_seeds(objective.seed, Stream.SEARCH, 1, 0)[0]
        self._random = random.Random(seed).getstate()
        with self._own_generator():
            self._population = neat.Population(self._config, seed=seed)
        self.size = self._config.pop_size

    @contextlib.contextmanager
    def _own_generator(self) -> Iterator[None]:
        """neat-python draws from Python's global one, and so may the envs."""
        with global_generators_preserved():
            random.setstate(self._random)
            yield
            self._random = random.getstate()

    def ask(self, round: int, clock: Clock) -> Batch:
        self._genomes = list(self._population.population.values())
        return as_batch(self._genomes, self._config)

    def fitness(self, scores: Scores) -> np.ndarray:
        if not hasattr(self._genomes[0], "fitness_from"):
            return super().fitness(scores)
        rows = zip(self._genomes, scores.returns, scores.lengths, strict=False)
        return np.array([genome.fitness_from(*row) for genome, *row in rows], float)

    def tell(self, fitness: np.ndarray) -> None:
        def assign(*_: object) -> None:
            for genome, value in zip(self._genomes, fitness.tolist(), strict=True):
                genome.fitness = value

        with self._own_generator():
            self._population.run(assign, 1)


def _read_config(settings: NEAT, genome: Any, inputs: int, outputs: int) -> Any:
    import neat

    parser, section = configparser.ConfigParser(inline_comment_prefixes="#"), genome.__name__
    parser.read_string(_DEFAULTS.read_text().replace("DefaultGenome", section))
    name = settings.config_file
    try:
        if name is not None:
            parser.read_string(Path(name).read_text("utf-8-sig"), name)
        if strangers := [each for each in parser.sections()[5:] if each != section]:
            raise unknown("section", strangers[0], parser.sections()[:5])
        if parser["NEAT"]["fitness_criterion"] == "min":
            raise ValueError("fitness_criterion cannot be min, since fitness is the return")
        fixed = {"no_fitness_termination": "True", "reset_on_extinction": "True"}
        parser["NEAT"].update(
            fixed | ({"pop_size": str(settings.population)} if settings.population else {})
        )
        parser[section].update(num_inputs=str(inputs), num_outputs=str(outputs))
        with tempfile.TemporaryDirectory() as folder:
            with (path := Path(folder, "neat.ini")).open("w") as file:
                parser.write(file)
            parts = neat.DefaultReproduction, neat.DefaultSpeciesSet, neat.DefaultStagnation
            config = neat.Config(genome, *parts, str(path))
        _require_exportable(config.genome_config)
    except (configparser.Error, ValueError, RuntimeError, NameError) as error:
        raise ConfigError(f"{name or 'the NEAT config'}: {' '.join(str(error).split())}") from None
    return config


def _require_exportable(genes: Any) -> None:
    if not genes.feed_forward or {*genes.aggregation_options, genes.aggregation_default} - {
        "sum",
        "random",
    }:
        raise ValueError("a policy holds a network with feed_forward = True, whose nodes sum.")
    for name in {*genes.activation_options, genes.activation_default} - {"random", *_GAINS}:
        raise unknown("activation", name, _GAINS)


def as_batch(genomes: Sequence[Any], config: Any) -> Batch:
    """The networks that neat-python would build, padded to one size."""
    from neat.nn import FeedForwardNetwork

    genes = config.genome_config
    inputs = {key: index for index, key in enumerate(genes.input_keys)}
    evaluations = [FeedForwardNetwork.create(genome, config).node_evals for genome in genomes]
    orders = [
        dict.fromkeys([*genes.output_keys, *(row[0] for row in each)]) for each in evaluations
    ]
    nodes = 2 ** (max(map(len, orders)) - 1).bit_length()  # On a compiled env, a size compiles.
    functions = tuple(sorted({*genes.activation_options, genes.activation_default} - {"random"}))
    shapes = {"weight": (len(inputs), nodes), "links": (nodes, nodes)}
    shapes |= dict.fromkeys(["bias", *functions], (nodes,))  # type: ignore[arg-type]
    arrays = {name: np.zeros((len(genomes), *x), np.float32) for name, x in shapes.items()}
    depth = 1
    for row, (genome, order) in enumerate(zip(genomes, orders, strict=True)):
        place, depths = {key: index for index, key in enumerate(order)}, dict[int, int]()
        for node, _, _, bias, response, links in evaluations[row]:
            function, column = genome.nodes[node].activation, place[node]
            arrays[function][row, column] = 1
            arrays["bias"][row, column] = _GAINS[function] * bias
            for source, weight in links:
                name, index = ("weight", inputs) if source in inputs else ("links", place)
                arrays[name][row, index[source], column] = _GAINS[function] * response * weight
            depths[node] = 1 + max((depths.get(source, 0) for source, _ in links), default=0)
            depth = max(depth, depths[node])
    weights = {f"actor.{name}": array for name, array in arrays.items()}
    return Batch(weights, GraphForm(nodes, depth, functions))
