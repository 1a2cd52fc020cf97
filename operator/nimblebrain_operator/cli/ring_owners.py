"""Who else writes the ring's Secret, and would put the old ring back after a rotation."""

import json

from nimblebrain_operator.controller.cluster import Body

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# Marks that tools leave in labels, annotations or the names of field managers.
_OWNERS = {
    "toolkit.fluxcd.io": "Flux",
    "kustomize-controller": "Flux",
    "argocd": "Argo CD",
    "helm": "Helm",
    "external-secrets": "External Secrets",
    "sealedsecrets.bitnami.com": "Sealed Secrets",
    "terraform": "Terraform",
}


def owning_tool(secret: Body) -> str | None:
    meta = secret["metadata"]
    labels = meta.get("labels", {})
    managers = (entry.get("manager", "") for entry in meta.get("managedFields", ()))
    marks = " ".join((*labels, *meta.get("annotations", {}), *managers)).lower()
    tools = (tool for mark, tool in _OWNERS.items() if mark in marks)
    controllers = (f"{owner['kind']} {owner['name']}" for owner in meta.get("ownerReferences", ()))
    return next(controllers, None) or next(tools, None) or labels.get("app.kubernetes.io/managed-by")


def is_applied(secret: Body, key: str) -> bool:
    """A manifest sets this entry, client-side or server-side. One that leaves the entry out never touches it."""
    meta = secret["metadata"]
    try:
        manifest = dict(json.loads(meta.get("annotations", {}).get(_LAST_APPLIED, "{}")))
    except (ValueError, TypeError):
        return True
    applied = [entry.get("fieldsV1", {}) for entry in meta.get("managedFields", ()) if entry["operation"] == "Apply"]
    return any(
        key in (manifest.get(part) or ()) or any(f"f:{key}" in fields.get(f"f:{part}", ()) for fields in applied)
        for part in ("data", "stringData")
    )


def disown_command(secret: Body) -> str:
    """Removes the marks of `kubectl apply`, and with them the copy of the ring in its annotation."""
    meta = secret["metadata"]
    patch = json.dumps({"metadata": {"annotations": {_LAST_APPLIED: None}, "managedFields": [{}]}})
    return f"kubectl patch secret {meta['name']} -n {meta['namespace']} --type merge -p '{patch}'"
