"""Small files that stand for huge things get one line, at once."""

import json
import pickle
import struct
import zipfile
import zlib

import numpy as np
import pytest
import safetensors.numpy
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from canter import load_policy, sb3, tasks
from canter.sb3 import zoo_config
from canter.sb3.zoo_folder import import_policy
from canter.storage.yaml_files import parse_yaml
from canter.training.checkpoint_file import CheckpointFile
from tests.storage import forged
from tests.storage.caps import outcome, refusal
from tests.storage.forged import DATA, DQN, sb3_data, sb3_members, serialized, zipped

POLE = "format_3/pole.safetensors"
BOX = {"type": "Box", "dtype": "float64", "low": 0, "high": 1}
CHOICE = {"type": "Discrete", "dtype": "int64", "start": 0}
HEADERS = {
    "Box": {"observation_space": BOX | {"shape": [30_000, 20_000]}},
    "empty Box": {"observation_space": BOX | {"shape": [0, 10**12]}},
    "Discrete": {"observation_space": CHOICE | {"n": 10**9}},
    "MultiBinary": {"action_space": {"type": "MultiBinary", "shape": [5 * 10**8]}},
    "MultiDiscrete": {
        "observation_space": CHOICE | {"type": "MultiDiscrete", "nvec": [2**62] * 4},
    },
    "many parts": {"action_space": {"type": "Tuple", "items": [BOX | {"shape": [10**6]}] * 999}},
    "hidden": {"hidden": [10**9, 10**9]},
    "critics": {"critic": [[1] * 10_000, 10_000]},
    "frames": {"origin": {"env": {"id": "CartPole-v1", "frame_stack": 10**9}}},
    "resize": {"origin": {"env": {"id": "CartPole-v1", "resize": [10**5, 10**5]}}},
    "deep": {"origin": {"env": {"kwargs": json.loads("[" * 200 + "]" * 200)}}},
}


@pytest.mark.parametrize("name", HEADERS)
def test_a_policy_header_cannot_describe_more_than_its_file_holds(name, tmp_path):
    path = forged.write_policy(tmp_path / "p", POLE, forged.policy_header(POLE) | HEADERS[name])
    assert f"{path} is too large to open" in refusal(load_policy, path)


def test_advisers_share_one_limit_and_json_has_a_depth(tmp_path):
    header = forged.policy_header(POLE)
    adviser = header | {"observation_space": BOX | {"shape": [10**6]}}
    for forgery in (header | {"advisers": [adviser] * 999}, "[" * 10**5 + "]" * 10**5):
        assert "too large" in refusal(
            load_policy, forged.write_policy(tmp_path / "p", POLE, forgery)
        )


def test_a_space_cannot_have_huge_elements(tmp_path):
    space = BOX | {"shape": [4], "dtype": "U99999999"}
    header = forged.policy_header(POLE) | {"observation_space": space}
    assert "not of numbers" in refusal(
        load_policy, forged.write_policy(tmp_path / "p", POLE, header)
    )


