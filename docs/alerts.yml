# Prometheus rules to start from. Every process reports the gauges of the whole outbox, hence `max`.
groups:
  - name: domain-outbox
    rules:
      - alert: OutboxSilent
        expr: absent(outbox_relay_lag_seconds)
        for: 2m
        labels: { severity: page }
        annotations: { summary: "No worker or relay reports, so no other alert can fire" }

      # A process that cannot read the database leaves the other gauges at their last values.
      - alert: OutboxWorkerNotReady
        expr: outbox_worker_ready == 0
        for: 2m
        labels: { severity: page }
        annotations: { summary: "A worker of {{ $labels.service }} cannot work: its /readyz says why" }

      - alert: OutboxRelayBehind
        expr: max(outbox_relay_lag_seconds) > 60
        for: 2m
        labels: { severity: page }
        annotations: { summary: "Events have waited {{ $value | humanizeDuration }} for the relay" }

      - alert: OutboxHandlerBehind
        expr: max by (handler) (outbox_handler_lag_seconds) > 300 unless max by (handler) (outbox_handler_paused) == 1
        for: 5m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.handler }} is {{ $value | humanizeDuration }} behind" }

      - alert: OutboxHandlerWithoutWorker
        expr: >
          max by (handler) (outbox_handler_backlog - outbox_handler_paused_backlog) > 0
          and max by (handler) (outbox_handler_workers) == 0
        for: 5m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.handler }} has jobs and no worker" }

      - alert: OutboxHandlerFailing
        expr: >
          sum by (handler) (rate(outbox_attempts_total{outcome="failed"}[10m]))
          / sum by (handler) (rate(outbox_attempts_total[10m])) > 0.25
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.handler }} fails {{ $value | humanizePercentage }} of its attempts" }

      # Deferring spends no attempt and shows as no lag. Jobs for BullMQ do it while its Redis refuses them.
      - alert: OutboxHandlerOnlyDefers
        expr: >
          sum by (handler) (rate(outbox_attempts_total{outcome="deferred"}[5m])) > 0
          and sum by (handler) (rate(outbox_attempts_total{outcome="done"}[5m])) == 0
        for: 5m
        labels: { severity: page }
        annotations: { summary: "{{ $labels.handler }} puts off every job" }

      - alert: OutboxDeadJobs
        expr: max by (handler) (outbox_handler_dead_jobs) > 0
        labels: { severity: ticket }
        annotations: { summary: "{{ $labels.handler }} has {{ $value }} dead jobs" }

      - alert: OutboxUnhandledEvents
        expr: max(outbox_dead_events) > 0
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: "{{ $value }} events have no handler" }
