"""The volume fails, or someone else writes to it. Values start with `marker-`, which the `site` fixture looks for."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.manifests import bearer, connector, secret, store, supply, workspace
from e2e.pod import UNSHARE
from e2e.site import COMMAND, ROOT
from e2e.standin import codec
from e2e.waiting import wait_for
from tests.support.observing import barrier, contents, edit_json, server_names, ticks

RECORD = ".nimblebrain-operator.json"
# Root reads anything, unless it gives that up.
WITHOUT_OVERRIDE = (
    ["/usr/bin/env", "setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
)


def two_teams(site):
    for team in ("hurt", "fine"):
        site.deploy(secret(team, token="marker-one"), workspace(team), bearer(team, team))
    edit_json(site.home("hurt") / "workspace.json", lambda d: d.update(hooks={"hurt/v": {"deliveryId": "marker-hook"}}))


def assert_the_other_goes_on(site):
    site.apply(secret("fine", token="marker-two"), secret("hurt", token="marker-two"))
    site.wait_value("fine", "fine.token", "marker-two")
    site.deploy(connector("more", "fine"))


@pytest.fixture
def small_volume(site):
    """A 1 MiB file system in a mount namespace of its own, reached through the process that holds it."""
    script = f'mount -t tmpfs -o size=1m tmpfs "{site.work_dir}" && echo mounted && exec cat'
    unshare = [*UNSHARE, "sh", "-c", script]
    with subprocess.Popen(unshare, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        if holder.stdout.readline() != "mounted\n":
            pytest.skip("this machine does not allow a mount namespace")
        inside, site.work_dir = site.work_dir, Path(f"/proc/{holder.pid}/root{site.work_dir}")
        enter = [
            "nsenter",
            "-t",
            str(holder.pid),
            "-m",
            *([] if os.geteuid() == 0 else ["-U", "--preserve-credentials"]),
        ]
        yield lambda *command: subprocess.run([*enter, *command, inside], check=True)
        site.kill_operator()


def test_a_full_disk(site, small_volume):
    site.start_operator()
    two_teams(site)
    with contextlib.suppress(OSError):
        (site.work_dir / "ballast").write_bytes(bytes(2 << 20))
    before = contents(site.work_dir)
    site.apply(secret("hurt", token="marker-two"), workspace("new"))
    site.wait("ConnectorInstall", "hurt", "VolumeError", "free space on the volume")
    site.wait("Workspace", "new", "VolumeError", "free space on the volume")
    site.stop_operator()
    assert contents(site.work_dir) == before

    site.start_operator()
    (site.work_dir / "ballast").unlink()
    site.wait_value("hurt", "hurt.token", "marker-two")
    site.wait("Workspace", "new")
    assert len(list((site.work_dir / "workspaces").iterdir())) == 3


def test_a_read_only_volume(site, small_volume):
    site.start_operator()
    two_teams(site)
    small_volume("mount", "-o", "remount,ro")
    site.apply(secret("hurt", token="marker-two"))
    site.delete("ConnectorInstall", "fine", wait=False)
    for name in ("hurt", "fine"):
        site.wait("ConnectorInstall", name, "VolumeError", "mount the volume read-write")
    small_volume("mount", "-o", "remount,rw")
    site.wait_value("hurt", "hurt.token", "marker-two")
    wait_for(lambda: site.get("ConnectorInstall", "fine") is None, "the uninstall to finish")


def test_an_empty_volume_in_place_of_the_real_one(site, small_volume):
    site.start_operator()
    two_teams(site)
    hurt, before = site.workspace_id("hurt"), contents(site.work_dir)
    small_volume("mount", "-t", "tmpfs", "tmpfs")
    assert site.operator.wait(30) == 1
    assert "no longer the volume that was locked" in site.logs()

    site.start_operator()
    site.wait("Workspace", "hurt", "WorkspaceMissing", "mount the right one")
    site.wait("ConnectorInstall", "hurt", "WorkspaceNotFound")
    assert not (site.work_dir / "workspaces").exists()
    site.stop_operator()
    small_volume("umount")
    site.start_operator()
    assert site.wait("ConnectorInstall", "hurt")["workspaceId"] == hurt
    assert contents(site.work_dir) == before


def test_an_unreadable_directory(site):
    site.start_operator(command=[*WITHOUT_OVERRIDE, *COMMAND])
    two_teams(site)
    home = site.home("hurt")
    home.chmod(0)
    site.wait("Workspace", "hurt", "VolumeError", "Permission denied")
    assert_the_other_goes_on(site)
    barrier(site)
    site.wait_store(says="no key is retirable", sealedFiles=None)
    home.chmod(0o700)
    site.wait_value("hurt", "hurt.token", "marker-two")


DAMAGE = {
    "cut short": ("workspace.json", lambda text: text[:-20], "is not valid JSON at line"),
    "byte order mark": ("workspace.json", lambda text: "\ufeff" + text, "byte order mark"),
    "huge": ("workspace.json", lambda text: text + " " * (17 << 20), "larger than the limit of 16 MiB"),
    "no rows": ("workspace.json", lambda text: json.dumps(json.loads(text) | {"connectors": None}), "list of objects"),
    "ownership": (RECORD, lambda text: text[:-20], "is damaged"),
    "newer ownership": (RECORD, lambda text: text.replace('"version": 1', '"version": 2'), "upgrade the operator"),
}


@pytest.mark.parametrize(("name", "damage", "says"), DAMAGE.values(), ids=DAMAGE)
def test_a_corrupt_file_stalls_its_own_workspace_and_is_never_overwritten(alone, name, damage, says):
    two_teams(alone)
    path = alone.home("hurt") / name
    alone.stop_operator()
    good = path.read_text()
    path.write_text(damage(good))
    before = contents(path.parent)
    alone.start_operator()
    for kind in ("Workspace", "ConnectorInstall"):
        alone.wait(kind, "hurt", "WorkspaceFileCorrupt", says)
    assert_the_other_goes_on(alone)
    barrier(alone)
    assert contents(path.parent) == before

    path.write_text(good)
    alone.wait_value("hurt", "hurt.token", "marker-two")
    alone.wait("Workspace", "hurt")


def test_a_corrupt_root_record_holds_restarts_while_workspace_values_flow(running):
    two_teams(running)
    running.stop_operator()
    (running.work_dir / RECORD).write_text("{")
    running.start_operator()
    running.wait_store("VolumeError", "is damaged")
    running.apply(secret("fine", token="marker-two"))
    running.wait_value("fine", "fine.token", "marker-two")
    (running.work_dir / RECORD).unlink()
    running.wait_store()


@pytest.mark.parametrize("link", ["workspace.json", "credentials", "credentials/secrets/hurt.token", "."])
def test_a_link_out_of_the_work_directory_is_never_followed(alone, tmp_path, link):
    two_teams(alone)
    path, outside = alone.home("hurt") / link, tmp_path / "outside"
    alone.stop_operator()
    outside.mkdir()
    path.rename(outside / "target")
    path.symlink_to(outside / "target")
    (alone.work_dir / "users").mkdir()
    (alone.work_dir / "users/u").symlink_to(outside)
    before = contents(outside)

    alone.start_operator()
    assert_the_other_goes_on(alone)
    if link.endswith("token"):
        alone.wait_value("hurt", "hurt.token", "marker-two")
        assert not path.is_symlink()
    else:
        alone.wait("Workspace", "hurt", "VolumeError", "links are never followed")
    alone.apply(store(users=[{"userId": "u", "secrets": [supply("k", "fine")]}]))
    alone.wait_store("VolumeError", "users/u")
    assert contents(outside) == before


def test_a_second_operator_is_kept_off_the_volume(alone):
    command = [*COMMAND, "run", "--namespace", "default", "--work-dir", alone.work_dir, "--plaintext", "--no-runtime"]
    result = subprocess.run(
        command, env={"KUBECONFIG": str(alone.kubeconfig)}, capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 1
    assert "another operator is working on" in result.stderr
    barrier(alone)


def test_with_a_ring_no_value_touches_the_disk_in_plaintext(site, tmp_path):
    """Every buffer that the operator hands to the file system is copied to a file of the test's."""
    spy = (
        f"import os; log = open({str(tmp_path / 'writes')!r}, 'wb', 0); real = os.write\n"
        "os.write = lambda fd, data: (log.write(data), real(fd, data))[1]\n"
        "from nimblebrain_operator.cli.app import main; main()"
    )
    site.start_operator(command=[sys.executable, "-c", spy])
    site.deploy(secret("s", token="marker-one"), workspace("team"), bearer("acme", "team", source="s"))
    site.deploy(store(secrets=[supply("k", "s")]))
    site.apply(secret("s", token="marker-two"))
    site.wait_value("team", "acme.token", "marker-two")
    written = (tmp_path / "writes").read_bytes()
    assert (written.count(b"NBS1.") >= 4, b"marker-" in written) == (True, False)


