"""Every state that the ring can be in, and the way out of each."""

import json
import stat
from concurrent.futures import ThreadPoolExecutor

from e2e.manifests import GROUP, bearer, secret, store, supply, workspace
from e2e.process_node import write_runtime_config
from e2e.site import RUNTIME
from e2e.standin import codec
from e2e.standin.store import FileStore
from e2e.waiting import wait_for
from tests.support.directories import reference
from tests.support.observing import barrier, contents, ticks

PROBE = "credentials/secrets/nimblebrain-operator.probe"


def populate(site):
    """A file in each of the three scopes, and one that has no source."""
    users = [{"userId": "u", "secrets": [supply("k", "acme")]}]
    site.deploy(secret("acme", token="v"), workspace("team"), bearer("acme", "team"))
    site.deploy(store(secrets=[supply("llm.key", "acme")], users=users))
    site.files().put(f"workspace:{site.workspace_id('team')}", "typed.in", "by hand")


def key_ids_on_disk(site):
    return {codec.sealed_kid(path.read_text()) for path in site.work_dir.glob("**/credentials/secrets/*")}


def everything_opens(site):
    return all("value" in result for scope in site.node.secrets().values() for result in scope.values())


def wait_rotated(site):
    site.wait_store(sealingKeyId=site.key_id(), olderKeyFiles=0, retirableKeys=len(site.ring) - 1)
    assert key_ids_on_disk(site) == {site.key_id()}
    assert everything_opens(site)


def abandon(site, kid, **spec):
    site.patch("CredentialStore", "default", metadata={"annotations": {f"{GROUP}/abandon-key": kid}}, spec=spec)


def start_in_plaintext(site):
    """With an archive among the files. Returns the key that waits in the ring Secret."""
    key, site.ring = site.ring[0], []
    site.start_runtime(sealed=False)
    site.start_operator()
    populate(site)
    site.deploy(workspace("gone"))
    site.files().put(f"workspace:{site.workspace_id('gone')}", "archived.key", "kept")
    site.delete("Workspace", "gone")
    return key


def give_the_runtime_the_ring(site):
    write_runtime_config(site.work_dir)
    container = site.get("Deployment", RUNTIME)["spec"]["template"]["spec"]["containers"][0]
    reference = {"secretKeyRef": {"name": "ring", "key": "NB_CREDENTIAL_KEY"}}
    container["env"].append({"name": "NB_CREDENTIAL_KEY", "valueFrom": reference})
    site.patch("Deployment", RUNTIME, spec={"template": {"spec": {"containers": [container]}}})


def test_one_command_rotates_and_another_retires(running):
    populate(running)
    old, boots = running.key_id(), running.node.boots
    result = running.admin("ring", "rotate", "--wait", "-o", "json")
    report = json.loads(result.stdout)
    assert (report["keys"][1:], report["dropped"], report["complete"]) == ([old], [], True)
    assert "Back the ring up" in result.stderr
    assert key_ids_on_disk(running) == set(report["added"])
    assert json.loads(running.admin("ring", "status", "-o", "json").stdout)["keys"] == [
        {"id": report["added"][0], "files": 4, "retirable": False},
        {"id": old, "files": 0, "retirable": True},
    ]
    assert [old, "0", "retirable"] in [line.split() for line in running.admin("ring", "status").stdout.splitlines()]

    assert json.loads(running.admin("ring", "retire", "--wait", "-o", "json").stdout)["dropped"] == [old]
    assert running.node.state()["kids"] == report["added"]
    assert everything_opens(running)
    assert running.node.boots == boots + 2
    assert "no key to retire" in running.admin("ring", "retire").stderr


