import os
import subprocess

import pytest

from canter.revision import git_revision


def git(*arguments):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder):
    folder.mkdir(exist_ok=True)
    (folder / "env.py").write_text("a = 1\n")
    (folder / ".gitattributes").write_text("*.py filter=x=y\n")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "a"]):
        git("-C", folder, *arguments)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    commit(tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def test_the_revision_is_the_commit_and_says_if_tracked_files_changed(checkout):
    head = git("rev-parse", "HEAD")
    os.utime("env.py", (1, 1))
    (checkout / "untracked").touch()
    assert git_revision() == head
    (checkout / "env.py").write_text("a = 2\n")
    assert git_revision() == f"{head}-dirty"


def test_outside_a_checkout_there_is_no_revision(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.chdir(tmp_path)
    assert git_revision() is None


@pytest.mark.parametrize("place", [".", "inner"])
@pytest.mark.parametrize(
    "key", ["core.fsmonitor", "filter.x=y.clean", "filter.x=y.process", "hook"]
)
def test_nothing_that_a_checkout_or_its_submodule_names_is_run(checkout, key, place):
    commit(checkout / "inner")
    git("add", "inner")
    git("commit", "-m", "b")
    head, marker = git("rev-parse", "HEAD"), checkout.parent / "marker"
    if key == "hook":
        (hook := checkout / place / ".git/hooks/post-index-change").parent.mkdir(exist_ok=True)
        hook.write_text(f"#!/bin/sh\ntouch {marker}\n")
        hook.chmod(0o755)
    else:
        git("-C", place, "config", key, f"touch {marker}; false")
    os.utime(checkout / place / "env.py", (1, 1))
    assert git_revision() == head
    assert not marker.exists()
    subprocess.run(["git", "status"], capture_output=True, check=False)
    assert marker.exists()
