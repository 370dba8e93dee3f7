# Prometheus's alert rules. docs/metrics.md says what to do about each.
# The chart puts its release's own job in every selector, so keep their spelling.
groups:
  - name: fuseline
    rules:
      - alert: FuselineUnavailable
        expr: |
          sum by (job) (fuseline_ready{job="fuseline"}) == 0 or absent(fuseline_ready{job="fuseline"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} is ready.

      - alert: FuselineReplicaNotReady
        expr: |
          up{job="fuseline"} unless fuseline_ready{job="fuseline"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been down or loading for 15 minutes."

      - alert: FuselineRestarting
        expr: |
          changes(process_start_time_seconds{job="fuseline"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 30 minutes."

      # A caller's own mistakes, such as invalid_argument, are in no alert.
      - alert: FuselineErrors
        expr: |
          sum by (job, model) (rate(fuseline_calls_total{job="fuseline", status=~"internal|unavailable"}[5m]))
            / sum by (job, model) (rate(fuseline_calls_total{job="fuseline"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls{{ with $labels.model }} to {{ . }}{{ end }} fail in the server."

      - alert: FuselineOverloaded
        expr: |
          sum by (job, model) (rate(fuseline_calls_total{job="fuseline", status="resource_exhausted"}[5m]))
            / sum by (job, model) (rate(fuseline_calls_total{job="fuseline"}[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls{{ with $labels.model }} to {{ . }}{{ end }} are refused for lack of room."

      # The histograms count successes alone, so calls that wait until their callers leave show only here.
      - alert: FuselineCallsAbandoned
        expr: |
          sum by (job, model) (rate(fuseline_calls_total{job="fuseline", status=~"deadline_exceeded|cancelled"}[5m]))
            / sum by (job, model) (rate(fuseline_calls_total{job="fuseline"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls{{ with $labels.model }} to {{ . }}{{ end }} time out or are cancelled."

      - alert: FuselineQueueSlow
        expr: |
          histogram_quantile(0.99, sum by (job, model, le) (
            rate(fuseline_queue_duration_seconds_bucket{job="fuseline", method!~"tokenize|decode"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One call in 100 to {{ $labels.model }} waits over {{ $value | humanizeDuration }} for a device.

      # Vectors of two versions of a model cannot be compared, and no call fails to show it.
      - alert: FuselineModelsDiffer
        expr: |
          count by (job, model) (count by (job, model, id, commit) (fuseline_model_info{job="fuseline"})) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Replicas serve {{ $value }} different versions of {{ $labels.model }}.
