"""The operator as it is deployed: with a service account's files, and no kubeconfig."""

import subprocess
from pathlib import Path

import certifi
import pytest

from e2e.fault_proxy import FaultProxy
from e2e.manifests import bearer, connector, secret, workspace
from e2e.pod import can_unshare
from e2e.site import COMMAND
from e2e.waiting import wait_for

pytestmark = pytest.mark.skipif(not can_unshare(), reason="this machine does not allow a mount namespace")


def new_token(site):
    return site.plane.token_for(site.namespace, site.account)


def release(pod):
    return subprocess.run(
        [*pod.launcher, *COMMAND, "release"], env=pod.environment, capture_output=True, text=True, timeout=60
    )


def test_it_works_without_loading_the_kubernetes_package(site):
    site.use_pod(new_token(site))
    site.start_operator(command=["env", "PYTHONPROFILEIMPORTTIME=1", *COMMAND])
    site.deploy(secret("acme", token="marker-one"), workspace("team"), bearer("acme", "team"))
    assert site.value("team", "acme.token") == "marker-one"
    imported = {line.rpartition("|")[2].strip() for line in site.logs().splitlines()}
    assert "kopf" in imported
    assert not {"requests", "urllib3", "kubernetes.config"} & imported


def test_a_token_that_the_kubelet_replaces_is_taken_up(site):
    with FaultProxy(site.plane) as proxy:
        pod = site.use_pod(first := new_token(site), proxy.url)
        site.start_operator()
        site.deploy(workspace("team"))
        proxy.reject_token(first)
        wait_for(lambda: site.probe("/readyz")[0] == 503, "the refusal to show", 45)
        (pod.account / "token").write_text(new_token(site) + "\n")
        site.deploy(connector("new", "team"))
        wait_for(lambda: site.probe("/readyz")[0] == 200, "readiness", 45)
        site.kill_operator()


def test_a_command_takes_the_namespace_of_its_pod(site):
    result = release(site.use_pod(new_token(site)))
    assert result.stdout == f"Released 0 resources in namespace {site.namespace}.\n"


def test_a_server_that_the_pods_authority_did_not_sign_is_refused(site):
    pod = site.use_pod(new_token(site))
    (pod.account / "ca.crt").write_bytes(Path(certifi.where()).read_bytes())
    result = release(pod)
    assert result.returncode == 1
    assert "CertificateError" in result.stderr


@pytest.mark.parametrize("name", ["token", "ca.crt", "namespace"])
def test_a_missing_file_is_reported_with_the_fix(site, name):
    pod = site.use_pod(new_token(site))
    (pod.account / name).unlink()
    result = release(pod)
    assert result.returncode == 1
    assert "kubernetes.io/serviceaccount" in result.stderr
    assert "automountServiceAccountToken" in result.stderr
