"""`validate`, `plan` and `apply`, on manifests as people save them."""

import json

import pytest
import yaml

from e2e.manifests import bearer, connector, secret, store, supply, workspace
from tests.support.directories import make_ui_workspaces, ui_document
from tests.support.observing import contents, server_names

BODIES = [secret("acme", token="marker"), workspace("team", about="2027-01-02"), bearer("acme", "team")]
CLEAN = yaml.safe_dump_all(BODIES)
ANCHORED = """\
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Secret
    metadata: &acme {name: acme, labels: {operator.nimblebrain.ai/source: "true"}}
    stringData:
      token: |
        marker
  - &ours
    apiVersion: operator.nimblebrain.ai/v1alpha1
    kind: Workspace
    metadata: {name: team}
    spec: {about: 2027-01-02, name: null}
  - <<: *ours
    kind: ConnectorInstall
    metadata: *acme
    spec:
      workspaceRef: {name: team}
      url: https://mcp.example.com/mcp  # a comment
      auth: {type: bearer, token: {key: &key acme.token}}
      secrets: [{key: *key, secretKeyRef: {name: acme, key: token}}]
""".replace("team}", "team}   ")
SAVED = {
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "empty documents": f"---\n# nothing\n---\n{CLEAN}---\n\n---\n".encode(),
    "other kinds": f"apiVersion: apps/v1\nkind: Deployment\n---\n{CLEAN}".encode(),
    "another group's Workspace": f"apiVersion: operator.example.ai/v1\nkind: Workspace\n---\n{CLEAN}".encode(),
    "JSON": json.dumps({"apiVersion": "v1", "kind": "List", "items": BODIES}, indent="\t").encode(),
    "anchors in a List": ANCHORED.replace("\n", "\r\n").encode(),
}
BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))
REFUSED = {
    "deep": ("[" * 100 + "]" * 100, ":1: nested deeper than the limit"),
    "endless": ("[" * 1_000_000, "nest"),
    "deep by alias": ("a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 999)), "nested deeper"),
    "alias bomb": (BOMB, "aliases expand to more than"),
    "loop": ("a: &a [*a]", "names no finished anchor"),
    "huge": ("#" * (33 << 20), "larger than the limit of 32 MiB"),
    "no separator": (CLEAN.replace("---\n", ""), "put --- between documents"),
    "tab": ("kind: Secret\nstringData:\n\ttoken: marker", ":3: not valid YAML"),
    "value with a bang": ("stringData: {token: !marker x}", "put it in quotes"),
    "value with a star": ("stringData: {token: *marker}", "in quotes"),
    "Latin-1": ("about: caf\xe9".encode("latin-1"), "save it as UTF-8"),
    "no kind": ("metadata: {name: a}", "write apiVersion and kind"),
    "nothing of ours": ("---\n", "no Workspace, ConnectorInstall or CredentialStore"),
    "wrong version": (CLEAN.replace("v1alpha1", "v1"), "write operator.nimblebrain.ai/v1alpha1"),
    "mistyped group": (CLEAN.replace("nimblebrain.ai/v1", "nimblebrian.ai/v1", 1), "write operator.nimblebrain.ai/"),
    "boolean to kubectl": (CLEAN.replace("'2027-01-02'", "n"), "spec.about: must be text"),
    "twice": (f"{CLEAN}---\n{CLEAN}", "also defined at <stdin>:1"),
    "unquoted label": (CLEAN.replace("'true'", "true"), "Secret/acme: it is used as a source"),
    "value under data": (CLEAN.replace("bWFya2Vy", "marker!"), "data.token: is not base64"),
    "misplaced field": (CLEAN.replace("spec:\n  about", "about"), "Workspace/team: about: unknown field"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_however_it_was_saved_it_means_the_same(shell, content):
    shell.apply(*BODIES)
    assert shell.run("plan", "-f", "-", "--prune", input=content).startswith("No changes")


@pytest.mark.parametrize(("content", "says"), REFUSED.values(), ids=REFUSED)
def test_bad_input_is_refused_with_its_cause_and_nothing_is_written(shell, content, says):
    before = contents(shell.work_dir)
    assert says in shell.run("apply", "-f", "-", "--prune", input=content, code=1)
    assert contents(shell.work_dir) == before


def test_errors_give_file_line_and_field_across_a_folder(shell, tmp_path):
    (tmp_path / "git/team").mkdir(parents=True)
    (tmp_path / "git/values.yaml").write_text("replicas: 1\n")
    (tmp_path / "git/team/a.yml").write_text(ANCHORED.replace("{key: &key acme.token}", "marker").replace("*key", "k"))
    output = shell.run("validate", "-f", tmp_path / "git", code=1)
    assert output.startswith(f"{tmp_path}/git/team/a.yml:21: ConnectorInstall/acme: spec.auth.token: a literal is not")


def test_validate_finds_what_resources_get_wrong_among_themselves(shell):
    assert "2 resources are valid" in shell.manifests("validate", *BODIES[1:])
    deliver = [{"kind": "tool", "tool": "a__b", "input": {"{{url}}": "x"}}]
    for body, says in (
        (bearer("rival", "team", key="acme.token"), "KeyConflict"),
        (connector("twin", "team", serverName="acme"), "ServerNameConflict"),
        (workspace("w", notifications={"routes": [{"id": "r", "deliver": deliver}]}), "the only placeholders are"),
        (secret("acme", token="a\nmarker"), "InvalidSecretValue"),
    ):
        assert says in shell.manifests("validate", *BODIES[1:], body, code=1)


def test_manifests_of_two_namespaces_need_one_to_be_chosen(shell):
    bodies = [workspace("team") | {"metadata": {"name": "team", "namespace": namespace}} for namespace in ("a", "b")]
    assert "--namespace" in shell.manifests("validate", *bodies, code=1)
    assert "1 resources" in shell.manifests("validate", *bodies, options=("-n", "b"))


def test_plan_shows_a_diff_with_no_values_and_needs_neither_ring_nor_secrets(shell):
    make_ui_workspaces(shell.work_dir, shell.files, 1)
    team = ui_document(0)["id"]
    shell.apply(
        secret("s", token="marker"), workspace("team", adopt=team), bearer("example", "team", source="s", adopt=True)
    )
    before, shell.ring = contents(shell.work_dir, without=()), None
    bodies = (
        workspace("team", adopt=team, about="New"),
        bearer("literal", "team", adopt=True),
        store(secrets=[supply("k", "s")]),
    )

    assert "Not in these manifests, and kept: ConnectorInstall/example" in shell.manifests("plan", *bodies)
    assert shell.manifests("plan", *bodies, options=("--prune",)).splitlines() == [
        f"~ workspace team ({team})",
        "    - connectors.example",
        '    ~ connectors.literal.url = "https://mcp.example.com/mcp"',
        '    ~ connectors.literal.transport.auth.token = {"ref": "credential", "key": "literal.token"}',
        '    + connectors.literal.transport.type = "streamable-http"',
        '    + connectors.literal.oauthScope = "workspace"',
        '    ~ about = "New"',
        "    - hooks.example/vendor",
        "    - notifications.cursors",
        "    + key literal.token (from Secret literal/token)",
        "    - key example.token",
        "    # ConnectorInstall/literal: connector literal was updated",
        "    # ConnectorInstall/example: Uninstalled connector example. Keys removed: example.token. Keys kept: none",
        "~ scope instance",
        "    + key k (from Secret s/token)",
        "Keys to delete: team/example.token",
        "Runtime restart: needed for connector example in team, connector literal in team, instance key k",
    ]
    assert contents(shell.work_dir, without=()) == before


def test_apply_beside_a_running_runtime_waits_for_its_restart(shell):
    shell.apply(*BODIES)
    scope = f"workspace:{shell.home('team').name}"
    repointed = (*BODIES[:2], bearer("acme", "team", key="new"))
    output = shell.manifests("apply", *repointed)
    assert ("- key acme.token (after the restart)" in output, "--restarted" in output) == (True, True)
    assert shell.files.keys(scope) == ["acme.token", "new"]
    shell.manifests("apply", *repointed, options=("--restarted",))
    assert shell.files.keys(scope) == ["new"]


def test_only_prune_removes_what_the_manifests_leave_out(shell):
    shell.apply(*BODIES, workspace("other"), workspace("kept", deletionPolicy="Retain"))
    other, kept = shell.home("other"), shell.home("kept")
    shell.apply(connector("more", "team"))
    assert (server_names(shell.document("team")), other.exists()) == (["acme", "more"], True)
    assert f"- workspace other ({other.name}), archived" in shell.apply(*BODIES, options=("--prune",))
    assert server_names(shell.document("team")) == ["acme"]
    assert [(shell.work_dir / "archived" / home.name).exists() for home in (other, kept)] == [True, False]


def test_a_secret_from_another_namespace_is_no_source(shell):
    placed = [body | {"metadata": body["metadata"] | {"namespace": ns}} for body, ns in zip(BODIES, "abb", strict=True)]
    assert "span namespaces a, b" in shell.apply(*placed, code=1)


def test_json_with_an_escaped_emoji_reads_as_written(shell):
    shell.run("apply", "-f", "-", input=json.dumps(workspace("team", about="🚀 \\ud83d\\ude80")))
    assert shell.document("team")["about"] == "🚀 \\ud83d\\ude80"


def test_a_linked_folder_is_read_once(shell, tmp_path):
    for folder in ("manifests", "base"):
        (tmp_path / folder).mkdir()
    (tmp_path / "base/team.yaml").write_text(CLEAN)
    for name, target in {"a": "base", "b": "base", "loop": "manifests"}.items():
        (tmp_path / "manifests" / name).symlink_to(tmp_path / target)
    assert "2 resources are valid" in shell.run("validate", "-f", tmp_path / "manifests")


def test_two_workspaces_cannot_adopt_one_directory(shell):
    twins = (workspace(name, adopt="ws_" + "a" * 16) for name in ("one", "two"))
    assert "Workspace/two: WorkspaceConflict: Workspace/one adopts" in shell.manifests("validate", *twins, code=1)


def test_a_number_that_becomes_a_boolean_is_a_change(shell):
    for flag in (1, True):
        route = {"id": "r", "deliver": [{"kind": "tool", "tool": "a__b", "input": {"flag": flag}}]}
        team = workspace("team", members=[{"userId": "u", "role": "admin"}], notifications={"routes": [route]})
        assert "No changes" not in shell.apply(team, options=("--route-author", "u"))
        assert shell.document("team")["notifications"]["routes"][0]["deliver"][0]["input"]["flag"] is flag


def test_apply_says_when_it_stores_plaintext(shell):
    assert "plaintext" not in shell.apply(*BODIES)
    shell.work_dir, shell.ring = shell.work_dir / "other", None
    shell.work_dir.mkdir()
    assert "stored in plaintext" in shell.apply(*BODIES)


def test_an_apply_that_fails_part_way_does_not_claim_that_nothing_changed(shell):
    shell.apply(workspace("team"))
    output = shell.run("apply", "-f", "-", input=CLEAN, launcher=["prlimit", "--fsize=100"], code=1)
    assert ("stopped part-way" in output, "No changes" in output) == (True, False)