def test_sealing_is_turned_on_over_a_plaintext_store_and_its_archives(site):
    key = start_in_plaintext(site)
    site.stop_operator()

    site.set_ring(key)
    site.start_operator()
    site.wait_store("RuntimeRingMismatch", "sealing off")
    boots = site.node.boots
    site.apply(secret("acme", token="new"))
    site.wait("ConnectorInstall", "acme", "AwaitingRestart", "values wait")
    ticks(site, 5)
    assert (site.value("team", "acme.token"), site.node.boots) == ("v", boots)

    give_the_runtime_the_ring(site)
    site.wait_value("team", "acme.token", "new")
    site.wait_store(plaintextFiles=0, sealedFiles=5)
    wait_rotated(site)

    # Plaintext that appears from now on is someone else's doing.
    (site.home("team") / "credentials/secrets/planted").write_text("x")
    site.wait_store(plaintextFiles=1)
    assert (site.home("team") / "credentials/secrets/planted").read_text() == "x"
    site.stop_operator()
    site.start_operator("--plaintext", wait=False)
    assert site.operator.wait(30) == 1
    assert "sealing is one-way" in site.logs()


def test_the_runtime_turns_sealing_on_first_while_the_plaintext_operator_still_runs(site):
    site.ring = [start_in_plaintext(site)]
    give_the_runtime_the_ring(site)
    site.wait_store("RuntimeRingMismatch", "sealing is one-way")
    site.wait("ConnectorInstall", "acme", "AwaitingRestart", "values wait")
    assert (everything_opens(site), site.events("DriftRepaired")) == (True, [])

    site.stop_operator()
    site.start_operator()
    site.wait_store(plaintextFiles=0, sealedFiles=5)
    site.wait("ConnectorInstall", "acme")
    assert key_ids_on_disk(site) == {site.key_id()}


def test_a_runtime_that_needs_an_instance_key_gets_it_sealed_before_its_first_boot(site):
    site.start_runtime(wait=False, providers={"anthropic": {"apiKey": {"ref": "credential", "key": "llm.key"}}})
    wait_for(lambda: site.node.boots >= 2, "the runtime to crash-loop")
    site.start_operator()
    site.wait_store("RestartUnsafe", "instance key llm.key, which is not stored")
    site.deploy(secret("s", token="v"), store(secrets=[supply("llm.key", "s")]))
    assert site.node.state()["instanceKeys"] == ["llm.key"]
    assert key_ids_on_disk(site) == {site.key_id()}


def test_replacing_the_ring_never_restarts_and_putting_the_key_back_recovers(running):
    populate(running)
    old, old_id, boots = running.ring[0], running.key_id(), running.node.boots
    new = codec.generate_key()
    running.set_ring(new)
    message = running.wait_store("KeyStillInUse", f"{old_id} (files: 4)")["conditions"][0]["message"]
    assert "running pod's environment still has it" in message
    assert "put this right" in running.admin("ring", "rotate").stderr
    running.apply(secret("acme", token="flows"), bearer("more", "team", source="acme"))
    running.wait("ConnectorInstall", "more", "AwaitingRestart")
    running.stop_operator()
    running.start_operator()
    ticks(running, 8)
    assert running.node.boots == boots
    assert running.node.secrets()[f"workspace:{running.workspace_id('team')}"]["acme.token"] == {"value": "flows"}

    running.set_ring(new, old)
    wait_rotated(running)
    assert running.node.boots == boots + 1


def test_an_edit_that_is_undone_before_the_restart_costs_none(running):
    old, boots = running.ring[0], running.node.boots
    running.set_ring(codec.generate_key())
    running.wait_store("KeyStillInUse")
    running.set_ring(old)
    running.wait_store(pendingRestart=None)
    ticks(running)
    assert running.node.boots == boots


def test_a_suspended_store_still_reports_its_ring(alone):
    alone.deploy(secret("s", token="v"), store(secrets=[supply("k", "s")]))
    alone.patch("CredentialStore", "default", spec={"suspend": True})
    alone.wait_store("Suspended")
    alone.set_ring(codec.generate_key())
    conditions = alone.wait_store("KeyStillInUse")["conditions"]
    assert {c["type"]: c["status"] for c in conditions} == {"Ready": "False", "Stalled": "True"}


