"""What the commands that write the ring refuse. Most need no operator."""

import json
import shlex
import subprocess

from e2e.manifests import GROUP, secret
from e2e.standin import codec
from e2e.tools import tool


def kubectl(site, *arguments, body=None):
    options = ("--kubeconfig", site.plane.kubeconfig, "--cache-dir", site.directory / "cache", "-n", site.namespace)
    subprocess.run([tool("kubectl"), *options, *arguments], input=json.dumps(body), text=True, check=True)


def refusal(site, *arguments):
    result = site.admin("ring", *arguments)
    assert result.returncode == 1, result.stderr
    return result.stderr


def test_a_ring_that_kubectl_applies_is_refused_until_it_is_disowned(site):
    for name, options, part in (("client", [], "data"), ("server", ["--server-side"], "stringData")):
        body = secret(name, labelled=False, NB_CREDENTIAL_KEY=site.ring[0])
        if part == "stringData":
            body |= {"data": {}, "stringData": {"NB_CREDENTIAL_KEY": site.ring[0]}}
        kubectl(site, "apply", "--validate=false", *options, "-f-", body=body)
        said = refusal(site, "rotate", "--ring-secret", name)
        assert "managed by kubectl apply" in said
        kubectl(site, *shlex.split(said.partition("run: kubectl")[2]))
        assert site.admin("ring", "rotate", "--ring-secret", name).returncode == 0
        assert "annotations" not in site.get("Secret", name)["metadata"]


def test_a_ring_that_no_manifest_sets_rotates(site):
    (site.directory / "key").write_text(site.ring[0])
    kubectl(site, "create", "secret", "generic", "restored", f"--from-file=NB_CREDENTIAL_KEY={site.directory}/key")
    kubectl(site, "apply", "--validate=false", "-f-", body=secret("shared", labelled=False, other="x"))
    for action, name in (("rotate", "restored"), ("init", "shared"), ("rotate", "shared")):
        assert site.admin("ring", action, "--ring-secret", name).returncode == 0


def test_init_over_sealed_files_needs_their_key_abandoned(site):
    site.files().put("instance", "k", "v")
    site.delete("Secret", "ring")
    site.start_operator()
    site.wait_store("InvalidRing")

    def abandon(keys):
        site.patch("CredentialStore", "default", metadata={"annotations": {f"{GROUP}/abandon-key": keys}})

    abandon("0123456789abcdef")
    assert f"abandon-key={site.key_id()}" in refusal(site, "init")
    abandon(f"0123456789abcdef,{site.key_id()}")
    assert site.admin("ring", "init").returncode == 0
    site.wait_store(needsReentry=["credentials/secrets/k"])


def test_init_looks_at_running_pods_whatever_the_status_says(site):
    site.delete("Secret", "ring")
    site.start_operator()
    site.wait_store("InvalidRing", sealedFiles=0)
    entry = {"name": "K", "valueFrom": {"secretKeyRef": {"name": "ring", "key": "NB_CREDENTIAL_KEY"}}}
    for name, source in {"one": {"env": [entry]}, "all": {"envFrom": [{"secretRef": {"name": "ring"}}]}}.items():
        container = {"name": "runtime", "image": "unused"} | source
        site.api.post(site.path("Pod"), {"metadata": {"name": name}, "spec": {"containers": [container]}})
        site.patch("Pod", f"{name}/status", status={"phase": "Running"})
        assert f"pod {name} runs with an earlier ring" in refusal(site, "init")
        site.delete("Pod", name)


def test_a_ring_that_the_operator_does_not_read_is_left_alone(alone):
    alone.apply(secret("other", labelled=False, NB_CREDENTIAL_KEY=codec.generate_key()))
    before = alone.items("Secret")
    for arguments in (("rotate", "--ring-secret", "other"), ("init", "--ring-secret-key", "other")):
        assert "reads entry NB_CREDENTIAL_KEY of Secret ring" in refusal(alone, *arguments)
    assert "no key in common" in refusal(alone, "rotate", "--ring-secret", "other", "--output", alone.directory / "new")
    assert alone.items("Secret") == before


def test_release_says_that_there_was_no_deployment_to_stop(site):
    result = site.admin("release", "--stop-deployment", "no-such")
    assert (result.returncode, "deployment/no-such does not exist" in result.stderr) == (0, True)
