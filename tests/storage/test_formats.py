import jax
import numpy as np
import pytest

from canter import ConfigError, PolicyFileError, load_policy
from canter.storage import formats
from canter.storage.formats import Format
from canter.training import checkpoint_file
from tests.probes import ROOT
from tests.storage import forged

STEPS = (lambda old: old | {"b": old["a"]}, lambda old: {"c": old["b"] + 1})
NOTE = Format("note", ConfigError, oldest=2, migrations=STEPS)


def test_a_document_takes_each_migration_after_its_version_in_order():
    documents = {2: {"a": 1}, 3: {"b": 1}, 4: {"c": 2}}
    assert [NOTE.read(each, version, "n") for version, each in documents.items()] == [{"c": 2}] * 3


@pytest.mark.parametrize(
    ("version", "message"),
    [
        (5, "has note format 5, and this canter reads 2 to 4. Upgrade canter."),
        (1, "has note format 1, and this canter reads 2 to 4. No release wrote that format."),
        ("3", "has note format '3'"),
        (2, "is damaged or not a note file: it lacks 'a'."),
    ],
)
def test_what_cannot_be_read_is_named(version, message):
    with pytest.raises(ConfigError, match=f"^n.txt {message}"):
        NOTE.read({}, version, "n.txt")


def test_policies_from_before_the_first_release_are_refused(tmp_path):
    name = "format_3/pole.safetensors"
    forged.write_policy(tmp_path / "p", name, forged.policy_header(name) | {"format": 2})
    with pytest.raises(PolicyFileError, match="policy format 2"):
        load_policy(tmp_path / "p")


def test_the_docs_give_the_version_of_every_format():
    rows = (ROOT / "docs/formats.md").read_text().lower().replace("`", "")
    for kind in vars(formats).values():
        if isinstance(kind, Format):
            assert f"| {kind.name.lower()} | {kind.version} |" in rows


@pytest.mark.parametrize("before", [0, 1])
def test_rows_that_a_checkpoint_left_out_are_written_only_if_they_must_be(
    before, tmp_path, monkeypatch
):
    def overwrite(array, piece, start):
        starts.append(int(start))
        return real(array, piece, start)

    starts, real = [], checkpoint_file._overwrite
    monkeypatch.setattr(checkpoint_file, "_overwrite", overwrite)
    monkeypatch.setattr(checkpoint_file, "_CHUNK_BYTES", 16)
    saved = np.uint8(np.arange(64) < 20)
    checkpoint_file.write_checkpoint(tmp_path / "state", [saved], {})
    new = jax.device_put([np.full(64, before, np.uint8)])
    np.testing.assert_array_equal(
        checkpoint_file.CheckpointFile(tmp_path / "state").fill(new), [saved]
    )
    assert starts == ([0, 16, 32, 48] if before else [0, 16])
