# Alert rules for nodetender. They expect a scrape job named "nodetender".
groups:
  - name: nodetender
    rules:
      - alert: NodetenderDown
        expr: up{job="nodetender"} == 0 or absent(up{job="nodetender"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The controller does not answer, so nothing is launched or repaired.
          description: See `systemctl status nodetender`.

      - alert: NodetenderStalled
        expr: nodetender_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The controller's loop has stalled, or its ledger does not work.
          description: /healthz says which.

      - alert: NodetenderCannotReadScheduler
        expr: nodetender_scheduler_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The scheduler cannot be read.
          description: "`nodetender status` shows the error."

      - alert: NodetenderCannotReadProvider
        expr: nodetender_provider_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Provider {{ $labels.provider }} cannot be read, so its lost nodes go unnoticed.
          description: "`nodetender status` shows the error."

      - alert: NodetenderBreakerTripped
        expr: nodetender_breaker_tripped == 1
        labels: {severity: critical}
        annotations:
          summary: Too many instances seem to have vanished or lost their node at once.
          description: Look at `nodetender status`, then run `nodetender reset-breaker`.

      - alert: NodetenderPoolStopped
        expr: nodetender_pool_stopped == 1
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} launches nothing.
          description: "`nodetender why {{ $labels.pool }}` gives the cause."

      # The breaker and the pools have alerts of their own.
      - alert: NodetenderNeedsPerson
        expr: nodetender_needs_person{kind!="pool"} > 0 unless on (instance) nodetender_breaker_tripped == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} condition(s) of kind {{ $labels.kind }} need a person."
          description: They are at the top of `nodetender status`.

      - alert: NodetenderLeftPaused
        expr: nodetender_paused == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: nodetender has been paused for four hours.
          description: "`nodetender unpause` ends that."

      - alert: NodetenderActionsFailing
        expr: increase(nodetender_failed_actions_total[30m]) > 10
        labels: {severity: warning}
        annotations:
          summary: More than ten actions failed in half an hour.
          description: See `nodetender events --outcome failed --outcome unknown --since 1h`.

      - alert: NodetenderSlowRecovery
        expr: histogram_quantile(0.5, rate(nodetender_recovery_seconds_bucket[1h])) > 600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most interrupted jobs wait over ten minutes to start again.
          description: See `nodetender report --since 2h`. A pool may be out of capacity.
