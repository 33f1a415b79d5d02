import errno
import os

import pytest

from canter import ConfigError
from canter.runs import claim, new_run_folder
from canter.storage.atomic import write_atomically
from canter.storage.yaml_files import read_yaml, write_yaml


def read(tmp_path, data):
    (tmp_path / "a.yaml").write_bytes(data)
    return read_yaml(tmp_path / "a.yaml")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("1e6", 1e6),
        ("1_000_000", 10**6),
        ("1.0e6", 1e6),
        ("no", False),
        ("On", True),
        ("'no'", "no"),
    ],
)
def test_values_read_as_people_mean_them(tmp_path, text, value):
    assert read(tmp_path, f"x: {text}".encode()) == {"x": value}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_from_windows_read_the_same(tmp_path, encoding):
    assert read(tmp_path, "a: é\r\nb: 2\r\n".encode(encoding)) == {"a": "é", "b": 2}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a: 1\na: 2", "line 2.*duplicate key"),
        (b"a: 1\n\tb: 2", "line 2"),
        (b"\n", "is empty"),
        (b"a=1", "expected lines such as"),
        (b"a: !!python/object/apply:os.getcwd []", "line 1.*constructor"),
        (b"a: &a [*a]", "more than"),
        (b"#" * 1_000_001, "bytes at most"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, data, cause):
    with pytest.raises(ConfigError, match=f"a.yaml.*{cause}"):
        read(tmp_path, data)


def test_text_stays_text_when_written(tmp_path):
    data = {"z": "no", "y": "1e3", "x": 1e-5, "w": "a: b", "v": None}
    write_yaml(tmp_path / "a.yaml", data)
    assert list(read_yaml(tmp_path / "a.yaml").items()) == list(data.items())


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_atomically(tmp_path / "file", b"new")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", b"old")]


def test_run_folders_are_numbered_and_safely_named(tmp_path):
    ids = ["ALE/Pong-v5", "ALE/Pong-v5", "my.envs:Maze", "../up"]
    names = [new_run_folder(tmp_path, "ppo", env).relative_to(tmp_path).as_posix() for env in ids]
    assert names == ["ppo/ALE-Pong-v5_1", "ppo/ALE-Pong-v5_2", "ppo/my.envs-Maze_1", "ppo/up_1"]


def test_a_folder_is_claimed_by_one_run_at_a_time(tmp_path):
    with claim(tmp_path), pytest.raises(ConfigError, match="in use"), claim(tmp_path):
        pass
