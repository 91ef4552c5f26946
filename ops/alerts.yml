# Prometheus alert rules for /metrics of `pipeyard serve --http`.
groups:
  - name: pipeyard
    rules:
      - alert: PipeyardDown
        expr: pipeyard_up == 0 or absent(pipeyard_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The supervisor does not answer. Run `pipeyard health`.
      - alert: PipeyardStoreFailing
        expr: pipeyard_store_error == 1
        labels: {severity: critical}
        annotations:
          summary: Receipts cannot be stored, so requests with an ID are refused. Check the disk.
      - alert: PipeyardWorkerUnwell
        expr: max by (instance, worker) (pipeyard_worker_state{state=~"failed|unresponsive|unreachable"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.worker }} is not serving. Run `pipeyard logs {{ $labels.worker }}`."
      - alert: PipeyardWorkerRestarting
        expr: increase(pipeyard_worker_restarts_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.worker }} has restarted more than five times in 15 minutes."
      - alert: PipeyardQueueStuck
        expr: min_over_time(pipeyard_worker_queued[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests keep waiting for {{ $labels.worker }}. Consider its max_concurrency."
      - alert: PipeyardSessionHeld
        expr: pipeyard_sessions_held > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Queued prompts wait for the owner. Run `pipeyard agent list --all`.
      - alert: PipeyardJobWaiting
        expr: pipeyard_jobs{state="waiting"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A job waits for the owner. Run `pipeyard job list --all`.
      - alert: PipeyardApprovalWaiting
        expr: pipeyard_approvals_waiting > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Work is waiting for the owner. Run `pipeyard approvals`.
