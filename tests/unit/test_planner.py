"""Whatever someone has put into workspace.json, the planner keeps it or refuses the file."""

import copy

from hypothesis import given, settings
from hypothesis import strategies as st

from e2e.manifests import bearer, connector, workspace
from nimblebrain_operator.api.catalog import Catalog
from nimblebrain_operator.api.kinds import CONNECTOR, WORKSPACE
from nimblebrain_operator.plan.changes import workspace_changes
from nimblebrain_operator.plan.context import Context
from nimblebrain_operator.plan.draft import Actual, Desired
from nimblebrain_operator.plan.export import Exporter
from nimblebrain_operator.plan.workspace import plan_workspace
from nimblebrain_operator.store.credentials import Stored
from nimblebrain_operator.store.seal import Sealer
from nimblebrain_operator.store.secret import Secret
from nimblebrain_operator.workdir.json_files import CorruptFileError
from nimblebrain_operator.workdir.ownership import ConnectorClaim, Ownership, RowClaim, WorkspaceClaim
from nimblebrain_operator.workdir.workspace_file import require_bootable
from tests.support.directories import ui_document

ODD = st.sampled_from(
    [None, True, 0, "", "x", "http://[", [], [None], [[]], [{}], {}, {"a": None}, {"ref": "credential", "key": []}]
)
ROUTE = {"id": "r", "deliver": [{"kind": "agent", "task": "t"}]}
TEAM = workspace(
    "team",
    members=[{"userId": "u", "role": "admin"}],
    models={"default": "a:b"},
    oauthOperatorApps={"io.asana/mcp": {"clientId": "new"}},
    notifications={"sources": {"example": {"maxLevel": "info"}}, "routes": [ROUTE]},
)
INSTALLS = (bearer("example", "team", adopt=True), connector("new", "team"))
CONTEXT = Context(Sealer(plaintext=True), route_author="u")


def plan_for(document, team=TEAM, ownership=None):
    sources = {"example": {"token": Secret(b"v")}}
    desired = Desired("team", WORKSPACE.parse(team), tuple(map(CONNECTOR.parse, INSTALLS)), sources)
    actual = Actual(ui_document(0)["id"], document, ownership or Ownership(1, WorkspaceClaim("team")))
    return actual, plan_workspace(desired, actual, CONTEXT, 0.0)


@st.composite
def odd_documents(draw):
    document = ui_document(0)
    for _ in range(draw(st.integers(1, 3))):
        parent = document
        while True:
            place = draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
            if not (isinstance(parent[place], dict | list) and parent[place] and draw(st.integers(0, 4))):
                break
            parent = parent[place]
        parent[place] = copy.deepcopy(draw(ODD))
    return document


@settings(max_examples=1000)
@given(odd_documents())
def test_what_is_not_managed_survives_and_a_second_pass_changes_nothing(document):
    original = copy.deepcopy(document)
    try:
        actual, plan = plan_for(document)
    except CorruptFileError:
        return
    assert document == original
    require_bootable(plan.document, actual.id)
    assert "marker" not in "".join(workspace_changes("team", "use", actual, plan, restarts=True).lines)
    for name in original.keys() - {
        "members",
        "models",
        "oauthOperatorApps",
        "notifications",
        "connectors",
        "updatedAt",
    }:
        assert plan.document[name] == original[name]
    others = [row for row in original["connectors"] if row.get("serverName") != "example"]
    assert [row for row in plan.document["connectors"] if row.get("serverName") not in ("example", "new")] == others
    assert plan_for(plan.document, ownership=plan.settled)[1].document is None


@settings(max_examples=500)
@given(odd_documents())
def test_export_never_prints_a_literal_and_what_it_prints_is_valid(document):
    try:
        require_bootable(document, ui_document(0)["id"])
    except CorruptFileError:
        return
    exporter = Exporter(Catalog(), retain=False)
    team, *installs = exporter.export(document, None)
    assert "marker" not in str([team, installs, exporter.left_out])
    assert {WORKSPACE.parse(team).invalid, *(CONNECTOR.parse(install).invalid for install in installs)} == {""}


def test_retain_holds_even_when_the_rest_of_the_spec_is_not_valid():
    deliver = [{"kind": "tool", "tool": "a__b", "input": {"text": "{{typo}}"}}]
    team = workspace("team", deletionPolicy="Retain", notifications={"routes": [ROUTE | {"deliver": deliver}]})
    team["metadata"]["deletionTimestamp"] = "2027-01-02T03:04:05Z"
    claim = ConnectorClaim("example", "", supplies={"k": "s/k"}, row=RowClaim("", "https://mcp.example.com"))
    _, plan = plan_for(ui_document(0), team, Ownership(1, WorkspaceClaim("team"), {"example": claim}))
    assert (plan.archive, plan.values.deletes, plan.finished) == (False, {}, {"Workspace/team"})


def test_an_app_goes_with_its_secret_after_a_crash_that_left_only_the_intent():
    document = ui_document(0)
    row = RowClaim("digest", "https://mcp.asana.com/sse", ("asana.client_secret",), "abc", "io.asana/mcp")
    ownership = Ownership(1, WorkspaceClaim("team"), {"gone": ConnectorClaim("io-asana-mcp", "", row=row)})
    desired = Desired("team", WORKSPACE.parse(workspace("team")), expired=frozenset({"gone"}))
    for _ in range(2):
        actual = Actual(document["id"], document, ownership, {"asana.client_secret": Stored(0.0, Secret(b"v"))})
        plan = plan_workspace(desired, actual, CONTEXT, 0.0)
        assert (list(plan.values.deletes), "oauthOperatorApps" in plan.document) == (["asana.client_secret"], False)
        ownership = plan.intent