def test_no_write_of_a_rival_is_lost_through_a_thousand_updates_and_ours_all_land(alone):
    alone.deploy(workspace("team"))
    arguments = [sys.executable, "-m", "tests.support.rival", alone.work_dir, alone.workspace_id("team"), alone.ring[0]]
    with subprocess.Popen(arguments, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as rival:
        for update in range(1000):
            alone.patch("Workspace", "team", spec={"about": str(update)})
            alone.wait("Workspace", "team")
            assert rival.poll() is None
        alone.deploy(connector("last", "team"))
        wait_for(lambda: alone.document("team")["about"] == "999", "our last write to stand")
        written = int(rival.communicate()[0])
    wait_for(lambda: server_names(alone.document("team")) == ["last"], "our row to stand")
    assert (alone.document("team")["rivalWrites"], alone.document("team")["about"]) == (written, "999")
    assert written > 2000


def test_retain_lets_a_workspace_go_even_if_its_file_is_corrupt(alone):
    alone.deploy(workspace("team", deletionPolicy="Retain"))
    path = alone.home("team") / "workspace.json"
    path.write_text("{")
    alone.delete("Workspace", "team")
    assert path.read_text() == "{"


def test_an_archive_that_cannot_be_resealed_keeps_its_key_and_holds_up_nothing_else(site):
    site.start_runtime()
    site.start_operator(command=[*WITHOUT_OVERRIDE, *COMMAND])
    site.deploy(workspace("gone"), workspace("team"))
    gone = site.workspace_id("gone")
    site.files().put(f"workspace:{gone}", "k", "marker-one")
    site.delete("Workspace", "gone")
    directory = site.work_dir / "archived" / gone / "credentials/secrets"
    directory.chmod(0o500)
    site.set_ring(codec.generate_key(), site.ring[0])
    site.wait_store("VolumeError", "could not be re-sealed", retirableKeys=0, olderKeyFiles=1)
    site.apply(connector("acme", "team"))
    site.wait("ConnectorInstall", "acme")
    directory.chmod(0o700)
    site.wait_store(retirableKeys=1)


def test_an_instance_key_that_cannot_be_written_owes_no_restart(site):
    site.start_runtime()
    site.start_operator(command=[*WITHOUT_OVERRIDE, *COMMAND])
    site.wait_store(sealingKeyId=site.key_id())
    (site.work_dir / "credentials/secrets").chmod(0o500)
    boots = site.node.boots
    site.apply(secret("s", token="marker-one"), store(secrets=[supply("k", "s")]))
    site.wait_store("VolumeError", "Permission denied", pendingRestart=None)
    ticks(site)
    assert site.node.boots == boots
    (site.work_dir / "credentials/secrets").chmod(0o700)
    site.wait_store(sealedFiles=1)
    assert site.node.boots == boots + 1
