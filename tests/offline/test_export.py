"""`export`."""

import subprocess

import yaml

from e2e.manifests import bearer, connector, secret, workspace
from e2e.site import COMMAND
from tests.support.directories import make_ui_workspaces, ui_document, write_workspace
from tests.support.observing import contents


def exported(shell, *options):
    command = [*COMMAND, "export", "--work-dir", shell.work_dir, *options]
    result = subprocess.run(command, env={}, capture_output=True, text=True, check=True)
    return list(yaml.safe_load_all(result.stdout)), result.stderr


def names(bodies):
    return sorted(body["metadata"]["name"] for body in bodies)


def test_export_leaves_out_whatever_may_be_a_credential_and_applies_with_no_change(shell):
    token = "marker0a1b2c3d4e5f6a7b8c9d0e1f"
    suspects = {
        "query": {"url": "https://a.example.com/mcp?api_key=marker"},
        "path": {"url": f"https://a.example.com/s/{token}/mcp"},
        "userinfo": {"url": "https://u:marker@a.example.com/"},
        "header": {"transport": {"headers": {"x-auth": "marker"}}},
        "opaque": {"transport": {"headers": {"x-account": token}}},
        "dsn": {"transport": {"headers": {"x-db": "postgres://u:marker@db/app"}}},
        "client": {"oauthClient": {"clientId": "a", "clientSecret": "marker"}},
        "brokered": {"brokered": {"provider": "composio", "connectorId": "x"}},
        "Odd_Name": {},
    }
    document = ui_document(0)
    document["connectors"] += [
        {"url": "https://a.example.com/", "serverName": name} | row for name, row in suspects.items()
    ]
    make_ui_workspaces(shell.work_dir, shell.files, 3)
    write_workspace(shell.work_dir, document)
    output = shell.run("export")
    manifests, _, notes = output.partition("Left unmanaged")
    assert [name for name in suspects if f"connector {name!r}" not in notes] == []
    names = [body["metadata"]["name"] for body in yaml.safe_load_all(manifests) if body["kind"] == "Workspace"]
    assert (names[:2], len(set(names))) == (["product", "ber-caf"], 3)

    before = contents(shell.work_dir)
    assert "Runtime restart: not needed" in shell.run("apply", "-f", "-", input=manifests)
    assert contents(shell.work_dir, without=[".nimblebrain-operator.json", ".nimblebrain-operator.lock"]) == before
    assert shell.run("export").startswith(output)


def test_export_of_a_managed_workspace_keeps_its_sources(shell):
    shell.apply(secret("acme", token="marker"), workspace("team"), bearer("acme", "team"))
    assert "No changes" in shell.manifests("plan", *exported(shell)[0])


def test_export_keeps_a_managed_route_whatever_it_looks_like(shell):
    route = {"id": "r", "deliver": [{"kind": "tool", "tool": "a__b", "input": {"dedup_key": "{{title}}"}}]}
    team = workspace("team", members=[{"userId": "u", "role": "admin"}], notifications={"routes": [route]})
    shell.apply(team, options=("--route-author", "u"))
    assert "No changes" in shell.manifests("plan", *exported(shell)[0], options=("--route-author", "u"))


def test_unmanaged_leaves_out_the_resources_that_exist(shell):
    row = {"url": "https://a.example.com/", "serverName": "typed"}
    home = write_workspace(shell.work_dir, ui_document(0) | {"connectors": [row]})
    shell.apply(secret("acme", token="marker"), workspace("team", adopt=home.name), bearer("acme", "team"))
    everything, notes = exported(shell)
    assert names(everything) == ["acme", "team", "team-typed"]
    assert "2 of these resources exist already" in notes
    [new], notes = exported(shell, "--unmanaged")
    assert (new["spec"]["workspaceRef"], new["spec"]["serverName"], notes) == ({"name": "team"}, "typed", "")


def test_a_workspace_that_was_let_go_does_not_take_the_name_of_its_successor(shell):
    shell.apply(workspace("team", deletionPolicy="Retain"), connector("c", "team"))
    shell.manifests("apply", workspace("other"), options=("--prune",))
    shell.apply(workspace("team"))
    assert len(set(names(exported(shell)[0]))) == 3


def test_a_workspace_with_an_older_id_is_named(shell):
    write_workspace(shell.work_dir, ui_document(0) | {"id": "ws_product"})
    assert exported(shell) == ([], "Left unmanaged: workspace ws_product: its id is in an older form\n")


def test_the_secret_of_an_exported_app_outlives_its_connector(shell):
    make_ui_workspaces(shell.work_dir, shell.files, 1)
    team, *installs = exported(shell)[0]
    shell.apply(team, *installs)
    assert "asana.client_secret (it is the secret of an OAuth app" in shell.apply(team, options=("--prune",))
    assert shell.files.keys(f"workspace:{ui_document(0)['id']}") == ["asana.client_secret"]
