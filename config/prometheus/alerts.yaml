# Alert rules. The first takes the scrape job to be named "keystile".
groups:
  - name: keystile
    rules:
      - alert: KeystileDown
        expr: up{job="keystile"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Keystile cannot be scraped
          description: Its agent may have no tools. Read its log.
      - alert: KeystileAuditFailing
        expr: increase(keystile_audit_failures_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: The audit trail cannot be written
          description: Every request is refused until it can. Check the disk and the file.
      - alert: KeystilePinMismatch
        expr: increase(keystile_server_pin_mismatches_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: A server differs from its pin
          description: It is refused. Read `keystile pin --check SERVER`.
      - alert: KeystileSecretInContent
        expr: increase(keystile_refusals_total{code="secret_in_content"}[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: An agent tried to send a key or a token
          description: "It was refused. If it was the key, the agent has it: replace the key."
      - alert: KeystileRelayDown
        expr: keystile_relay_connected == 0 and on (job, instance) keystile_decisions_total{target="buzz", decision="allow"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: There is no connection to the relay
          description: Run `keystile doctor`.
      - alert: KeystilePolicyRefused
        expr: keystile_policy_reload_failed == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A changed policy was refused
          description: The old one is in force, and a restart may fail. Run `keystile check`.
      - alert: KeystileRestartRequired
        expr: keystile_restart_required == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A change to the policy waits for a restart
          description: The log names the tables.
      - alert: KeystileNotConfined
        expr: keystile_protection_level{level=~"scrubbed|shielded"} == 1
        labels: { severity: warning }
        annotations:
          summary: What Keystile starts is not confined
          description: The log names what is within reach, and how to close it.
      - alert: KeystileNotFenced
        expr: keystile_network_fence_missing == 1
        labels: { severity: warning }
        annotations:
          summary: The policy asks for a network fence, and there is none
          description: The log names what is within reach, and how to get one.
      - alert: KeystileServerHostRefused
        expr: increase(keystile_network_server_connections_total{decision="deny"}[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: A server tried to reach a host that its `hosts` does not list
          description: It was refused. The log names the host.
      - alert: KeystileManyDenials
        expr: rate(keystile_decisions_total{decision="deny"}[5m]) > 0.2
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: An agent is denied over 12 times a minute
          description: It is misconfigured, or under an injected prompt. Read the audit trail.
      - alert: KeystileServerFailing
        expr: increase(keystile_server_failures_total[10m]) > 3
        labels: { severity: warning }
        annotations:
          summary: A server keeps failing
          description: Run `keystile doctor`.
      - alert: KeystileActivityRefused
        expr: increase(keystile_activity_frames_total{outcome="refused"}[10m]) > 3
        labels: { severity: warning }
        annotations:
          summary: The relay refuses activity frames
          description: The owner sees nothing. Run `keystile doctor`.
      - alert: KeystileOverloaded
        expr: increase(keystile_refusals_total{code="overloaded"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Requests are turned away at a limit
          description: The refusal names the limit.
      - alert: KeystileApprovalWaiting
        expr: keystile_approvals_waiting > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A call has waited ten minutes for a person's answer
          description: Run `keystile approvals`.
