# For `promtool test rules`. A sample a minute; a check without exp_alerts expects silence.
rule_files: [../../deploy/helm/monitoring/alerts.yml]

tests:
  - name: One replica is down, and then the other is not ready either
    interval: 1m
    input_series:
      - {series: 'up{job="fuseline", instance="a"}', values: 1x30}
      - {series: 'up{job="fuseline", instance="b"}', values: 1 1 0x28}
      - {series: 'up{job="other", instance="c"}', values: 0x30}
      - {series: 'fuseline_ready{job="fuseline", instance="a"}', values: 1x9 0x20}
      - {series: 'fuseline_ready{job="fuseline", instance="b"}', values: 1 1 stale}
    alert_rule_test:
      - {alertname: FuselineUnavailable, eval_time: 11m}
      - alertname: FuselineUnavailable
        eval_time: 12m
        exp_alerts: &unavailable
          - exp_labels: {job: fuseline, severity: critical}
            exp_annotations: {summary: No replica of fuseline is ready.}
      - {alertname: FuselineReplicaNotReady, eval_time: 16m}
      - alertname: FuselineReplicaNotReady
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: fuseline, instance: a, severity: warning}
            exp_annotations: {summary: a has been down or loading for 15 minutes.}
          - exp_labels: {job: fuseline, instance: b, severity: warning}
            exp_annotations: {summary: b has been down or loading for 15 minutes.}

  - name: Every replica is gone, and another release is no substitute
    interval: 1m
    input_series:
      - {series: 'fuseline_ready{job="fuseline", instance="a"}', values: 1 1 stale}
      - {series: 'fuseline_ready{job="other", instance="c"}', values: 1x10}
    alert_rule_test:
      - {alertname: FuselineUnavailable, eval_time: 4m, exp_alerts: *unavailable}

  - name: One replica restarts once, and one again and again
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="fuseline", instance="a"}', values: 0x4 300x55}
      - {series: 'process_start_time_seconds{job="fuseline", instance="b"}', values: 0x4 300x4 600x4 900x45}
    alert_rule_test:
      - {alertname: FuselineRestarting, eval_time: 14m}
      - alertname: FuselineRestarting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: fuseline, instance: b, severity: warning}
            exp_annotations: {summary: b has restarted 3 times in 30 minutes.}
      - {alertname: FuselineRestarting, eval_time: 50m}

  - name: Each model has trouble of one kind
    interval: 1m
    input_series:
      - {series: 'fuseline_calls_total{job="fuseline", model="broken", status="ok"}', values: 0+980x20}
      - {series: 'fuseline_calls_total{job="fuseline", model="broken", status="internal"}', values: 0+10x20}
      - {series: 'fuseline_calls_total{job="fuseline", model="broken", status="unavailable"}', values: 0+10x20}
      - {series: 'fuseline_calls_total{job="fuseline", model="full", status="ok"}', values: 0+900x20}
      - {series: 'fuseline_calls_total{job="fuseline", model="full", status="resource_exhausted"}', values: 0+100x20}
      - {series: 'fuseline_calls_total{job="fuseline", model="late", status="ok"}', values: 0+920x20}
      - {series: 'fuseline_calls_total{job="fuseline", model="late", status="cancelled"}', values: 0+40x20}
      - {series: 'fuseline_calls_total{job="fuseline", model="late", status="deadline_exceeded"}', values: 0+40x20}
    alert_rule_test:
      - {alertname: FuselineErrors, eval_time: 5m}
      - alertname: FuselineErrors
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: fuseline, model: broken, severity: critical}
            exp_annotations: {summary: 2% of calls to broken fail in the server.}
      - {alertname: FuselineOverloaded, eval_time: 10m}
      - alertname: FuselineOverloaded
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: fuseline, model: full, severity: warning}
            exp_annotations: {summary: 10% of calls to full are refused for lack of room.}
      - {alertname: FuselineCallsAbandoned, eval_time: 10m}
      - alertname: FuselineCallsAbandoned
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: fuseline, model: late, severity: warning}
            exp_annotations: {summary: 8% of calls to late time out or are cancelled.}

  - name: Callers' mistakes, a few failures, and no calls at all
    interval: 1m
    input_series:
      - {series: 'fuseline_calls_total{job="fuseline", model="busy", status="ok"}', values: 0+450x20}
      - {series: 'fuseline_calls_total{job="fuseline", model="busy", status="invalid_argument"}', values: 0+500x20}
      - {series: 'fuseline_calls_total{job="fuseline", model="busy", status="internal"}', values: 0+5x20}
      - {series: 'fuseline_calls_total{job="fuseline", model="busy", status="resource_exhausted"}', values: 0+5x20}
      - {series: 'fuseline_calls_total{job="fuseline", model="busy", status="cancelled"}', values: 0+40x20}
      - {series: 'fuseline_calls_total{job="fuseline", model="idle", status="ok"}', values: 7x20}
      - {series: 'fuseline_calls_total{job="fuseline", model="idle", status="internal"}', values: 7x20}
    alert_rule_test:
      - {alertname: FuselineErrors, eval_time: 20m}
      - {alertname: FuselineOverloaded, eval_time: 20m}
      - {alertname: FuselineCallsAbandoned, eval_time: 20m}

  - name: Two calls in 100 wait long for one model, and one in 200 for another
    interval: 1m
    input_series:
      - {series: 'fuseline_queue_duration_seconds_bucket{job="fuseline", model="slow", le="1"}', values: 0+980x20}
      - {series: 'fuseline_queue_duration_seconds_bucket{job="fuseline", model="slow", le="2"}', values: 0+1000x20}
      - {series: 'fuseline_queue_duration_seconds_bucket{job="fuseline", model="slow", le="+Inf"}', values: 0+1000x20}
      - {series: 'fuseline_queue_duration_seconds_bucket{job="fuseline", model="quick", le="1"}', values: 0+995x20}
      - {series: 'fuseline_queue_duration_seconds_bucket{job="fuseline", model="quick", le="2"}', values: 0+1000x20}
      - {series: 'fuseline_queue_duration_seconds_bucket{job="fuseline", model="quick", le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - {alertname: FuselineQueueSlow, eval_time: 10m}
      - alertname: FuselineQueueSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: fuseline, model: slow, severity: warning}
            exp_annotations: {summary: One call in 100 to slow waits over 1.5s for a device.}

  - name: Two commits of one model stay, and the rollout of another ends
    interval: 1m
    input_series:
      - {series: 'fuseline_model_info{job="fuseline", instance="a", model="mixed", commit="1"}', values: 1x40}
      - {series: 'fuseline_model_info{job="fuseline", instance="b", model="mixed", commit="2"}', values: 1x40}
      - {series: 'fuseline_model_info{job="fuseline", instance="a", model="moved", commit="2"}', values: 1x40}
      - {series: 'fuseline_model_info{job="fuseline", instance="b", model="moved", commit="2"}', values: 1x40}
      - {series: 'fuseline_model_info{job="fuseline", instance="c", model="moved", commit="1"}', values: 1x10}
    alert_rule_test:
      - {alertname: FuselineModelsDiffer, eval_time: 29m}
      - alertname: FuselineModelsDiffer
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: fuseline, model: mixed, severity: warning}
            exp_annotations: {summary: Replicas serve 2 different versions of mixed.}
