"""The chart as Helm renders it. `make e2e` runs it."""

import json
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from e2e.tools import tool

ROOT = Path(__file__).parent.parent
CHART = ROOT / "charts/nimblebrain-operator"
MINIMAL = {
    "runtime": {"deployment": "runtime", "claim": "data"},
    "ring": {"secretName": "ring"},
}
MOUNTED_RING = {"ring": {"secretName": "", "key": "keys", "volume": {"csi": {"driver": "secrets-store.csi.k8s.io"}}}}
EVERYTHING = {
    "imagePullSecrets": [{"name": "pull"}],
    "runtime": {"subPath": "nb", "podLabels": {"app": "runtime"}},
    "routeAuthor": "usr_alex01",
    "catalog": {"files": {"servers.yaml": "servers: []\n"}},
    "credentialStore": {
        "secrets": [{"key": "anthropic.api_key", "secretKeyRef": {"name": "llm", "key": "anthropic"}}],
        "users": [{"userId": "usr_a", "secrets": [{"key": "t", "secretKeyRef": {"name": "a", "key": "t"}}]}],
    },
    "rbac": {"aggregateRoles": True},
    "podMonitor": {"enabled": True},
    "prometheusRule": {"enabled": True},
    "dashboard": {"enabled": True},
    "networkPolicy": {"enabled": True, "metricsFrom": [{"podSelector": {}}], "apiServer": {"cidrs": ["10.0.0.1/32"]}},
    "commonLabels": {"team": "platform"},
    "podAnnotations": {"example.com/note": "x"},
    "tolerations": [{"operator": "Exists"}],
    "nodeSelector": {"pool": "apps"},
    "extraEnv": [{"name": "TZ", "value": "UTC"}],
    "extraVolumes": [{"name": "extra", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
}


def merged(base, changes):
    nested = {k: merged(base[k], v) for k, v in changes.items() if isinstance(v, dict) and k in base}
    return base | changes | nested


def helm(*arguments, values=None):
    command = [tool("helm"), *arguments, "--kubeconfig=/dev/null", "--kube-version=1.31.0", "--values=-"]
    return subprocess.run(command, input=json.dumps(merged(MINIMAL, values or {})), capture_output=True, text=True)


def render(values=None, release="nb", namespace="team-a"):
    done = helm("template", release, CHART, "--namespace", namespace, values=values)
    assert done.returncode == 0, done.stderr
    return [document for document in yaml.safe_load_all(done.stdout) if document]


def is_hook(document):
    return "helm.sh/hook" in document["metadata"].get("annotations", {})


def one(documents, kind):
    (found,) = [d for d in documents if d["kind"] == kind and (kind == "Job" or not is_hook(d))]
    return found


def pod(documents, kind="Deployment"):
    return one(documents, kind)["spec"]["template"]


def arguments(documents):
    return pod(documents)["spec"]["containers"][0]["args"]


def environment(documents):
    return {variable["name"]: variable.get("value") for variable in pod(documents)["spec"]["containers"][0]["env"]}


def grants(documents):
    return {
        (verb, resource, *rule.get("resourceNames", []))
        for rule in one(documents, "Role")["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


@pytest.mark.parametrize("values", [{}, EVERYTHING, MOUNTED_RING], ids=["minimal", "everything", "mounted ring"])
def test_the_chart_passes_strict_lint(values):
    done = helm("lint", "--strict", CHART, values=values)
    assert done.returncode == 0, done.stdout


def test_the_chart_has_the_package_s_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert pod(render())["spec"]["containers"][0]["image"] == f"nimblebrain-operator:{version}"


def test_a_digest_wins_over_the_tag():
    digest = "sha256:" + "a" * 64
    documents = render({"image": {"tag": "v1", "digest": digest}})
    for kind in ("Deployment", "Job"):
        assert pod(documents, kind)["spec"]["containers"][0]["image"] == f"nimblebrain-operator@{digest}"


def test_two_renders_are_identical_and_hold_no_secret():
    first, second = (helm("template", "nb", CHART, values=EVERYTHING).stdout for _ in range(2))
    assert first == second
    kinds = {document["kind"] for document in yaml.safe_load_all(first) if document}
    assert "Deployment" in kinds
    assert "Secret" not in kinds


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {"repository": ""}}, "Set image.repository"),
        ({"runtime": {"deployment": ""}}, "Set runtime.deployment"),
        ({"runtime": {"claim": ""}}, "Set runtime.claim"),
        ({"runtime": {"deployment": "nb-nimblebrain-operator"}}, "the operator's own Deployment"),
        ({"ring": {"secretName": ""}}, "exactly one of ring.secretName"),
        ({"ring": {"plaintext": True}}, "exactly one of ring.secretName"),
        ({"ring": {"volume": {"emptyDir": {}}}}, "exactly one of ring.secretName"),
        ({"catalog": {"configMap": "a", "files": {"a.yaml": ""}}}, "not both"),
        ({"credentialStore": EVERYTHING["credentialStore"] | {"create": False}}, "need credentialStore.create"),
        ({"serviceAccount": {"create": False}}, "Set serviceAccount.name"),
        # The rest are the schema's.
        ({"runtime": {"podlabels": {}}}, "podlabels"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"restart": {"mode": "never"}}, "automatic"),
        ({"port": 80}, "port"),
        ({"catalog": {"files": {"servers.txt": ""}}}, "servers.txt"),
        ({"credentialStore": {"secrets": [{"key": "a", "value": "literal"}]}}, "secretKeyRef"),
    ],
)
def test_bad_values_are_refused_with_what_to_write(values, message):
    done = helm("template", "nb", CHART, values=values)
    assert done.returncode != 0
    assert message in done.stderr