def test_a_runtime_that_crashed_into_the_wrong_ring_gets_no_value_it_cannot_open(running):
    running.deploy(secret("acme", token="v"), workspace("team"), bearer("acme", "team"))
    old, new = running.ring[0], codec.generate_key()
    running.set_ring(new)
    running.wait_store("KeyStillInUse")
    # Start times are whole seconds, so let the edit fall into an earlier one than the crash.
    ticks(running, 7)
    running.node.crash()
    running.wait_store("KeyStillInUse", "already restarted without it")
    before = contents(running.home("team"))
    running.apply(secret("acme", token="held"))
    running.wait("ConnectorInstall", "acme", "AwaitingRestart")
    assert contents(running.home("team")) == before

    running.set_ring(old)
    running.wait_value("team", "acme.token", "held")
    wait_rotated(running)


def test_after_abandoning_a_lost_key_every_value_with_a_source_is_back(running):
    populate(running)
    lost, team = running.key_id(), running.workspace_id("team")
    running.stop_operator()
    running.set_ring(codec.generate_key())
    running.start_operator()
    running.wait_store("KeyStillInUse", f"abandon-key={lost}")
    boots = running.node.boots
    abandon(running, lost)

    running.wait_store(sealingKeyId=running.key_id(), needsReentry=[f"workspaces/{team}/credentials/secrets/typed.in"])
    opened = running.node.secrets()
    assert opened[f"workspace:{team}"] == {"acme.token": {"value": "v"}}
    assert opened["user:u"]["k"] == opened["instance"]["llm.key"] == {"value": "v"}
    assert (running.work_dir / ".abandoned" / lost / "workspaces" / team / "typed.in").exists()
    assert running.node.boots == boots + 1
    running.node.manage(team, "set_secret", key="typed.in", value="again")
    running.wait_store(needsReentry=None)


def test_a_key_is_abandoned_only_once_the_restart_can_follow(running):
    populate(running)
    lost, boots = running.key_id(), running.node.boots
    running.stop_operator()
    write_runtime_config(running.work_dir, providers={"a": {"apiKey": reference("typed.key")}})
    running.files().put("instance", "typed.key", "by hand")
    running.patch("Deployment", RUNTIME, spec={"paused": True})
    running.set_ring(codec.generate_key())
    abandon(running, lost, suspend=True)
    running.start_operator()

    def waits_for(obstacle):
        running.wait_store("KeyStillInUse", obstacle)
        assert (key_ids_on_disk(running), running.node.boots) == ({lost}, boots)

    waits_for("spec.suspend is true")
    running.patch("CredentialStore", "default", spec={"suspend": False})
    waits_for("is paused")
    running.patch("Deployment", RUNTIME, spec={"paused": False})
    waits_for("can follow: nimblebrain.json (providers.a.apiKey) names instance key typed.key")
    running.patch("CredentialStore", "default", spec={"secrets": [supply("typed.key", "acme")]})
    wait_rotated(running)
    assert (running.node.state()["instanceKeys"], running.node.boots) == (["typed.key"], boots + 1)


def test_abandoning_a_key_that_the_operator_remembers_loses_nothing(running):
    running.files().put("user:u", "typed.in", "by hand")
    lost = running.key_id()
    running.set_ring(codec.generate_key())
    abandon(running, lost)
    wait_rotated(running)
    assert running.node.secrets()["user:u"] == {"typed.in": {"value": "by hand"}}
    assert not (running.work_dir / ".abandoned").exists()


def test_an_invalid_ring_holds_restarts_and_with_no_key_only_values_wait(running):
    running.deploy(secret("acme", token="v"), workspace("team", secrets=[supply("k", "acme")]))
    good, boots = running.ring[0], running.node.boots
    running.set_ring(good + "\n" + codec.generate_key())
    running.ring = [good]
    running.wait_store("InvalidRing", "separate keys with commas")
    running.apply(secret("acme", token="last good ring"), bearer("acme", "team"))
    running.wait_value("team", "k", "last good ring")

    running.stop_operator()
    running.start_operator()
    running.apply(secret("acme", token="held"), workspace("other"))
    running.wait("Workspace", "other")
    running.wait("Workspace", "team", "AwaitingRestart")
    assert (running.value("team", "k"), running.node.boots) == ("last good ring", boots)
    running.set_ring(good)
    running.wait("ConnectorInstall", "acme")
    assert (running.value("team", "k"), running.node.boots) == ("held", boots + 1)


