"""Which keys the operator may take away, and when a new value has to wait."""

import pytest

from e2e.manifests import bearer, connector, secret, store, supply, workspace
from tests.support.observing import edit_json

SOURCE = secret("s", token="marker-one")
ELSEWHERE = "https://elsewhere.example.com/mcp"


def scope(shell):
    return f"workspace:{shell.home('team').name}"


def test_a_key_from_the_ui_outlives_an_entry_that_never_wrote_it(shell):
    shell.apply(workspace("team"))
    for label in (scope(shell), "user:u"):
        shell.files.put(label, "k", "marker-typed")
    typo = [supply("k", "mistyped")]
    bodies = (workspace("team", secrets=typo), connector("c", "team", secrets=typo))
    assert "SecretNotFound" in shell.apply(*bodies, store(users=[{"userId": "u", "secrets": typo}]), code=1)
    shell.apply(workspace("team"), store(), options=("--prune",))
    assert shell.files.get(scope(shell), "k") == shell.files.get("user:u", "k") == "marker-typed"


def test_a_connector_that_replaces_another_does_not_hand_it_the_new_credential(shell):
    shell.apply(SOURCE, workspace("team"), bearer("old", "team", key="k", source="s"))
    bodies = (
        secret("t", token="marker-two"),
        workspace("team"),
        bearer("new", "team", key="k", source="t", url=ELSEWHERE),
    )
    for _ in range(2):
        shell.manifests("apply", *bodies, options=("--prune",))
        assert shell.files.get(scope(shell), "k") is None
    shell.manifests("apply", *bodies, options=("--restarted",))
    assert shell.files.get(scope(shell), "k") == "marker-two"


def test_a_shared_key_still_rotates_while_one_of_its_connectors_is_leaving(shell):
    stays = bearer("stays", "team", key="k", source="s", url=ELSEWHERE)
    shell.apply(SOURCE, workspace("team"), bearer("old", "team", key="k", source="s"), stays)
    shell.manifests("apply", secret("s", token="marker-two"), workspace("team"), stays, options=("--prune",))
    assert shell.files.get(scope(shell), "k") == "marker-two"


def test_an_archive_keeps_no_key_that_was_only_waiting_for_a_restart(shell):
    shell.apply(SOURCE, workspace("team"), bearer("acme", "team", key="old", source="s"))
    home = shell.home("team")
    shell.manifests("apply", SOURCE, workspace("team"), bearer("acme", "team", key="new", source="s"))
    shell.manifests("apply", workspace("other"), options=("--prune",))
    assert list((shell.work_dir / "archived" / home.name / "credentials/secrets").iterdir()) == []


def test_a_value_is_revoked_with_its_last_entry_even_if_that_one_never_synced(shell):
    waiting = connector("c", "team", secrets=[supply("k", "missing")])
    shell.apply(SOURCE, workspace("team", secrets=[supply("k", "s")]))
    shell.apply(workspace("team"), waiting, code=1)
    shell.apply(workspace("team"), connector("c", "team"))
    assert shell.files.keys(scope(shell)) == []


def test_a_connector_that_is_left_out_of_the_manifests_keeps_its_key(shell):
    shell.apply(SOURCE, workspace("team"), bearer("old", "team", key="k", source="s"))
    newcomer = bearer("new", "team", key="k", source="t", url=ELSEWHERE)
    assert "KeyConflict" in shell.apply(secret("t", token="marker-two"), workspace("team"), newcomer, code=1)
    assert shell.files.get(scope(shell), "k") == "marker-one"


def test_a_row_that_cannot_move_keeps_its_key_and_is_named_to_the_one_that_waits(shell):
    shell.apply(SOURCE, workspace("team"), bearer("old", "team", key="k", source="s"))
    stuck = bearer("old", "team", key="other", source="missing")
    newcomer = bearer("new", "team", key="k", source="t", url=ELSEWHERE)
    output = shell.apply(secret("t", token="marker-two"), workspace("team"), stuck, newcomer, code=1)
    assert "ConnectorInstall/new: CredentialMissing: the new value of key k waits" in output
    assert "the row of ConnectorInstall/old" in output
    assert shell.files.get(scope(shell), "k") == "marker-one"


def test_adopting_the_row_of_a_vanished_resource_revokes_nothing(shell):
    shell.apply(SOURCE, workspace("team"), bearer("old", "team", key="k", source="s"))
    heir = bearer("new", "team", key="k", secrets=[], serverName="old", adopt=True, url="https://mcp.example.com/v2")
    shell.apply(workspace("team"), heir)
    assert shell.files.get(scope(shell), "k") == "marker-one"
    shell.apply(workspace("team"), options=("--prune",))
    assert shell.files.keys(scope(shell)) == []