def test_the_default_install_is_confined_to_its_namespace():
    documents = render()
    assert {document["metadata"].get("namespace") for document in documents} == {"team-a"}
    kinds = {document["kind"] for document in documents}
    assert kinds == {"ServiceAccount", "Role", "RoleBinding", "Deployment", "CredentialStore", "Job"}


@pytest.mark.parametrize("release", ["nb", "r" * 53])
def test_two_releases_share_no_object(release):
    def identities(namespace):
        documents = render(EVERYTHING, release, namespace)
        found = {(d["kind"], d["metadata"].get("namespace"), d["metadata"]["name"]) for d in documents}
        assert len(found) == len(documents)
        assert all(len(name) <= 63 for kind, _, name in found if kind != "ClusterRole")
        return found

    assert not identities("team-a") & identities("team-b")


def test_the_role_only_reads_secrets_and_names_what_it_can():
    granted = grants(render())
    assert {g for g in granted if g[1] == "secrets"} == {
        ("list", "secrets"),
        ("watch", "secrets"),
        ("get", "secrets", "ring"),
    }
    assert {g for g in granted if g[1] in ("deployments", "namespaces")} == {
        ("get", "deployments", "runtime"),
        ("patch", "deployments", "runtime"),
        ("get", "namespaces", "team-a"),
    }
    assert not any("*" in grant for grant in granted)


@pytest.mark.parametrize(
    ("values", "dropped"),
    [
        (MOUNTED_RING, ("get", "secrets", "ring")),
        ({"restart": {"mode": "manual"}}, ("patch", "deployments", "runtime")),
        ({"runtime": {"sameNode": False}}, ("delete", "pods")),
    ],
)
def test_a_feature_that_is_off_takes_its_permission_with_it(values, dropped):
    assert grants(render()) - grants(render(values)) == {dropped}


def test_a_mounted_ring_is_read_from_a_whole_read_only_folder():
    documents = render(MOUNTED_RING)
    spec = pod(documents)["spec"]
    assert {"name": "ring", **MOUNTED_RING["ring"]["volume"]} in spec["volumes"]
    mount = {"name": "ring", "mountPath": "/etc/nimblebrain/ring", "readOnly": True}
    assert mount in spec["containers"][0]["volumeMounts"]
    assert environment(documents)["NB_OPERATOR_RING_FILE"] == "/etc/nimblebrain/ring/keys"
    assert not [a for a in arguments(documents) if a.startswith(("--ring", "--plaintext"))]


