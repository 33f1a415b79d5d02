"""Stored files with parts replaced, and checksums that fit."""

import base64
import collections
import io
import json
import pickle
import sys
import types
import zipfile
import zlib
from unittest import mock

import numpy as np
import safetensors
import safetensors.numpy
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from tests.probes import ROOT

DATA = ROOT / "tests/data"
OBSERVATIONS = Dict(bits=MultiBinary(2), place=Box(-1, 1, (2,)))


def opened(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata(), safetensors.numpy.load_file(path)


def policy_header(name):
    return json.loads(opened(DATA / name)[0]["canter"])


def write_policy(path, name, header):
    tensors = opened(DATA / name)[1]
    text = header if isinstance(header, str) else json.dumps(header)
    checksum = zlib.crc32(text.encode())
    for key in sorted(tensors):
        checksum = zlib.crc32(tensors[key].tobytes(), checksum)
    safetensors.numpy.save_file(tensors, path, {"canter": text, "crc32": f"{checksum:08x}"})
    return path


def write_notes(path, tensors, document):
    text = json.dumps(document).encode()
    metadata = {"canter_checkpoint": "1", "crc32": str(zlib.crc32(text))}
    safetensors.numpy.save_file(tensors | {"notes": np.frombuffer(text, np.uint8)}, path, metadata)
    return path


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return data.getvalue()


def serialized(pickled):
    return {":serialized:": base64.b64encode(pickled).decode()}


def pickled_with(names, make, protocol):
    """A pickle that names classes of torch or SB3, which need not be installed."""
    modules, classes = {}, []
    for module, _, name in (each.rpartition(".") for each in names):
        for depth in range(module.count(".") + 1):
            parent = module.rsplit(".", depth)[0]
            modules.setdefault(parent, types.ModuleType(parent))
        classes.append(type(name, (), {"__module__": module}))
        setattr(modules[module], name, classes[-1])
    with mock.patch.dict(sys.modules, modules):
        return pickle.dumps(make(*classes), protocol)


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def torch_members(shapes, numbers=64):
    """The members of a `.pth` whose tensors are all views of one storage."""

    def tensors(rebuild, storage):
        return collections.OrderedDict(
            (name, Call(rebuild, ("storage", storage, "0"), 0, shape, (1,) * len(shape)))
            for name, shape in shapes.items()
        )

    names = "torch._utils._rebuild_tensor_v2", "torch.FloatStorage"
    values = np.linspace(-1, 1, numbers, dtype=np.float32).tobytes()
    return {"archive/data.pkl": pickled_with(names, tensors, 2), "archive/data/0": values}


def sb3_data(observations=OBSERVATIONS):
    """Of a linear DQN, whose tensors are `DQN`."""
    return {
        "policy_class": {"__module__": "stable_baselines3.dqn.policies"},
        "policy_kwargs": {"net_arch": []},
        "observation_space": serialized(pickle.dumps(observations, 4)),
        "action_space": serialized(pickle.dumps(Discrete(2), 4)),
        "num_timesteps": 5,
        "buffer_size": 9,
    }


DQN = {"q_net.q_net.0.weight": (2, 4), "q_net.q_net.0.bias": (2,)}


def sb3_members(data=None, tensors=None):
    pth = zipped(tensors or torch_members(DQN))
    return {"data": json.dumps(sb3_data() if data is None else data), "policy.pth": pth}


def vecnormalize():
    def make(wrapper, moments):
        normalizer, place = wrapper(), moments()
        vars(place).update(mean=np.zeros(2), var=np.ones(2))
        vars(normalizer).update(norm_obs=True, norm_reward=True, clip_obs=5.0, clip_reward=5.0)
        vars(normalizer).update(epsilon=1e-8, obs_rms={"place": place}, obs_keys={"place"})
        return normalizer

    names = "vec_env.vec_normalize.VecNormalize", "running_mean_std.RunningMeanStd"
    return pickled_with([f"stable_baselines3.common.{name}" for name in names], make, 4)
