"""Specs that change, files that drift, and what belongs to the UI."""

import json
import os
import stat
import subprocess
import sys

import yaml

from e2e.manifests import bearer, connector, secret, supply, workspace
from e2e.site import COMMAND, ROOT, RUNTIME
from e2e.standin.echo import EchoServer
from e2e.waiting import wait_for
from tests.support.directories import make_ui_workspaces
from tests.support.observing import barrier, edit_json, server_names, snapshot, ticks, wait_event


def restart_by_hand(site):
    boots = site.node.boots
    site.plane.kubectl("rollout", "restart", f"deployment/{RUNTIME}", "-n", site.namespace)
    site.node.wait_ready(boots + 1)


def go_manual(site):
    site.stop_operator()
    site.start_operator("--restart", "manual")


def test_drift_in_fields_rows_values_and_modes_is_repaired_with_a_warning(alone):
    members = [{"userId": "u", "role": "admin"}]
    alone.deploy(secret("acme", token="v", other="o"), workspace("team", name="Team", members=members))
    alone.deploy(bearer("acme", "team", secrets=[supply("acme.token", "acme"), supply("second", "acme", "other")]))
    home = alone.home("team")
    from_runtime = {"ui": {"name": "Acme"}, "skillsLock": [{"sha": "1"}]}

    def meddle(document):
        document.update(name="Changed", about="the UI's own", members=[*members, {"userId": "x", "role": "admin"}])
        document["connectors"][0].update(from_runtime, url="https://elsewhere.example.com")

    sealed = (home / "credentials/secrets/second").read_bytes()
    edit_json(home / "workspace.json", meddle)
    (home / "credentials/secrets/acme.token").write_text("v")
    for path in (home / "credentials/secrets/second", home / "credentials/secrets", home):
        path.chmod(0o2770 if path.is_dir() else 0o660)

    for what in ("name, members", "connector acme", "key acme.token", "the file mode of second", "credentials/secrets"):
        assert wait_event(alone, "DriftRepaired", what)["type"] == "Warning"
    document = alone.document("team")
    assert (document["name"], document["about"], document["members"]) == ("Team", "the UI's own", members)
    assert (from_runtime | {"url": "https://mcp.example.com/mcp"}).items() <= document["connectors"][0].items()
    assert (home / "credentials/secrets/acme.token").read_bytes().startswith(b"NBS1.")
    assert (home / "credentials/secrets/second").read_bytes() == sealed
    assert stat.S_IMODE((home / "credentials/secrets/second").stat().st_mode) == 0o600
    assert home.stat().st_mode & 0o777 == 0o700


def test_a_repointed_row_keeps_its_old_key_until_the_restart(running, vendor):
    running.deploy(
        secret("s", token="v"), workspace("team"), bearer("acme", "team", key="old", source="s", url=vendor.url)
    )
    go_manual(running)
    running.apply(bearer("acme", "team", key="new", source="s", url=vendor.url))
    running.wait("ConnectorInstall", "acme", "AwaitingRestart")
    running.wait_store("AwaitingRestart", "kubectl rollout restart", pendingRestart=["connector acme in team"])
    assert running.node.call(running.workspace_id("team"), "acme")["headers"]["authorization"] == "Bearer v"

    restart_by_hand(running)
    running.wait("ConnectorInstall", "acme")
    assert (running.value("team", "old"), running.value("team", "new")) == (None, "v")


def test_when_a_row_moves_to_another_origin_neither_host_sees_the_others_credential(running, vendor):
    running.deploy(secret("a", token="first"), workspace("team"), bearer("acme", "team", source="a", url=vendor.url))
    team = running.workspace_id("team")
    running.node.call(team, "acme")
    running.files().put(f"workspace:{team}", "mcp-oauth.acme.tokens", "{}")
    go_manual(running)
    with EchoServer() as successor:
        running.apply(bearer("acme", "team", source="b", url=successor.url))
        running.wait("ConnectorInstall", "acme", "SecretNotFound")
        assert running.document("team")["connectors"][0]["url"] == vendor.url
        running.apply(secret("b", token="second"))
        running.wait("ConnectorInstall", "acme", "AwaitingRestart", "moving to another host")
        running.apply(secret("b", token="third"))
        barrier(running)
        running.node.call(team, "acme")
        assert running.files().keys(f"workspace:{team}") == []

        # With the operator away, nothing can swap the value between the two boots.
        running.stop_operator()
        restart_by_hand(running)
        running.node.call(team, "acme")
        running.start_operator()
        running.wait("ConnectorInstall", "acme")
        running.node.call(team, "acme")
        assert {request["authorization"] for request in vendor.requests} == {"Bearer first"}
        assert {request["authorization"] for request in successor.requests} == {"Bearer third"}


