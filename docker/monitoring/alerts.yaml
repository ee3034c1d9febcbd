# The thresholds are starting points.
groups:
  - name: outrider
    rules:
      - alert: OutriderDown
        expr: up{job="outrider"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: OutriderNotReady
        expr: outrider:ready == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is still loading or draining"

      - alert: OutriderStalled
        expr: >-
          outrider:num_requests_running > 0
          and sum without (phase) (rate(outrider:step_time_seconds_count[1m])) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has requests but finishes no step"

      - alert: OutriderRequestsFail
        expr: rate(outrider:request_success_total{finished_reason="error"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} ends requests with an error"

      - alert: OutriderQueueFull
        expr: rate(outrider:request_refused_total{reason="overloaded"}[1m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses requests; add a replica"

      - alert: OutriderKvPoolShort
        expr: rate(outrider:num_preemptions_total[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps preempting; lower max_num_seqs"