def test_a_rollback_of_the_ring_is_a_rotation_too(running):
    populate(running)
    first, second = running.ring[0], codec.generate_key()
    running.set_ring(second, first)
    wait_rotated(running)
    running.set_ring(first)
    running.wait_store("KeyStillInUse")
    running.set_ring(first, second)
    wait_rotated(running)


def test_a_second_rotation_in_mid_rollout_waits_for_the_first(running):
    populate(running)
    container = running.get("Deployment", RUNTIME)["spec"]["template"]["spec"]["containers"][0]
    container["env"].append({"name": "STANDIN_BOOT_DELAY", "value": "3"})
    boots = running.node.boots
    running.patch("Deployment", RUNTIME, spec={"template": {"spec": {"containers": [container]}}})
    running.node.wait_ready(boots + 1)

    first, second, third = running.ring[0], codec.generate_key(), codec.generate_key()
    running.set_ring(second, first)
    wait_for(lambda: running.node.boots == boots + 2, "the first rollout")
    running.set_ring(third, first)
    running.wait_store("KeyStillInUse")
    running.set_ring(third, second, first)
    wait_rotated(running)
    assert running.node.boots == boots + 3


def test_a_runtime_that_reads_another_ring_is_restarted_once_for_it(running):
    running.apply(secret("other", labelled=False, NB_CREDENTIAL_KEY=running.ring[0]))
    running.deploy(secret("acme", token="v"), workspace("team", secrets=[supply("k", "acme")]))
    running.stop_operator()
    running.apply(secret("other", labelled=False, NB_CREDENTIAL_KEY=f"{codec.generate_key()},{running.ring[0]}"))
    boots, running.kubeconfig = running.node.boots, running.plane.kubeconfig
    running.start_operator("--ring-secret", "other")
    running.wait_store("RuntimeRingMismatch", "reads another ring", retirableKeys=0)
    running.apply(secret("acme", token="still readable"))
    running.wait_value("team", "k", "still readable")
    barrier(running)
    assert everything_opens(running)
    assert running.node.boots == boots + 1


def test_a_mounted_ring_is_followed_through_a_symlink_swap_and_gets_a_second_try(running, tmp_path):
    populate(running)
    mount, old, output = tmp_path / "mount", running.ring[0], tmp_path / "new-ring"

    def publish(version, text):
        (mount / version).mkdir(parents=True)
        (mount / version / "ring").write_text(text + "\n")
        (mount / "..next").symlink_to(version)
        (mount / "..next").rename(mount / "..data")

    publish("..1", old)
    (mount / "ring").symlink_to("..data/ring")
    running.stop_operator()
    running.start_operator("--ring-file", mount / "ring")
    boots = running.node.boots
    with ThreadPoolExecutor(1) as pool:
        options = ("--ring-file", mount / "ring", "--output", output, "--wait", "--timeout", "60")
        command = pool.submit(running.admin, "ring", "rotate", *options)
        new_ring = wait_for(lambda: output.exists() and output.read_text(), "the new ring")
        publish("..2", new_ring)
        running.wait_store("RuntimeRingMismatch")
        # Only now does the runtime's copy catch up.
        running.set_ring(*new_ring.split(","))
    assert command.result().returncode == 0, command.result().stderr
    wait_rotated(running)
    assert running.node.boots == boots + 2


def test_no_key_is_retirable_while_part_of_the_volume_cannot_be_read(running, tmp_path):
    populate(running)
    (running.work_dir / "users/linked").symlink_to(tmp_path)
    stray = running.home("team") / "credentials/secrets/stray"
    stray.write_text(codec.seal(codec.parse_ring(codec.generate_key()), "instance", "stray", "x"))
    running.set_ring(codec.generate_key(), running.ring[0])
    running.wait_store(says="users/linked", sealingKeyId=running.key_id(), retirableKeys=0)
    assert "no key is retirable" in running.admin("ring", "retire").stderr

    (running.work_dir / "users/linked").unlink()
    running.wait_store(retirableKeys=1, unreadableFiles=1)
    assert running.admin("ring", "retire", "--wait").returncode == 0


