"""Sealing is one-way, whatever the moment at which the runtime turns it on."""

import pytest

from e2e.manifests import supply, workspace
from e2e.standin import codec
from e2e.standin.store import FileStore
from nimblebrain_operator.api.kinds import WORKSPACE
from nimblebrain_operator.apply.homes import Peers
from nimblebrain_operator.apply.workspaces import Workspaces
from nimblebrain_operator.errors import UserError
from nimblebrain_operator.plan.context import Context
from nimblebrain_operator.plan.draft import Desired
from nimblebrain_operator.store.directory import Directory
from nimblebrain_operator.store.names import INSTANCE
from nimblebrain_operator.store.seal import Sealer
from nimblebrain_operator.store.secret import Secret
from nimblebrain_operator.workdir.volume import Volume


@pytest.fixture
def volume(tmp_path):
    with Volume(tmp_path) as volume:
        volume.store.sealer = Sealer(plaintext=True)
        yield volume


@pytest.fixture
def runtime(tmp_path):
    return FileStore(tmp_path, codec.parse_ring(codec.generate_key()))


def test_plaintext_never_replaces_a_sealed_file(volume, runtime):
    runtime.put("instance", "k", "sealed")
    with volume.store.open(INSTANCE) as files, pytest.raises(UserError, match="is sealed"):
        files.put("k", Secret(b"plain"), "test")
    assert runtime.get("instance", "k") == "sealed"


def test_a_file_that_is_sealed_in_the_middle_of_a_plaintext_write_stays_sealed(volume, runtime, monkeypatch):
    FileStore(volume.path).put("instance", "k", "old")
    temp_file = Directory._temp_file

    def sweep_first(*arguments):
        runtime.sweep()
        return temp_file(*arguments)

    monkeypatch.setattr(Directory, "_temp_file", sweep_first)
    with volume.store.open(INSTANCE) as files, pytest.raises(UserError, match="is sealed"):
        files.put("k", Secret(b"new"), "test")
    assert runtime.path("instance", "k").read_text().startswith(codec.MAGIC)


def test_a_plaintext_pass_that_finds_its_value_sealed_waits(volume, runtime):
    team = WORKSPACE.parse(workspace("team", secrets=[supply("k", "s")]))
    desired, workspaces = Desired("team", team, (), {"s": {"token": Secret(b"v")}}), Workspaces(volume)

    def converge():
        return workspaces.converge(desired, Context(volume.store.sealer), Peers(bool, bool), confirmed=True)

    assert converge().verdicts[team.ref].reason == "Reconciled"
    runtime.sweep()
    outcome = converge()
    assert (outcome.verdicts[team.ref].reason, outcome.wrote) == ("AwaitingRestart", False)