@pytest.mark.parametrize("policy", [{"deletionPolicy": "Retain"}, {}])
def test_pruning_removes_nothing_of_what_was_suspended(shell, policy):
    for spec in ({}, {"suspend": True, **policy}):
        shell.apply(SOURCE, workspace("team", **spec), bearer("acme", "team", source="s", **spec))
    home = shell.home("team")
    shell.apply(workspace("other"), options=("--prune",))
    assert shell.files.get(f"workspace:{home.name}", "acme.token") == "marker-one"
    assert "acme" in (home / "workspace.json").read_text()


def test_a_sign_in_after_a_move_outlives_later_applies(shell):
    shell.apply(workspace("team"), connector("c", "team", auth={"type": "oauth"}))
    moved = (workspace("team"), connector("c", "team", auth={"type": "oauth"}, url=ELSEWHERE))
    for left in ([], ["mcp-oauth.c.tokens"]):
        shell.files.put(scope(shell), "mcp-oauth.c.tokens", "{}")
        assert "--restarted" in shell.manifests("apply", *moved)
        assert shell.files.keys(scope(shell)) == left


def test_plan_shows_a_change_of_source_that_it_cannot_read(shell):
    shell.apply(SOURCE, workspace("team"), bearer("acme", "team", key="k", source="s"))
    assert "No changes" in shell.manifests("plan", workspace("team"), bearer("acme", "team", key="k", source="s"))
    plan = shell.manifests("plan", workspace("team"), bearer("acme", "team", key="k", source="t"))
    assert "~ key k (from Secret t/token)" in plan
    plan = shell.manifests("plan", workspace("team"), bearer("acme", "team", key="k", source="t", url=ELSEWHERE))
    assert "Keys to delete: team/k" in plan


def naming(name, **spec):
    """A connector that leaves it to the Workspace to supply `k`."""
    return bearer(name, "team", key="k", secrets=[], **spec)


def test_a_drifted_row_is_put_back_while_its_new_secret_is_missing(shell):
    shell.apply(SOURCE, workspace("team"), bearer("acme", "team", key="k", source="s"))
    typo = (workspace("team"), bearer("acme", "team", key="k", source="mistyped"))
    shell.manifests("apply", *typo, code=1)
    edit_json(shell.home("team") / "workspace.json", lambda document: document["connectors"][0].update(url=ELSEWHERE))
    shell.manifests("apply", *typo, code=1)
    assert shell.document("team")["connectors"][0]["url"] == "https://mcp.example.com/mcp"


def test_a_connector_that_stays_at_its_host_is_never_left_without_its_key(shell):
    shell.apply(SOURCE, workspace("team", secrets=[supply("k", "s")]), naming("stays"), naming("goes", url=ELSEWHERE))
    renamed = (secret("t", token="marker-two"), workspace("team", secrets=[supply("k", "t")]))
    shell.manifests("apply", *renamed, naming("stays", headers={"x-a": "b"}), options=("--prune",))
    assert shell.files.get(scope(shell), "k") == "marker-one"


@pytest.mark.parametrize(("spec", "value"), [({}, "marker-two"), ({"url": ELSEWHERE}, "marker-one")])
def test_a_suspended_connector_holds_a_new_source_back_only_if_it_is_moving(shell, spec, value):
    shell.apply(SOURCE, workspace("team", secrets=[supply("k", "s")]), naming("c"))
    renamed = (secret("t", token="marker-two"), workspace("team", secrets=[supply("k", "t")]))
    shell.apply(*renamed, naming("c", suspend=True, **spec), code=int(bool(spec)))
    assert shell.files.get(scope(shell), "k") == value


def test_suppliers_that_wait_for_the_same_secret_do_not_conflict(shell):
    shell.apply(SOURCE, workspace("team"), *(bearer(name, "team", key="k", source="s") for name in ("one", "two")))
    moved = [bearer(name, "team", key="k", source="t") for name in ("one", "two")]
    shell.apply(workspace("team"), *moved, code=1)
    shell.apply(secret("t", token="marker-two"), workspace("team"), moved[0])
    assert shell.files.get(scope(shell), "k") == "marker-two"


def test_a_new_connector_takes_the_last_value_of_a_source_that_has_gone(shell):
    team = workspace("team", secrets=[supply("k", "s")])
    shell.apply(SOURCE, team)
    assert "+ connectors.c" in shell.apply(team, naming("c"), code=1)
