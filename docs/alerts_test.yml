# Cases for "promtool test rules". In each, the cluster "bad" has the fault and the cluster "good" does not.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'rangekit_unavailable_ranges{cluster_id="bad",node="n1"}', values: 1+0x60}
      - {series: 'rangekit_unavailable_ranges{cluster_id="good",node="n1"}', values: 0+0x60}
    alert_rule_test:
      - {alertname: RangekitRangesUnavailable, eval_time: 0m}
      - alertname: RangekitRangesUnavailable
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, cluster_id: bad}
            exp_annotations:
              summary: 'Some ranges cannot serve. Run "rangekit ranges" for the cause, and bring back the nodes that are down or halted.'

  - interval: 1m
    input_series:
      - {series: 'rangekit_under_replicated_ranges{cluster_id="bad",node="n1"}', values: 3+0x60}
      - {series: 'rangekit_under_replicated_ranges{cluster_id="good",node="n1"}', values: 0+0x60}
    alert_rule_test:
      - {alertname: RangekitRangesUnderReplicated, eval_time: 14m}
      - alertname: RangekitRangesUnderReplicated
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad}
            exp_annotations:
              summary: 'Some ranges lack replicas. Run "rangekit stores", and start the node that is down or add a store.'

  - interval: 1m
    input_series:
      - {series: 'rangekit_behind_replicas{cluster_id="bad",node="n1"}', values: 2+0x60}
      - {series: 'rangekit_behind_replicas{cluster_id="good",node="n1"}', values: 0+0x60}
    alert_rule_test:
      - {alertname: RangekitReplicasBehind, eval_time: 9m}
      - alertname: RangekitReplicasBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad}
            exp_annotations:
              summary: 'Some replicas do not catch up. Stop no node. Run "rangekit ranges" to find their store, and look at its disk, CPU and links.'

  - interval: 1m
    input_series:
      - {series: 'rangekit_halted_replicas{cluster_id="bad",node="n1"}', values: 1+0x60}
      - {series: 'rangekit_halted_replicas{cluster_id="good",node="n1"}', values: 0+0x60}
    alert_rule_test:
      - {alertname: RangekitReplicaHalted, eval_time: 0m}
      - alertname: RangekitReplicaHalted
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, cluster_id: bad, node: n1}
            exp_annotations:
              summary: 'A replica on n1 has halted. Find the cause in its log, fix it, and restart the node.'

  - interval: 1m
    input_series:
      - {series: 'rangekit_stuck_replicas{cluster_id="bad",node="n1"}', values: 1+0x60}
      - {series: 'rangekit_stuck_replicas{cluster_id="good",node="n1"}', values: 0+0x60}
    alert_rule_test:
      - {alertname: RangekitReplicaStuck, eval_time: 1m}
      - alertname: RangekitReplicaStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad, node: n1}
            exp_annotations:
              summary: 'Apply, Query or a write does not return on n1. Find what it waits for in a dump of the goroutines.'

  - interval: 1m
    input_series:
      - {series: 'rangekit_store_up{cluster_id="bad",node="n1",store="s1"}', values: 0+0x60}
      - {series: 'rangekit_store_up{cluster_id="good",node="n1",store="s1"}', values: 1+0x60}
    alert_rule_test:
      - {alertname: RangekitStoreDown, eval_time: 0m}
      - alertname: RangekitStoreDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, cluster_id: bad, node: n1, store: s1}
            exp_annotations:
              summary: 's1 has failed or stalled. Run "rangekit stores" for the cause. Fix it and restart the node, or drain the store.'

  - interval: 1m
    input_series:
      - {series: 'rangekit_requests_total{cluster_id="bad",node="n1",outcome="ok"}', values: 0+90x60}
      - {series: 'rangekit_requests_total{cluster_id="bad",node="n1",outcome="timeout"}', values: 0+10x60}
      - {series: 'rangekit_requests_total{cluster_id="bad",node="n1",outcome="machine"}', values: 0+0x60}
      - {series: 'rangekit_requests_total{cluster_id="bad",node="n1",outcome="redirected"}', values: 0+900x60}
      - {series: 'rangekit_requests_total{cluster_id="good",node="n1",outcome="ok"}', values: 0+90x60}
      - {series: 'rangekit_requests_total{cluster_id="good",node="n1",outcome="timeout"}', values: 0+1x60}
      - {series: 'rangekit_requests_total{cluster_id="good",node="n1",outcome="machine"}', values: 0+50x60}
      - {series: 'rangekit_requests_total{cluster_id="good",node="n1",outcome="redirected"}', values: 0+900x60}
    alert_rule_test:
      - {alertname: RangekitRequestsFailing, eval_time: 4m}
      - alertname: RangekitRequestsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, cluster_id: bad}
            exp_annotations:
              summary: 'Over 5% of requests fail. Run "rangekit ranges" to find ranges in trouble, and "rangekit top" to find overload.'

  - interval: 1m
    input_series:
      - {series: 'rangekit_request_duration_seconds_bucket{cluster_id="bad",node="n1",le="1"}', values: 0+90x60}
      - {series: 'rangekit_request_duration_seconds_bucket{cluster_id="bad",node="n1",le="2.5"}', values: 0+100x60}
      - {series: 'rangekit_request_duration_seconds_bucket{cluster_id="bad",node="n1",le="+Inf"}', values: 0+100x60}
      - {series: 'rangekit_request_duration_seconds_bucket{cluster_id="good",node="n1",le="1"}', values: 0+100x60}
      - {series: 'rangekit_request_duration_seconds_bucket{cluster_id="good",node="n1",le="2.5"}', values: 0+100x60}
      - {series: 'rangekit_request_duration_seconds_bucket{cluster_id="good",node="n1",le="+Inf"}', values: 0+100x60}
    alert_rule_test:
      - {alertname: RangekitRequestsSlow, eval_time: 9m}
      - alertname: RangekitRequestsSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad, node: n1}
            exp_annotations:
              summary: 'Over 1% of requests on n1 take more than a second. Run "rangekit top", and look at the syncs of its stores.'

  - interval: 1m
    input_series:
      - {series: 'rangekit_sync_duration_seconds_bucket{cluster_id="bad",node="n1",store="s1",le="0.5"}', values: 0+90x60}
      - {series: 'rangekit_sync_duration_seconds_bucket{cluster_id="bad",node="n1",store="s1",le="1"}', values: 0+100x60}
      - {series: 'rangekit_sync_duration_seconds_bucket{cluster_id="bad",node="n1",store="s1",le="+Inf"}', values: 0+100x60}
      - {series: 'rangekit_sync_duration_seconds_bucket{cluster_id="good",node="n1",store="s1",le="0.5"}', values: 0+100x60}
      - {series: 'rangekit_sync_duration_seconds_bucket{cluster_id="good",node="n1",store="s1",le="1"}', values: 0+100x60}
      - {series: 'rangekit_sync_duration_seconds_bucket{cluster_id="good",node="n1",store="s1",le="+Inf"}', values: 0+100x60}
    alert_rule_test:
      - {alertname: RangekitSyncsSlow, eval_time: 9m}
      - alertname: RangekitSyncsSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad, node: n1, store: s1}
            exp_annotations:
              summary: 'Over 1% of syncs on s1 take more than half a second. Look for other users of its disk, or drain the store.'

  - interval: 1m
    input_series:
      - {series: 'rangekit_pebble_write_stall_seconds_total{cluster_id="bad",node="n1",store="s1"}', values: 0+20x60}
      - {series: 'rangekit_pebble_write_stall_seconds_total{cluster_id="good",node="n1",store="s1"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: RangekitWritesStalled, eval_time: 9m}
      - alertname: RangekitWritesStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad, node: n1, store: s1}
            exp_annotations:
              summary: 'Writes on s1 wait for flushes or compactions. Write less, or add stores or faster disks.'

  - interval: 1m
    input_series:
      - {series: 'rangekit_pebble_read_amplification{cluster_id="bad",node="n1",store="s1"}', values: 40+0x60}
      - {series: 'rangekit_pebble_read_amplification{cluster_id="good",node="n1",store="s1"}', values: 12+0x60}
    alert_rule_test:
      - {alertname: RangekitReadAmplificationHigh, eval_time: 14m}
      - alertname: RangekitReadAmplificationHigh
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad, node: n1, store: s1}
            exp_annotations:
              summary: 'Compactions on s1 are behind, which slows reads. Look for "corrupt data" in its log. Otherwise write less, or add stores.'

  - interval: 1m
    input_series:
      - {series: 'rangekit_disk_available_bytes{cluster_id="bad",node="n1",store="s1"}', values: 5+0x60}
      - {series: 'rangekit_disk_capacity_bytes{cluster_id="bad",node="n1",store="s1"}', values: 100+0x60}
      - {series: 'rangekit_disk_available_bytes{cluster_id="good",node="n1",store="s1"}', values: 50+0x60}
      - {series: 'rangekit_disk_capacity_bytes{cluster_id="good",node="n1",store="s1"}', values: 100+0x60}
    alert_rule_test:
      - {alertname: RangekitDiskNearlyFull, eval_time: 4m}
      - alertname: RangekitDiskNearlyFull
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad, node: n1, store: s1}
            exp_annotations:
              summary: 'The disk of s1 has under 10% free, and the store stops if it fills. Free some space or add a store.'

  - interval: 1m
    input_series:
      - {series: 'rangekit_rollbacks_total{cluster_id="bad",node="n1"}', values: 0+1x60}
      - {series: 'rangekit_rollbacks_total{cluster_id="good",node="n1"}', values: 0+0x10 1+0x50}
    alert_rule_test:
      - {alertname: RangekitChangesRollingBack, eval_time: 14m}
      - alertname: RangekitChangesRollingBack
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad}
            exp_annotations:
              summary: 'Moves keep rolling back. Run "rangekit history" on a range that is moving for the cause.'

  - interval: 1m
    input_series:
      - {series: 'rangekit_certificate_expiry_timestamp_seconds{cluster_id="bad",node="n1"}', values: 86400+0x60}
      - {series: 'rangekit_certificate_expiry_timestamp_seconds{cluster_id="good",node="n1"}', values: 0+0x20 8640000+0x40}
    alert_rule_test:
      - {alertname: RangekitCertificateExpiring, eval_time: 4m}
      - alertname: RangekitCertificateExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, cluster_id: bad, node: n1}
            exp_annotations:
              summary: 'The certificate of n1 expires within two weeks, and its stores then stop serving. Renew it.'