@pytest.mark.parametrize(
    ("catalog", "name"),
    [({"configMap": "theirs"}, "theirs"), ({"files": {"a.yaml": "[]"}}, "nb-nimblebrain-operator-catalog")],
)
def test_the_catalog_is_mounted(catalog, name):
    documents = render({"catalog": catalog})
    assert {"name": "catalog", "configMap": {"name": name}} in pod(documents)["spec"]["volumes"]
    assert environment(documents)["NB_OPERATOR_CATALOG_DIR"] == "/etc/nimblebrain/catalog"
    made = {d["metadata"]["name"]: d["data"] for d in documents if d["kind"] == "ConfigMap"}
    assert made == ({name: catalog["files"]} if "files" in catalog else {})


def test_large_numbers_are_not_rendered_with_an_exponent():
    assert "--orphan-grace=2592000" in arguments(render({"orphanGraceSeconds": 2592000}))


def required_terms(documents):
    terms = pod(documents)["spec"]["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return [term["labelSelector"]["matchLabels"] for term in terms]


def test_by_default_the_operator_satisfies_its_own_affinity_so_it_can_start_first():
    documents = render()
    assert required_terms(documents) == [{"operator.nimblebrain.ai/volume": "data"}]
    assert pod(documents)["metadata"]["labels"]["operator.nimblebrain.ai/volume"] == "data"
    assert "fsGroup" not in pod(documents)["spec"]["securityContext"]


def test_the_affinity_for_the_runtime_is_added_to_the_user_s():
    theirs = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "cache"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [theirs]}}
    documents = render({"runtime": {"podLabels": {"app": "runtime"}}, "affinity": affinity})
    assert required_terms(documents) == [{"app": "cache"}, {"app": "runtime"}]
    assert "app" not in pod(documents)["metadata"]["labels"]


def test_without_the_affinity_the_operator_never_leaves_its_node():
    documents = render({"runtime": {"sameNode": False}})
    assert "affinity" not in pod(documents)["spec"]
    assert not [a for a in arguments(documents) if a.startswith(("--pod-name", "--node-name"))]


def test_the_hook_has_no_volume_and_does_not_wait_for_itself():
    documents = render({"podLabels": {"app.kubernetes.io/component": "operator"}})
    hook = pod(documents, "Job")
    selector = one(documents, "Deployment")["spec"]["selector"]["matchLabels"]
    assert not selector.items() <= hook["metadata"]["labels"].items()
    assert "volumes" not in hook["spec"]


def test_the_network_policy_covers_both_pods_and_admits_nobody_by_default():
    documents = render({"networkPolicy": {"enabled": True}})
    policy = one(documents, "NetworkPolicy")["spec"]
    for kind in ("Deployment", "Job"):
        assert policy["podSelector"]["matchLabels"].items() <= pod(documents, kind)["metadata"]["labels"].items()
    assert "Ingress" in policy["policyTypes"]
    assert "ingress" not in policy


def test_the_pod_monitor_finds_the_operator_s_port():
    documents = render(EVERYTHING)
    monitor = one(documents, "PodMonitor")["spec"]
    assert monitor["selector"]["matchLabels"].items() <= pod(documents)["metadata"]["labels"].items()
    (port,) = pod(documents)["spec"]["containers"][0]["ports"]
    assert monitor["podMetricsEndpoints"][0]["port"] == port["name"]