def test_a_row_from_the_ui_is_taken_over_only_with_adopt(running, vendor):
    running.deploy(secret("acme", token="new"), workspace("team"))
    team, boots = running.workspace_id("team"), running.node.boots
    auth = {"type": "bearer", "token": {"ref": "credential", "key": "acme.token"}}
    running.node.manage(team, "set_secret", key="acme.token", value="typed")
    running.node.manage(team, "install", row={"url": vendor.url, "serverName": "acme", "transport": {"auth": auth}})
    running.apply(bearer("acme", "team", url=vendor.url))
    running.wait("ConnectorInstall", "acme", "ServerNameConflict", "adopt: true")
    assert running.value("team", "acme.token") == "typed"
    running.delete("ConnectorInstall", "acme")
    assert server_names(running.document("team")) == ["acme"]

    running.deploy(bearer("acme", "team", url=vendor.url, adopt=True))
    assert running.node.call(team, "acme")["headers"]["authorization"] == "Bearer new"
    assert running.node.boots == boots


def test_a_workspace_has_one_owner(alone):
    alone.deploy(workspace("first", deletionPolicy="Retain"))
    first = alone.workspace_id("first")
    alone.apply(workspace("second", adopt=first), workspace("typo", adopt="ws_" + "0" * 16))
    alone.wait("Workspace", "second", "WorkspaceConflict", "Workspace/first")
    alone.wait("Workspace", "typo", "WorkspaceNotFound", "check the id")
    alone.delete("Workspace", "first")
    assert alone.wait("Workspace", "second")["workspaceId"] == first


def test_a_catalog_change_reaches_its_installs_and_a_broken_catalog_uninstalls_nothing(site, tmp_path):
    catalog = tmp_path / "catalog"
    catalog.mkdir()

    def publish(url):
        meta = {"auth": "provider", "providerAuth": {"provider": "credential", "config": {"key": "db.url"}}}
        entry = {
            "name": "com.acme/db",
            "description": "Db",
            "version": "1",
            "_meta": {"ai.nimblebrain/connector": meta},
        }
        (catalog / "a.json").write_text(json.dumps([entry | {"remotes": [{"type": "sse", "url": url}]}]))

    publish("https://db.example.com/v1")
    site.start_operator("--catalog-dir", catalog)
    install = connector("db", "team", catalogId="com.acme/db", secrets=[supply("db.url", "s")])
    site.deploy(secret("s", token="one"), workspace("team"), install)
    publish("https://db.example.com/v2")
    wait_for(lambda: site.document("team")["connectors"][0]["url"].endswith("/v2"), "the new URL")

    (catalog / "a.json").write_text("[{")
    site.wait("ConnectorInstall", "db", "CatalogEntryNotFound", "a.json:")
    site.apply(secret("s", token="two"))
    site.wait_value("team", "db.url", "two")
    assert server_names(site.document("team")) == ["com-acme-db"]


def test_an_export_applied_to_a_cluster_changes_no_byte_and_restarts_nothing(site):
    make_ui_workspaces(site.work_dir, site.files(), 50)
    site.start_runtime()
    before = snapshot(site.work_dir / "workspaces")
    exported = subprocess.run([*COMMAND, "export", "--work-dir", site.work_dir], capture_output=True, text=True, env={})
    assert exported.returncode == 0
    assert "marker" not in exported.stdout + exported.stderr
    assert exported.stderr.count("connector 'literal' of workspace") == 50

    site.start_operator()
    site.plane.kubectl("apply", "-n", site.namespace, "-f", "-", input=exported.stdout)
    bodies = list(yaml.safe_load_all(exported.stdout))
    assert len(bodies) == 50 * 5
    for body in bodies:
        site.wait(body["kind"], body["metadata"]["name"])
    ticks(site)
    site.wait_store()
    assert snapshot(site.work_dir / "workspaces", without=[".nimblebrain-operator.json"]) == before
    assert site.node.boots == 1


def test_unlabelled_secrets_do_not_move_peak_memory(alone):
    def peak():
        with open(f"/proc/{alone.operator.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))

    barrier(alone)
    before = peak()
    for number in range(300):
        alone.api.post(alone.path("Secret"), secret(f"big-{number}", labelled=False, blob=os.urandom(1_000_000)))
    barrier(alone)
    watching = peak()
    alone.stop_operator()
    alone.start_operator()
    barrier(alone)
    assert max(watching, peak()) - before < 5 * 1024
    alone.api.delete(alone.path("Secret"))


def test_a_secret_that_comes_back_while_a_pass_finds_it_missing_ends_ready(site):
    site.start_operator(command=["env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "tests.support.slow_pass", "acme"])
    site.apply(source := secret("acme", token="v"))
    site.deploy(workspace("team"), bearer("acme", "team"))
    ticks(site)
    site.delete("Secret", "acme")
    wait_for(lambda: "holding the pass" in site.logs(), "a pass that finds the Secret missing")
    site.apply(source)
    wait_for(lambda: site.logs().partition("holding the pass")[2].count("Pass over team") > 1, "a second pass")
    site.wait("ConnectorInstall", "acme")
