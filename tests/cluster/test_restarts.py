"""When the runtime is restarted, and when it must not be."""

import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.manifests import GROUP, bearer, connector, secret, store, supply, workspace
from e2e.process_node import write_runtime_config
from e2e.site import RUNTIME, ready_condition
from e2e.standin import codec
from e2e.standin.store import FileStore
from e2e.waiting import wait_for
from tests.support.directories import ui_document, write_workspace
from tests.support.observing import edit_json, server_names, ticks


def loaded(site, name):
    return sorted(site.node.state()["workspaces"].get(site.workspace_id(name), ()))


def test_a_burst_of_connector_changes_is_one_restart_and_one_of_secrets_is_none(running):
    running.stop_operator()
    running.start_operator("--restart-delay", "2")
    boots, numbers = running.node.boots, range(1000)
    with ThreadPoolExecutor(4) as pool:
        running.apply(*(workspace(f"w{n}") for n in range(20)))
        list(pool.map(lambda n: running.apply(secret(f"c{n}", token="old"), bearer(f"c{n}", f"w{n % 20}")), numbers))
        running.wait("ConnectorInstall", "c999", timeout=120)
        reasons = lambda: {ready_condition(body).get("reason") for body in running.items("ConnectorInstall")}  # noqa: E731
        wait_for(lambda: reasons() == {"Reconciled"}, "every connector to be Ready", 120)
        assert running.node.boots == boots + 1

        list(pool.map(lambda n: running.apply(secret(f"c{n}", token="new")), numbers))

    def values():
        return [
            r["value"] for label, keys in running.node.secrets().items() if label != "instance" for r in keys.values()
        ]

    wait_for(lambda: values() == ["new"] * 1000, "every new value", 60)
    ticks(running, 4)
    running.wait_store(pendingRestart=None)
    assert running.node.boots == boots + 1


def test_twenty_rotations_under_changing_secrets_fail_no_read(running):
    names = [f"c{n}" for n in range(6)]
    running.apply(*(secret(name, token="0") for name in names))
    running.deploy(workspace("a"), workspace("b"), *(bearer(name, "ab"[n % 2]) for n, name in enumerate(names)))
    boots, stop, latest = running.node.boots, threading.Event(), {}

    def change_secrets():
        for round_number in range(1, 100_000):
            name = names[round_number % len(names)]
            running.apply(secret(name, token=str(round_number)))
            latest[f"{name}.token"] = str(round_number)
            if stop.wait(0.02):
                return round_number
        return 0

    def read_everything():
        """The stand-in opens every file with the ring that it booted with."""
        reads, failures = 0, []
        while not stop.is_set():
            for label, keys in running.node.secrets().items():
                reads += len(keys)
                failures += [(label, key, result) for key, result in keys.items() if "value" not in result]
        return reads, failures

    with ThreadPoolExecutor(2) as pool:
        writer, reader = pool.submit(change_secrets), pool.submit(read_everything)
        try:
            for _ in range(20):
                result = running.admin("ring", "rotate", "--wait", "--timeout", "60")
                assert result.returncode == 0, result.stderr
        finally:
            stop.set()
    reads, failures = reader.result()
    assert (failures, reads > 1000, writer.result() > 100) == ([], True, True)

    def values():
        scopes = (keys for label, keys in running.node.secrets().items() if label != "instance")
        return {key: result["value"] for keys in scopes for key, result in keys.items()}

    wait_for(lambda: values() == latest, "no stale value")
    assert running.node.boots == boots + 20
    ring = base64.b64decode(running.get("Secret", "ring")["data"]["NB_CREDENTIAL_KEY"]).decode()
    assert FileStore(running.work_dir, codec.parse_ring(ring)[:1]).sweep().skipped == 0


UNSAFE = {
    "paused": ({"paused": True}, {"paused": False}, "kubectl rollout resume"),
    "rolling": (
        {"strategy": {"type": "RollingUpdate"}},
        {"strategy": {"type": "Recreate", "rollingUpdate": None}},
        "Recreate",
    ),
    "replicas": ({"replicas": 2}, {"replicas": 1}, "set replicas: 1"),
}


