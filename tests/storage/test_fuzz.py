"""Real files with random changes. Each gives a result or one line, within the caps."""

import copy
import itertools
import json
import os
import pickle
import zipfile

import jax
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import example, given, settings
from hypothesis import strategies as st

from canter import load_policy, tasks
from canter.errors import CanterError
from canter.sb3 import expressions
from canter.sb3.model_file import read_model
from canter.sb3.vec_wrappers import read_normalizer
from canter.sb3.zoo_folder import import_policy
from canter.storage.pickled import read_pickle
from canter.storage.yaml_files import parse_yaml
from canter.training.checkpoint_file import CheckpointFile, write_checkpoint
from tests.storage import forged
from tests.storage.caps import outcome
from tests.storage.forged import DATA, zipped

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 100))
fuzz = settings(max_examples=EXAMPLES)

scalars = st.sampled_from(
    [
        *(None, True, False, 0, 1, 2, 3, -1, 255, 10**6, 10**9, 2**63, 10**400),
        *(0.5, 1e308, float("inf"), float("nan"), "", "a\nb", "x" * 5000, "inf", "1e9"),
        *("Box", "Dict", "Discrete", "greedy", "deterministic", "nature", "uint8", "U99999999"),
    ]
)
keys = st.sampled_from(["0", "1", "type", "array", "scalar", "dict", "tuple", "encoder", "a\nb"])
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=5,
)


def places(value):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@st.composite
def changed_json(draw, document):
    """With one or two of its values, at any depth, replaced or left out."""
    document = copy.deepcopy(document)
    for _ in range(draw(st.integers(1, 2))):
        if found := list(places(document)):
            parent, key = found[draw(st.integers(0, len(found) - 1))]
            if draw(st.integers(0, 7)):
                parent[key] = draw(scalars | values)
            else:
                del parent[key]
    return document


@st.composite
def changed(draw, original, pieces):
    """Text or bytes with a few short stretches replaced."""
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(original)))
        piece = draw(pieces)
        stop = at + draw(st.sampled_from([len(piece), len(piece), 0, 1, 7]))
        original = original[:at] + piece + original[stop:]
    return original


def changed_bytes(original):
    return changed(original, st.binary(min_size=1, max_size=1) | st.just(b"\xff\xff\xff\x7f"))


def changed_text(original, *words):
    common = [*"()[]{},:#'\"\\\n\0 -.é\ud800", "1e999", "9" * 500 + "+1j", "0x" + "f" * 4000]
    repeated = [piece * 1100 for piece in ("(", "-", "[", ".a", "+1")]
    return changed(original, st.sampled_from([*common, *repeated, *words]))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "file.zip"


def act(policy):
    policy.observation_space.seed(0)
    mask = np.ones(sum(policy.actor.decoder.choices)) if policy.masked else None
    with np.errstate(all="ignore"):
        for deterministic in (True, False):
            observation = policy.observation_space.sample()
            policy.step(observation, action_mask=mask, deterministic=deterministic)


@fuzz
@given(
    changed_text(
        "dict(log_std_init=-2, net_arch=[dict(pi=[64], vf=(8, 8))], fn=nn.ReLU, x={'a': np.pi})",
        *("**", "*", "lambda:", "f'{", "f(", "{[]}", " if 1else ", "'\\d'"),
    )
    | st.text()
)
def test_the_zoos_expressions(text):
    outcome(expressions.parse, text, "policy_kwargs")


@fuzz
@given(
    changed_text(
        "a: &a {b: 1, c: [1e-3, no]}\nd:\n  <<: *a\n  e: 'text'\n  f: 2001-01-01\n",
        *(f"!!{tag} " for tag in ("int", "bool", "float", "binary", "set", "omap", "timestamp")),
        *("*a", "&a ", "<<: ", "? ", "- ", "%YAML 1.5\n---\n", "|\n"),
    )
)
def test_yaml(text):
    outcome(parse_yaml, text, "a.yaml")


@fuzz
@given(
    changed_text(
        "0 # start\n[2]\n(0,0,'!f&!n',0)\n(0,1,'f|(g&True)',ConstantRewardFunction(0.5))\n"
        "(1,2,'g',1)",
        *("!" * 390, "!(" * 130, "&", "|", "None", "f("),
    )
)
@example(f"0x{'f' * 4000}\n[2]\n(0,1,'a',0)")
@example(f"0\n[2]\n(0,1,'{'(' * 199}a{')' * 199}',0)")
def test_reward_machines(path, text):
    path.write_bytes(text.encode(errors="surrogatepass"))
    machine = outcome(tasks.RewardMachine.read, path)
    if not isinstance(machine, CanterError):
        outcome(machine.step, machine.initial, {"f"})
        outcome(machine.potentials, 0.9)


@fuzz
@given(changed_json([0, {0: {"a": 1}, 1: {"a": 2, "b": 0}}, [2]]), changed_json([[0, 1], [1, 1]]))
def test_automata(arguments, patterns):
    outcome(tasks.Automaton, *[*arguments, None, None][:3])
    outcome(tasks.Automaton.matching, patterns)


