# For `promtool test rules`: one healthy replica, and one for each fault.
rule_files: [../../docker/monitoring/alerts.yaml]
evaluation_interval: 15s
tests:
  - interval: 15s
    input_series:
      - { values: 1x80, series: 'up{job="outrider", instance="healthy"}' }
      - { values: 0x20 1x59, series: 'outrider:ready{instance="healthy"}' }
      - { values: 3x80, series: 'outrider:num_requests_running{instance="healthy"}' }
      - { values: 0+900x80, series: 'outrider:step_time_seconds_count{instance="healthy", phase="decode"}' }
      - { values: 7x80, series: 'outrider:step_time_seconds_count{instance="healthy", phase="prefill"}' }
      - { values: 0+9x80, series: 'outrider:request_success_total{instance="healthy", finished_reason="abort"}' }
      - { values: 0+9x80, series: 'outrider:request_refused_total{instance="healthy", reason="invalid"}' }
      - { values: 0+1x80, series: 'outrider:num_preemptions_total{instance="healthy"}' }
      - { values: 0x80, series: 'outrider:num_requests_running{instance="idle"}' }
      - { values: 7x80, series: 'outrider:step_time_seconds_count{instance="idle", phase="decode"}' }

      - { values: 0x80, series: 'up{job="outrider", instance="dead"}' }
      - { values: 0x80, series: 'outrider:ready{instance="loading"}' }
      - { values: 3x80, series: 'outrider:num_requests_running{instance="hung"}' }
      - { values: 7x80, series: 'outrider:step_time_seconds_count{instance="hung", phase="decode"}' }
      - { values: 0x75 1x4, series: 'outrider:request_success_total{instance="failing", finished_reason="error"}' }
      - { values: 0+1x80, series: 'outrider:request_refused_total{instance="full", reason="overloaded"}' }
      - { values: 0+2x80, series: 'outrider:num_preemptions_total{instance="short"}' }
    promql_expr_test:
      - expr: sum by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { value: 1, labels: '{alertname="OutriderDown", instance="dead"}' }
          - { value: 1, labels: '{alertname="OutriderNotReady", instance="loading"}' }
          - { value: 1, labels: '{alertname="OutriderStalled", instance="hung"}' }
          - { value: 1, labels: '{alertname="OutriderRequestsFail", instance="failing"}' }
          - { value: 1, labels: '{alertname="OutriderQueueFull", instance="full"}' }
          - { value: 1, labels: '{alertname="OutriderKvPoolShort", instance="short"}' }