def doubling(form, first):
    lines = [f"a{n + 1}: &a{n + 1} {form.replace('@', f'*a{n}')}" for n in range(40)]
    return "\n".join([f"a0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    "text",
    [
        doubling("[@, @]", "[1]"),
        doubling("!!python/tuple [@, @]", "[1]"),
        doubling("!!pairs [a: @, b: @]", "[1]"),
        doubling("{<<: [@, @]}", "{a: 1}"),
        doubling("{? [@, @] : 1}", "1"),
        f"a: &a {'x' * 20_000}\nb: &b [{'*a, ' * 100}]\nc: [{'*b, ' * 100}]",
        "a: &a {<<: *a}",
        "a: " + "[" * 101 + "]" * 101,
        "a: 0x" + "f" * 5000,
    ],
    ids=["lists", "tuples", "pairs", "merges", "keys", "text", "circle", "deep", "number"],
)
def test_yaml_is_measured_with_its_aliases_written_out(text, tmp_path):
    (tmp_path / "a.yml").write_text(text)
    assert "more than" in refusal(zoo_config.read_file, tmp_path / "a.yml")


def test_modest_aliases_and_merge_keys_work():
    data = parse_yaml("a: &a {x: 1, y: &y [2]}\nb: &b {<<: *a, x: 3}\nc: {<<: *b, z: *y}", "text")
    assert data["c"] == {"x": 3, "y": [2], "z": [2]}


def expanding(name, declared=None):
    """A zip of 1 MB whose one member is a gigabyte of spaces."""
    packer = zlib.compressobj(9, wbits=-15)
    body = (packer.compress(b" " * 2**20) + packer.flush(zlib.Z_FULL_FLUSH)) * 1024 + packer.flush()
    data = bytearray(zipped({name: body}))
    for method in (8, data.rindex(b"PK\x01\x02") + 10):
        struct.pack_into("<H", data, method, zipfile.ZIP_DEFLATED)
        struct.pack_into("<I", data, method + 14, declared or 2**30)
    return bytes(data)


def with_pickle(pickled):
    return zipped(sb3_members(sb3_data() | {"observation_space": serialized(pickled)}))


def shared(make, value, depth=60):
    for _ in range(depth):
        value = make(value)
    return value


def with_space(space):
    return zipped(sb3_members(sb3_data(space)))


def with_tensors(shapes, numbers):
    return zipped(sb3_members(tensors=forged.torch_members(shapes, numbers)))


TUPLES = pickle.dumps(shared(lambda x: (x, x), ()), 2)[:-1]
ZIPS = {
    "a member expands": (lambda: expanding("data"), "may expand to"),
    "ours expands": (lambda: expanding("canter.json"), "may expand to"),
    "its size is a lie": (lambda: expanding("data", declared=2), "CRC"),
    "an inner zip expands": (
        lambda: zipped(sb3_members() | {"policy.pth": expanding("archive/data.pkl", 10**7)}),
        "may expand to",
    ),
    "bzip2": (lambda: zipped(sb3_members(), zipfile.ZIP_BZIP2), "neither stored nor deflated"),
    "many values": (
        lambda: zipped({"data": '{"a": [' + "[]," * 10**7 + "1]}"}, zipfile.ZIP_DEFLATED),
        "values",
    ),
    "views": (lambda: with_tensors({str(n): (10**6,) for n in range(99)}, 10**6), "repeat"),
    "an empty tensor": (lambda: with_tensors({"a": (0, 10**12)}, 9), "cut short"),
    "Discrete": (lambda: with_space(Discrete(10**9)), "elements"),
    "MultiBinary": (lambda: with_space(MultiBinary(10**9)), "elements"),
    "MultiDiscrete": (lambda: with_space(MultiDiscrete([10**9] * 2)), "elements"),
    "shared spaces": (
        lambda: with_space(shared(lambda x: Dict(a=x, b=x), Box(0, 1, (99_999,)), 8)),
        "stands for more than",
    ),
    "a far memo": (lambda: with_pickle(b"\x80\x02Nr\xff\xff\xff\x7f."), "cannot read"),
    "long bytes": (lambda: with_pickle(b"\x80\x05\x96" + struct.pack("<Q", 10**10)), "expected"),
    "a key to hash": (lambda: with_pickle(b"}" + TUPLES + b"Ns."), "a key of type tuple"),
    "a deep key": (lambda: with_pickle(b"})" + b"\x85" * 20_000 + b"Ns."), "a key of type tuple"),
}


@pytest.mark.parametrize("name", ZIPS)
def test_a_zip_is_refused_without_being_expanded(name, tmp_path):
    make, cause = ZIPS[name]
    (tmp_path / "m.zip").write_bytes(make())
    for read in (import_policy, sb3.DQN.load):
        message = refusal(read, tmp_path / "m.zip")
        assert "m.zip" in message and cause in message


def test_the_forged_model_imports_and_its_frame_stack_has_a_limit(tmp_path):
    (tmp_path / "m.zip").write_bytes(zipped(sb3_members()))
    (tmp_path / "m").mkdir()
    (tmp_path / "m/vecnormalize.pkl").write_bytes(forged.vecnormalize())
    policy = import_policy(tmp_path / "m.zip")
    assert policy.weights["actor.0.weight"].T.shape == DQN["q_net.q_net.0.weight"]
    (tmp_path / "m/config.yml").write_text("frame_stack: 1e9")
    assert "frame_stack" in refusal(import_policy, tmp_path / "m.zip", None, "CartPole-v1")


def test_a_stored_array_is_read_only_once(tmp_path):
    array = np.ones(10**6)
    document = {"notes": {"dict": [["a", [{"array": "0"}] * 999]]}, "shapes": {}}
    document["crc32"] = {"0": zlib.crc32(array)}
    assert "twice" in refusal(
        CheckpointFile, forged.write_notes(tmp_path / "c", {"0": array}, document)
    )
    header = json.dumps({"format": 1, "fields": {"observation": ["0"] * 999}})
    tensors = {"0": array, "lengths": np.array([10**6])}
    safetensors.numpy.save_file(tensors, tmp_path / "e", {"canter_episodes": header})
    assert "damaged" in refusal(tasks.load_episodes, tmp_path / "e")


def test_the_longest_patterns_make_an_automaton_at_once():
    automaton, state = outcome(tasks.Automaton.matching, [list(range(1000))]), 0
    for token in [0, 1, *range(1000)]:
        assert not automaton.accepting[state]
        state = automaton.step(state, token)
    assert automaton.accepting[state]


def test_a_file_without_an_end_is_not_read_to_it():
    assert "bytes at most" in refusal(tasks.RewardMachine.read, "/dev/zero")
    assert "cannot open" in refusal(load_policy, DATA)