@given(st.lists(st.text("abc", min_size=1, max_size=4), min_size=1, max_size=4), st.text("abcd"))
def test_an_automaton_is_at_the_longest_prefix_that_the_tokens_end_with(patterns, tokens):
    automaton, state = tasks.Automaton.matching(patterns), 0
    prefixes = list(dict.fromkeys(x[:n] for x in patterns for n in range(len(x) + 1)))
    for seen in itertools.accumulate(tokens):
        state = automaton.step(state, seen[-1])
        assert prefixes[state] == max(filter(seen.endswith, prefixes), key=len)
        assert automaton.accepting[state] == seen.endswith(tuple(patterns))


POLICIES = {
    name: forged.policy_header(name)
    for name in sorted(str(x.relative_to(DATA)) for x in DATA.glob("format_[34]/*.safetensors"))
} | {
    name: forged.policy_header(name)
    for name in (f"checkpoint_1/{x}/policy.safetensors" for x in ("sac", "dqn"))
}


@settings(max_examples=3 * EXAMPLES)
@given(st.one_of(st.tuples(st.just(x), changed_json(POLICIES[x])) for x in POLICIES))
def test_policy_headers(path, forgery):
    policy = outcome(load_policy, forged.write_policy(path, *forgery))
    if not isinstance(policy, CanterError):
        outcome(act, policy)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoint") / "state"
    write_checkpoint(path, state(), {"a": (np.ones(2), np.float32(1)), "b": {1: ["text", None]}})
    return path


def state():
    return jax.device_put({"rows": np.eye(3, 2, dtype=np.float32), "steps": np.int32(4)})


@fuzz
@given(st.data())
def test_checkpoints(path, checkpoint, data):
    if data.draw(st.booleans()):
        tensors = forged.opened(checkpoint)[1]
        document = data.draw(changed_json(json.loads(tensors["notes"].tobytes())))
        forged.write_notes(path, tensors, document)
    else:
        path.write_bytes(data.draw(changed_bytes(checkpoint.read_bytes())))
    filled = outcome(lambda: CheckpointFile(path).fill(state()))
    if not isinstance(filled, CanterError):
        np.testing.assert_equal(*jax.device_get((filled, state())))


def test_the_files_that_are_changed_open_as_they_are(path):
    for name, header in POLICIES.items():
        act(load_policy(forged.write_policy(path, name, header)))
    for read, data in [
        (lambda path: read_model(path, {}), zipped(OURS)),
        (import_policy, with_tensors(TENSORS["archive/data.pkl"])),
        (read_normalizer, forged.vecnormalize()),
    ]:
        path.write_bytes(data)
        read(path)


def test_a_checkpoint_whose_header_gives_another_dtype_is_refused(path, checkpoint):
    path.write_bytes(checkpoint.read_bytes().replace(b'"I32"', b'"F32"'))
    assert "steps is float32" in str(outcome(lambda: CheckpointFile(path).fill(state())))


def test_a_policy_whose_header_gives_another_dtype_is_refused(path):
    path.write_bytes((DATA / "format_3/pole.safetensors").read_bytes().replace(b"F32", b"I32", 1))
    assert "floating-point" in str(outcome(load_policy, path))


EPISODES = forged.opened(DATA / "episodes_1.safetensors")


@fuzz
@given(changed_json(json.loads(EPISODES[0]["canter_episodes"])))
def test_recorded_episodes(path, header):
    safetensors.numpy.save_file(EPISODES[1], path, {"canter_episodes": json.dumps(header)})
    outcome(tasks.load_episodes, path)


def with_data(data):
    return zipped(forged.sb3_members(data))


def with_space(pickled):
    return with_data(forged.sb3_data() | {"observation_space": forged.serialized(pickled)})


def with_tensors(pickled):
    return zipped(forged.sb3_members(tensors=TENSORS | {"archive/data.pkl": pickled}))


TENSORS = forged.torch_members(forged.DQN)


@settings(max_examples=4 * EXAMPLES)
@given(
    changed_bytes(zipped(forged.sb3_members(), zipfile.ZIP_DEFLATED))
    | changed_json(forged.sb3_data()).map(with_data)
    | changed_bytes(pickle.dumps(forged.OBSERVATIONS, 4)).map(with_space)
    | changed_bytes(TENSORS["archive/data.pkl"]).map(with_tensors)
)
def test_sb3s_zips(path, data):
    path.write_bytes(data)
    policy = outcome(import_policy, path)
    if not isinstance(policy, CanterError):
        outcome(act, policy)


@fuzz
@given(
    changed_bytes(forged.vecnormalize())
    | changed_json(json.loads((DATA / "sb3_1/statistics.pkl").read_text())).map(
        lambda document: json.dumps(document).encode()
    )
)
def test_vecnormalize_files(path, data):
    path.write_bytes(data)
    outcome(read_normalizer, path)


with zipfile.ZipFile(DATA / "sb3_1/model.zip") as archive:
    OURS = {name: archive.read(name) for name in archive.namelist()}


@fuzz
@given(
    changed_bytes(zipped(OURS))
    | changed_json(json.loads(OURS["canter.json"])).map(
        lambda notes: zipped(OURS | {"canter.json": json.dumps(notes)})
    )
)
def test_our_own_zips(path, data):
    path.write_bytes(data)
    outcome(read_model, path, {})


plain = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(plain, st.integers(3, 5))
def test_plain_data_reads_as_python_pickled_it(path, value, protocol):
    path.write_bytes(pickle.dumps([value, value], protocol))
    with path.open("rb") as file:
        assert read_pickle(file) == [value, value]