@pytest.mark.parametrize(("unsafe", "safe", "fix"), UNSAFE.values(), ids=UNSAFE)
def test_an_unsafe_deployment_holds_the_restart(running, unsafe, safe, fix):
    running.patch("Deployment", RUNTIME, spec=unsafe)
    restarts = running.metric("restarts_total")
    running.apply(workspace("team"), connector("acme", "team"))
    running.wait_store("RestartUnsafe", fix)
    ticks(running, 5)
    assert running.metric("restarts_total") == restarts
    running.patch("Deployment", RUNTIME, spec=safe)
    running.wait("ConnectorInstall", "acme")
    assert loaded(running, "team") == ["acme"]


def test_a_boot_that_would_fail_holds_the_restart(running):
    boots = running.node.boots
    home = write_workspace(running.work_dir, ui_document(1) | {"members": None})
    running.apply(workspace("team"), connector("acme", "team"))
    running.wait_store("RestartUnsafe", f"{home.name}/workspace.json would stop the runtime")

    reference = {"auth": {"adapter": "dev", "apiKey": {"ref": "credential", "key": "workos.key"}}}
    (running.work_dir / "instance.json").write_text(json.dumps(reference))
    write_workspace(running.work_dir, ui_document(1))
    running.wait_store("RestartUnsafe", "instance.json (auth.apiKey) names instance key workos.key")
    # As when a backup from before a rotation is restored.
    FileStore(running.work_dir, codec.parse_ring(codec.generate_key())).put("instance", "workos.key", "v")
    running.wait_store("RestartUnsafe", "workos.key, which is sealed under a key outside the ring")
    assert running.node.boots == boots
    running.deploy(secret("s", token="v"), store(secrets=[supply("workos.key", "s")]))
    assert (loaded(running, "team"), running.node.boots) == (["acme"], boots + 1)


def test_a_restart_that_the_api_server_refuses_is_reported_and_tried_again(running):
    path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{running.namespace}/roles"
    role = running.api.get(path)["items"][0]
    path += f"/{role['metadata']['name']}"
    without = [rule | {"verbs": ["get"]} if "deployments" in rule["resources"] else rule for rule in role["rules"]]
    running.api.patch(path, {"rules": without})
    running.apply(workspace("team"), connector("acme", "team"))
    running.wait_store("RestartUnsafe", "403 Forbidden")
    running.api.patch(path, {"rules": role["rules"]})
    running.wait("ConnectorInstall", "acme")
    running.wait_store()


def test_a_config_that_turns_sealing_off_holds_the_restart(running):
    running.deploy(secret("acme", token="v"), workspace("team", secrets=[supply("k", "acme")]))
    boots = running.node.boots
    write_runtime_config(running.work_dir, sealed=False)
    running.apply(connector("acme", "team"))
    running.wait_store("RestartUnsafe", "has sealing off")
    assert running.node.boots == boots
    write_runtime_config(running.work_dir)
    running.wait("ConnectorInstall", "acme")


def test_a_clean_up_that_fails_holds_up_no_restart_and_no_other_connector(running, tmp_path):
    running.deploy(workspace("team"), connector("old", "team"))
    (running.home("team") / "connector-skills").symlink_to(tmp_path)
    running.delete("ConnectorInstall", "old")
    running.apply(connector("new", "team"))
    running.wait("ConnectorInstall", "new")
    running.wait("Workspace", "team", "VolumeError", "the files of connector old")
    assert loaded(running, "team") == ["new"]
    (running.home("team") / "connector-skills").unlink()
    running.wait("Workspace", "team")


def test_a_runtime_scaled_to_zero_pays_its_debts_when_it_comes_back(running):
    running.patch("Deployment", RUNTIME, spec={"replicas": 0})
    wait_for(lambda: not running.items("Pod"), "the pod to go")
    running.apply(workspace("team"), connector("acme", "team"))
    running.set_ring(codec.generate_key(), running.ring[0])
    running.wait_store("AwaitingRestart", "has no pod", pendingRestart=["key ring", "connector acme in team"])
    ticks(running)
    boots = running.node.boots
    running.patch("Deployment", RUNTIME, spec={"replicas": 1})
    running.wait_store(sealingKeyId=running.key_id(), retirableKeys=1)
    running.wait("ConnectorInstall", "acme")
    assert running.node.boots == boots + 1


