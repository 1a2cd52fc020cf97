# The chart fills in the namespace, so that each release alerts for itself alone.
groups:
  - name: nimblebrain-operator
    rules:
      - alert: NimbleBrainOperatorDown
        expr: absent(nimblebrain_operator_ready{namespace="NAMESPACE"} == 1)
        for: 10m
        labels: {severity: warning, namespace: "NAMESPACE"}
        annotations:
          summary: The operator is not ready, or is not scraped.
          description: Changed Secrets and resources do not reach the runtime. Read the operator's log.
      - alert: NimbleBrainCredentialStoreStalled
        expr: max by (namespace) (nimblebrain_operator_objects{namespace="NAMESPACE", kind="CredentialStore", condition="Stalled"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The CredentialStore is stalled.
          description: Run kubectl describe credentialstore. Restart the runtime only if the message says to, since it may hold the last copy of a key.
      - alert: NimbleBrainResourceStalled
        expr: max by (namespace, kind) (nimblebrain_operator_objects{namespace="NAMESPACE", kind!="CredentialStore", condition="Stalled"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.kind }} is stalled.
          description: Its message names the fix. Run kubectl get nimblebrain.
      - alert: NimbleBrainResourceWaiting
        expr: max by (namespace, kind) (nimblebrain_operator_objects{namespace="NAMESPACE", condition="Reconciling"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.kind }} has been waiting for an hour.
          description: A Secret, a Workspace or a restart is missing. Run kubectl get nimblebrain.
      - alert: NimbleBrainReconcileErrors
        expr: sum by (namespace) (increase(nimblebrain_operator_reconciles_total{namespace="NAMESPACE", result="error"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Reconciles keep failing.
          description: The volume may be full or read-only, or the API server refuses requests. Read the operator's log.
      - alert: NimbleBrainRestartPending
        expr: max by (namespace) (nimblebrain_operator_restart_pending{namespace="NAMESPACE"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The runtime has been due a restart for 30 minutes.
          description: The CredentialStore says what the restart is for and what holds it.
      - alert: NimbleBrainRestartingOften
        expr: sum by (namespace) (increase(nimblebrain_operator_restarts_total{namespace="NAMESPACE"}[1h])) > 6
        labels: {severity: warning}
        annotations:
          summary: The operator restarted the runtime more than six times in an hour.
          description: Each restart is an outage. Look for something that keeps changing connectors or instance secrets.
      - alert: NimbleBrainRotationUnfinished
        expr: max by (namespace) (nimblebrain_operator_older_key_files{namespace="NAMESPACE"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Files are still sealed under an older key.
          description: Keep that key in the ring. Run kubectl nimblebrain ring status.
      - alert: NimbleBrainUnreadableSecrets
        expr: max by (namespace) (nimblebrain_operator_unreadable_files{namespace="NAMESPACE"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some secret files cannot be opened.
          description: Whatever uses them fails. nimblebrain-operator check names them.
      - alert: NimbleBrainPlaintextSecrets
        expr: >-
          max by (namespace) (nimblebrain_operator_plaintext_files{namespace="NAMESPACE"}) > 0
          and sum by (namespace) (nimblebrain_operator_sealed_files{namespace="NAMESPACE"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A sealed store holds plaintext files.
          description: Find out who wrote them. The runtime's next boot will seal and accept them.
      - alert: NimbleBrainRepeatedDrift
        expr: sum by (namespace) (increase(nimblebrain_operator_drift_repairs_total{namespace="NAMESPACE"}[1h])) > 10
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Something keeps changing what the operator manages.
          description: The Warning events name the resources. A field that people edit in the UI should leave the spec.