def test_a_ring_that_changed_and_booted_while_the_operator_was_down_needs_no_restart(running):
    populate(running)
    running.stop_operator()
    running.set_ring(codec.generate_key(), running.ring[0])
    boots = running.node.boots
    running.node.crash()
    running.node.wait_ready(boots + 1)
    (running.work_dir / PROBE).chmod(0o660)
    running.start_operator()
    wait_rotated(running)
    ticks(running)
    assert running.node.boots == boots + 1
    assert stat.S_IMODE((running.work_dir / PROBE).stat().st_mode) == 0o600


def test_with_no_runtime_the_operator_does_the_whole_sweep(alone):
    populate(alone)
    older = alone.work_dir / "workspaces/ws_product/credentials/secrets"
    older.mkdir(parents=True)
    (older / "k").write_text(codec.seal(codec.parse_ring(alone.ring[0]), "workspace:ws_product", "k", "v"))
    (alone.home("team") / "credentials/secrets/seeded").write_text("by hand\n")
    alone.set_ring(codec.generate_key(), alone.ring[0])
    alone.wait_store(sealingKeyId=alone.key_id(), retirableKeys=1, plaintextFiles=0)
    assert key_ids_on_disk(alone) == {alone.key_id()}
    assert alone.value("team", "seeded") == "by hand"
    alone.set_ring(codec.generate_key())
    alone.wait_store("KeyStillInUse")


def test_ring_commands_refuse_what_would_lose_a_key(running, tmp_path):
    populate(running)
    key = running.ring[0]
    assert "already holds a ring" in running.admin("ring", "init").stderr
    owners = {
        "Helm": {"labels": {"app.kubernetes.io/managed-by": "Helm"}},
        "Argo CD": {"annotations": {"argocd.argoproj.io/tracking-id": "x"}},
        "Flux": {"labels": {"kustomize.toolkit.fluxcd.io/name": "x"}},
        "Widget w": {"ownerReferences": [{"apiVersion": "example.com/v1", "kind": "Widget", "name": "w", "uid": "1"}]},
    }
    for owner, marks in owners.items():
        running.patch("Secret", "ring", metadata=marks)
        result = running.admin("ring", "rotate")
        assert (result.returncode, f"managed by {owner}" in result.stderr, "--output" in result.stderr) == (
            1,
            True,
            True,
        )
        running.patch("Secret", "ring", metadata=dict.fromkeys(marks))

    result = running.admin("ring", "rotate", "--output", tmp_path / "ring")
    new, kept = (tmp_path / "ring").read_text().split(",")
    assert kept == key
    assert new not in result.stdout + result.stderr
    assert stat.S_IMODE((tmp_path / "ring").stat().st_mode) == 0o600
    assert "name a new file" in running.admin("ring", "rotate", "--output", tmp_path / "ring").stderr

    running.delete("Secret", "ring")
    running.wait_store("InvalidRing", "does not exist")
    assert "holds sealed files" in running.admin("ring", "init").stderr

    # With no status for these keys, nothing is dropped, and a full ring takes no more.
    running.stop_operator()
    running.set_ring(new, key)
    assert "has changed since this report" in running.admin("ring", "status").stderr
    assert "has not reported" in running.admin("ring", "retire").stderr
    assert json.loads(running.admin("ring", "rotate", "-o", "json").stdout)["dropped"] == []
    assert "the ring is full" in running.admin("ring", "rotate").stderr


def test_init_makes_a_ring_that_the_waiting_operator_takes_up(site):
    site.delete("Secret", "ring")
    site.start_operator()
    site.wait_store("InvalidRing", "ring init")
    report = json.loads(site.admin("ring", "init", "--wait", "-o", "json").stdout)
    site.wait_store(sealingKeyId=report["added"][0])


def test_the_operator_does_not_seal_against_the_config_on_the_volume(site):
    write_runtime_config(site.work_dir)
    site.start_operator("--plaintext", wait=False)
    assert (site.operator.wait(30), "turns sealing on" in site.logs()) == (1, True)

    write_runtime_config(site.work_dir, sealed=False)
    FileStore(site.work_dir).put("instance", "seeded", "v")
    site.start_operator()
    site.wait_store("RuntimeRingMismatch", "does not turn sealing on", plaintextFiles=1, sealedFiles=0)
