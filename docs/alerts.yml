# Alert rules for Prometheus. monitoring.md describes the metrics.
# Add your own rule on "up", since a node that is down exports nothing.
groups:
  - name: rangekit
    rules:
      - alert: RangekitRangesUnavailable
        expr: sum by (cluster_id) (rangekit_unavailable_ranges) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'Some ranges cannot serve. Run "rangekit ranges" for the cause, and bring back the nodes that are down or halted.'

      - alert: RangekitRangesUnderReplicated
        expr: sum by (cluster_id) (rangekit_under_replicated_ranges) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Some ranges lack replicas. Run "rangekit stores", and start the node that is down or add a store.'

      - alert: RangekitReplicasBehind
        expr: sum by (cluster_id) (rangekit_behind_replicas) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Some replicas do not catch up. Stop no node. Run "rangekit ranges" to find their store, and look at its disk, CPU and links.'

      - alert: RangekitReplicaHalted
        expr: rangekit_halted_replicas > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'A replica on {{ $labels.node }} has halted. Find the cause in its log, fix it, and restart the node.'

      - alert: RangekitReplicaStuck
        expr: rangekit_stuck_replicas > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'Apply, Query or a write does not return on {{ $labels.node }}. Find what it waits for in a dump of the goroutines.'

      - alert: RangekitStoreDown
        expr: rangekit_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.store }} has failed or stalled. Run "rangekit stores" for the cause. Fix it and restart the node, or drain the store.'

      - alert: RangekitRequestsFailing
        expr: |
          sum by (cluster_id) (rate(rangekit_requests_total{outcome=~"overloaded|unavailable|timeout|unknown|failed"}[5m]))
            / sum by (cluster_id) (rate(rangekit_requests_total{outcome!="redirected"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'Over 5% of requests fail. Run "rangekit ranges" to find ranges in trouble, and "rangekit top" to find overload.'

      - alert: RangekitRequestsSlow
        expr: histogram_quantile(0.99, sum by (cluster_id, node, le) (rate(rangekit_request_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Over 1% of requests on {{ $labels.node }} take more than a second. Run "rangekit top", and look at the syncs of its stores.'

      - alert: RangekitSyncsSlow
        expr: histogram_quantile(0.99, sum by (cluster_id, node, store, le) (rate(rangekit_sync_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Over 1% of syncs on {{ $labels.store }} take more than half a second. Look for other users of its disk, or drain the store.'

      - alert: RangekitWritesStalled
        expr: rate(rangekit_pebble_write_stall_seconds_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Writes on {{ $labels.store }} wait for flushes or compactions. Write less, or add stores or faster disks.'

      - alert: RangekitReadAmplificationHigh
        expr: rangekit_pebble_read_amplification > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Compactions on {{ $labels.store }} are behind, which slows reads. Look for "corrupt data" in its log. Otherwise write less, or add stores.'

      - alert: RangekitDiskNearlyFull
        expr: rangekit_disk_available_bytes / rangekit_disk_capacity_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The disk of {{ $labels.store }} has under 10% free, and the store stops if it fills. Free some space or add a store.'

      - alert: RangekitChangesRollingBack
        expr: sum by (cluster_id) (increase(rangekit_rollbacks_total[15m])) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Moves keep rolling back. Run "rangekit history" on a range that is moving for the cause.'

      - alert: RangekitCertificateExpiring
        expr: (rangekit_certificate_expiry_timestamp_seconds > 0) - time() < 14 * 24 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The certificate of {{ $labels.node }} expires within two weeks, and its stores then stop serving. Renew it.'
