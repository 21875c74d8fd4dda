# For `promtool test rules`. Each alert fires for the instance "bad", and not for "good".
rule_files: [../../config/prometheus/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="keystile",instance="bad"}', values: 0x20 }
      - { series: 'up{job="keystile",instance="good"}', values: 1x20 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="KeystileDown",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'keystile_audit_failures_total{instance="bad"}', values: 0+1x20 }
      - { series: 'keystile_audit_failures_total{instance="good"}', values: 3x20 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="KeystileAuditFailing",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'keystile_server_pin_mismatches_total{instance="bad"}', values: 0 0 1x18 }
      - { series: 'keystile_server_pin_mismatches_total{instance="good"}', values: 0x20 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="KeystilePinMismatch",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'keystile_refusals_total{code="secret_in_content",instance="bad"}', values: 0 0 1x18 }
      - { series: 'keystile_refusals_total{code="denied",instance="good"}', values: 0 0 1x18 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="KeystileSecretInContent",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'keystile_relay_connected{instance="bad"}', values: 0x20 }
      - { series: 'keystile_decisions_total{target="buzz",decision="allow",instance="bad"}', values: 0x20 }
      - { series: 'keystile_relay_connected{instance="good"}', values: 0x20 }
      - { series: 'keystile_decisions_total{target="files",decision="allow",instance="good"}', values: 0x20 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="KeystileRelayDown",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'keystile_policy_reload_failed{instance="bad"}', values: 1x20 }
      - { series: 'keystile_policy_reload_failed{instance="good"}', values: 1 0x19 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="KeystilePolicyRefused",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'keystile_restart_required{instance="bad"}', values: 1x20 }
      - { series: 'keystile_restart_required{instance="good"}', values: 0x10 1x9 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="KeystileRestartRequired",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'keystile_protection_level{level="shielded",instance="bad"}', values: 1x20 }
      - { series: 'keystile_protection_level{level="shielded",instance="good"}', values: 0x20 }
      - { series: 'keystile_protection_level{level="confined",instance="good"}', values: 1x20 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="KeystileNotConfined",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'keystile_decisions_total{decision="deny",instance="bad"}', values: 0+30x20 }
      - { series: 'keystile_decisions_total{decision="deny",instance="good"}', values: 0+2x20 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="KeystileManyDenials",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'keystile_server_failures_total{instance="bad"}', values: 0+1x20 }
      - { series: 'keystile_server_failures_total{instance="good"}', values: 0x10 1x9 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="KeystileServerFailing",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'keystile_activity_frames_total{outcome="refused",instance="bad"}', values: 0+6x20 }
      - { series: 'keystile_activity_frames_total{outcome="accepted",instance="good"}', values: 0+6x20 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="KeystileActivityRefused",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'keystile_refusals_total{code="overloaded",instance="bad"}', values: 0+1x20 }
      - { series: 'keystile_refusals_total{code="overloaded",instance="good"}', values: 0 1x19 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="KeystileOverloaded",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'keystile_network_fence_missing{instance="bad"}', values: 1x20 }
      - { series: 'keystile_network_fence_missing{instance="good"}', values: 0x20 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="KeystileNotFenced",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'keystile_network_server_connections_total{decision="deny",instance="bad"}', values: 0 0 1x18 }
      - { series: 'keystile_network_server_connections_total{decision="allow",instance="good"}', values: 0 0 1x18 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="KeystileServerHostRefused",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'keystile_approvals_waiting{instance="bad"}', values: 1x20 }
      - { series: 'keystile_approvals_waiting{instance="good"}', values: 0x9 1x2 0x9 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="KeystileApprovalWaiting",alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]