def test_a_crash_looping_runtime_is_not_restarted_again_and_again(running):
    (running.work_dir / "instance.json").rename(running.work_dir / "instance.moved")
    pods, boots = len(running.node.pods_seen), running.node.boots
    running.apply(workspace("team"), connector("acme", "team"))
    wait_for(lambda: running.node.boots >= boots + 4, "a few crashes")
    running.wait_store("AwaitingRestart", "read its logs")
    assert len(running.node.pods_seen) == pods + 1
    (running.work_dir / "instance.moved").rename(running.work_dir / "instance.json")
    running.wait("ConnectorInstall", "acme")


def test_stripping_the_annotation_does_not_make_the_operator_restart_again(running):
    running.deploy(workspace("team"), connector("acme", "team"))
    managers = {entry["manager"] for entry in running.get("Deployment", RUNTIME)["metadata"]["managedFields"]}
    assert "nimblebrain-operator" in managers
    boots, annotations = running.node.boots, {f"{GROUP}/restarted-at": None}
    running.patch("Deployment", RUNTIME, spec={"template": {"metadata": {"annotations": annotations}}})
    running.node.wait_ready(boots + 1)
    ticks(running, 6)
    running.wait_store(pendingRestart=None)
    assert running.node.boots == boots + 1


def test_changes_made_while_the_operator_is_down_converge_with_one_rollout(running):
    running.deploy(secret("acme", token="v"), workspace("team"), bearer("acme", "team"), connector("old", "team"))
    running.stop_operator()
    boots = running.node.boots
    running.apply(secret("acme", token="new"), connector("new", "team"))
    running.delete("ConnectorInstall", "old", wait=False)
    running.set_ring(codec.generate_key(), running.ring[0])
    running.start_operator()
    running.wait_store(sealingKeyId=running.key_id(), retirableKeys=1)
    ticks(running)
    assert (running.value("team", "acme.token"), loaded(running, "team")) == ("new", ["acme", "new"])
    assert running.node.boots == boots + 1


def test_a_row_removed_by_hand_is_put_back_and_loaded(running):
    running.deploy(workspace("team"), connector("acme", "team"))
    running.node.manage(running.workspace_id("team"), "uninstall", serverName="acme")
    wait_for(lambda: loaded(running, "team") == ["acme"], "the row to be loaded again")
    boots = running.node.boots
    edit_json(running.home("team") / "workspace.json", lambda document: document.update(connectors=[]))
    running.node.wait_ready(boots + 1)
    assert server_names(running.document("team")) == ["acme"]


def test_the_operator_leaves_for_the_runtimes_node(running):
    running.api.post("/api/v1/nodes", {"metadata": {"name": f"other-{running.namespace}"}})
    pod = {"nodeName": f"other-{running.namespace}", "containers": [{"name": "operator", "image": "unused"}]}
    # It matches the runtime's selector, as it does when both carry the volume label.
    running.api.post(running.path("Pod"), {"metadata": {"name": "operator", "labels": {"app": RUNTIME}}, "spec": pod})
    running.stop_operator()
    running.start_operator("--pod-name", "operator", "--node-name", running.node.name)
    ticks(running)
    assert "deletionTimestamp" not in running.get("Pod", "operator")["metadata"]

    running.stop_operator()
    running.start_operator("--pod-name", "operator", "--node-name", pod["nodeName"])
    wait_for(lambda: "deletionTimestamp" in running.get("Pod", "operator")["metadata"], "the pod to be deleted")


def test_a_deployment_that_does_not_exist_is_reported_even_with_nothing_owed(site):
    site.files().put("instance", "k", "v")
    site.start_operator("--runtime-deployment", RUNTIME)
    site.wait_store("AwaitingRestart", f"deployment/{RUNTIME} does not exist", pendingRestart=None)
    site.start_runtime()
    site.wait_store()