# For each alert: series that must fire it, and a near miss that must not. Each has a sample a minute for three hours.
ON, OFF, BRIEFLY, RISING = "1x180", "0x180", "0x177 1x2", "0+1x180"
ALERTS = {
    "OperatorDown": ({"ready{}": OFF}, {"ready{}": "1x175 0x4"}),
    "CredentialStoreStalled": (
        {'objects{kind="CredentialStore",condition="Stalled"}': ON},
        {'objects{kind="Workspace",condition="Stalled"}': ON},
    ),
    "ResourceStalled": (
        {'objects{kind="Workspace",condition="Stalled"}': ON},
        {'objects{kind="Workspace",condition="Stalled"}': BRIEFLY},
    ),
    "ResourceWaiting": (
        {'objects{kind="ConnectorInstall",condition="Reconciling"}': ON},
        {'objects{kind="ConnectorInstall",condition="Suspended"}': ON},
    ),
    "ReconcileErrors": ({'reconciles_total{result="error"}': RISING}, {'reconciles_total{result="ok"}': RISING}),
    "RestartPending": ({"restart_pending{}": ON}, {"restart_pending{}": BRIEFLY}),
    "RestartingOften": ({"restarts_total{}": RISING}, {"restarts_total{}": "0x170 3x9"}),
    "RotationUnfinished": ({"older_key_files{}": ON}, {"older_key_files{}": BRIEFLY}),
    "UnreadableSecrets": ({"unreadable_files{}": ON}, {"unreadable_files{}": OFF}),
    "PlaintextSecrets": ({"plaintext_files{}": ON, 'sealed_files{key_id="a"}': ON}, {"plaintext_files{}": ON}),
    "RepeatedDrift": ({"drift_repairs_total{}": RISING}, {"drift_repairs_total{}": "0x150 5x29"}),
}


@pytest.fixture(scope="module")
def promtool_path(tmp_path_factory):
    """conda-forge's Prometheus comes without promtool, so unpack Debian's. That needs no root and starts no service."""
    if found := shutil.which("promtool"):
        return found
    if shutil.which("apt-get"):
        folder = tmp_path_factory.mktemp("promtool")
        subprocess.run(["apt-get", "download", "prometheus"], cwd=folder, capture_output=True)
        for package in folder.glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
            return folder / "usr/bin/promtool"
    pytest.skip("promtool is not on PATH, and apt does not offer it")


@pytest.fixture
def promtool(promtool_path, tmp_path):
    def run(rules, *arguments):
        (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
        return subprocess.run([promtool_path, *arguments], cwd=tmp_path, capture_output=True, text=True)

    return run


def test_each_alert_fires_for_its_own_namespace_and_not_on_a_near_miss(promtool, tmp_path):
    rules = one(render(EVERYTHING), "PrometheusRule")["spec"]
    assert {rule["alert"] for rule in rules["groups"][0]["rules"]} == {f"NimbleBrain{name}" for name in ALERTS}

    def case(alert, series, namespace, fires):
        labelled = {name.replace("{", f'{{namespace="{namespace}",'): values for name, values in series.items()}
        firing = f'count(ALERTS{{alertname="NimbleBrain{alert}",alertstate="firing",namespace="team-a"}})'
        return {
            "interval": "1m",
            "input_series": [{"series": f"nimblebrain_operator_{n}", "values": v} for n, v in labelled.items()],
            "promql_expr_test": [
                {"expr": firing, "eval_time": "3h", "exp_samples": [{"labels": "{}", "value": 1}] if fires else []}
            ],
        }

    cases = []
    for alert, (bad, near_miss) in ALERTS.items():
        cases += [case(alert, bad, "team-a", True), case(alert, near_miss, "team-a", False)]
        # Another release's series fire nothing here, and do not hide that this one is absent.
        down = alert == "OperatorDown"
        cases.append(case(alert, near_miss if down else bad, "team-b", down))
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": cases}))
    done = promtool(rules, "test", "rules", "tests.yaml")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_stalled_alert_leaves_the_advice_on_restarting_to_the_message():
    """It fires for every reason, and for some of them a restart is the fix."""
    rules = one(render(EVERYTHING), "PrometheusRule")["spec"]["groups"][0]["rules"]
    (rule,) = [rule for rule in rules if rule["alert"] == "NimbleBrainCredentialStoreStalled"]
    assert "only if the message says to" in rule["annotations"]["description"]


def test_every_dashboard_query_is_valid_promql(promtool):
    (config,) = [d for d in render({"dashboard": {"enabled": True}}) if d["kind"] == "ConfigMap"]
    dashboard = json.loads(config["data"]["nimblebrain-operator.json"])
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    records = [{"record": f"q{i}", "expr": re.sub(r"\$__\w+", "5m", query)} for i, query in enumerate(queries)]
    done = promtool({"groups": [{"name": "panels", "rules": records}]}, "check", "rules", "rules.yaml")
    assert f"SUCCESS: {len(queries)} rules found" in done.stdout, done.stderr
