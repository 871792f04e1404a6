# For `promtool test rules`.
rule_files: [../../examples/prometheus-alerts.yml]
tests:
  - name: a healthy controller raises nothing, and one alert follows each trouble
    interval: 1m
    input_series:
      - {series: 'up{job="nodetender",instance="head"}', values: "1x60 0x10"}
      - {series: 'nodetender_healthy{instance="head"}', values: "1x60"}
      - {series: 'nodetender_breaker_tripped{instance="head"}', values: "0x9 1x9 0x40"}
      - {series: 'nodetender_needs_person{instance="head",kind="cluster"}', values: "0x9 1x9 0x40"}
      - {series: 'nodetender_needs_person{instance="head",kind="node"}', values: "0x29 2x9 0x20"}
      - {series: 'nodetender_failed_actions_total{instance="head"}', values: "0x44 0+3x15"}
    promql_expr_test:
      - {eval_time: 8m, expr: ALERTS, exp_samples: []}
      - eval_time: 18m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NodetenderBreakerTripped"}', value: 1}]
      - {eval_time: 32m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 38m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="NodetenderNeedsPerson"}', value: 1}]
      - eval_time: 66m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="NodetenderActionsFailing"}', value: 1}
          - {labels: '{alertname="NodetenderDown"}', value: 1}
