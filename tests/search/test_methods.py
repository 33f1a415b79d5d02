import random

import numpy as np
import pytest

import canter
from benchmarks.search import ackley
from canter import ConfigError
from canter.schedules import Clock
from canter.search import ARS, LAMCTS, NEAT, Objective, minimize
from canter.search.lamcts import Explorer
from canter.search.partition import descend, upper_bound
from canter.search.surrogate import expected_improvement

neat = pytest.importorskip("neat")
WILD = """
[DefaultGenome]
node_add_prob = 0.9  # Networks soon grow deep.
conn_add_prob = 0.9
activation_options = tanh sigmoid relu elu identity clamped abs sin gauss
activation_mutate_rate = 0.5
response_mutate_rate = 0.5
response_mutate_power = 0.3
weight_init_stdev = 0.5
"""


class Discounting(neat.DefaultGenome):
    def configure_new(self, config):
        super().configure_new(config)
        self.discount = random.random()

    def configure_crossover(self, one, other, config, *rest):
        super().configure_crossover(one, other, config, *rest)
        self.discount = random.choice([one.discount, other.discount])

    def fitness_from(self, returns, lengths):
        return self.discount


def test_ars_steps_along_the_best_directions_by_the_spread_of_their_returns():
    fitness = np.array([5.0, 0.0, 1.0, 1.0, 2.0, 7.0])  # The second direction is the worst.
    step = ARS(n_delta=3, n_top=2).step(np.eye(3), fitness)
    np.testing.assert_allclose(step, np.array([4, 0, -6]) / (2 * 3), rtol=1e-6)


def test_the_first_points_are_a_latin_hypercube():
    points = Explorer(LAMCTS(ninits=10), 3, 0).ask(0)
    assert np.sort((points + 1) // 0.2, axis=0).T.tolist() == [list(range(10))] * 3


def test_the_tree_leads_to_the_good_region_unless_exploration_outweighs_it():
    assert upper_bound(np.array([1.0, 3.0]), 8, 0.5) == pytest.approx(2 + np.log(8) ** 0.5)
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (100, 2))
    values = 1.0 * (points[:, 0] > -0.5)
    for cp, value in ((0, 1), (100, 0)):
        leaf = descend(points, values, 80, "linear", cp)
        assert values[leaf.samples].mean() == pytest.approx(value, abs=0.1)
        assert leaf.holds(np.array([[-0.9, 0], [0.5, 0]])).tolist() == [value]
    assert descend(points, 0 * values, 10, "rbf", 1).path == []


def test_improvement_is_expected_near_the_top_and_not_at_a_known_low():
    points = np.linspace(-1, 1, 8)[:, None]
    gains = expected_improvement(points, -(points[:, 0] ** 2), np.array([[-1.0], [0.0], [0.7]]))
    assert gains[1] > 0.01 > 1e-6 > gains[[0, 2]].max()


@pytest.mark.parametrize("sampler", ["trust_region", "improvement"])
def test_lamcts_beats_random_search_on_ackley(sampler):
    box, calls = (np.full(20, -5.0), np.full(20, 10.0)), []
    found = minimize(lambda x: calls.append(x) or ackley(x), *box, 301, seed=0, sampler=sampler)
    drawn = np.random.default_rng(0).uniform(*box, (3000, 20))
    assert found.value == ackley(found.x) == found.values.min() < min(map(ackley, drawn))
    assert len(calls) == 301
    assert -5 <= np.min(calls) < np.max(calls) <= 10
    with pytest.raises(ConfigError, match="not finite"):
        minimize(lambda x: np.nan, [0], [1], 5)


def test_a_neat_policy_is_the_network_that_neat_python_builds(tmp_path):
    (tmp_path / "wild.ini").write_text(WILD)
    objective, rng = Objective("Acrobot-v1", normalize=False, seed=0), np.random.default_rng(0)
    before, searcher = (
        random.getstate(),
        NEAT(config_file=str(tmp_path / "wild.ini")).start(objective),
    )
    for round in range(20):
        batch = searcher.ask(round, Clock(0, 1))
        searcher.tell(np.array([float(len(genome.nodes)) for genome in searcher._genomes]))
    assert random.getstate() == before
    assert batch.graph.depth > 3
    for row, genome in enumerate(searcher._genomes):
        objective.policy_of(batch.rows([row])).save(tmp_path / "p.safetensors")
        policy, x = canter.load_policy(tmp_path / "p.safetensors"), rng.normal(size=(1, 6))
        wanted = neat.nn.FeedForwardNetwork.create(genome, searcher._config).activate(x[0])
        np.testing.assert_allclose(policy.output((x,))[0][0], wanted, atol=1e-4, rtol=1e-4)
    canter.export_onnx(policy, tmp_path / "p.onnx")


def test_a_genome_of_the_users_own_evolves():
    with canter.search.Search(
        NEAT(genome=Discounting, population=20),
        "CartPole-v1",
        budget=100,
        episodes=1,
        backend="serial",
        seed=0,
    ) as search:
        told = search.run()._told
    assert told[0].mean() < 0.7 < told[-1].mean() < 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[NEAT]\nfitness_criterion = min", "cannot be min"),
        ("[DefaultGenome]\nfeed_forward = False", "feed_forward = True"),
        ("[DefaultGenome]\nactivation_options = tanh cube", "unknown activation 'cube'"),
        ("[DefaultGenom]\nnum_hidden = 1", "Did you mean 'DefaultGenome'"),
        ("pop_size = 3", "no section headers"),
    ],
)
def test_a_bad_neat_file_is_named(text, message, tmp_path):
    (tmp_path / "my.ini").write_text(text)
    with pytest.raises(ConfigError, match=rf"my\.ini: .*{message}"):
        NEAT(config_file=str(tmp_path / "my.ini")).start(Objective("CartPole-v1"))
