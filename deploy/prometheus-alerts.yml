# Example rules for Prometheus. Scrape every broker, standbys too, and give the members of a group
# the same `cluster` label. The thresholds are only a start.
groups:
  - name: batonmq
    rules:
      - alert: BatonmqNoMaster
        expr: sum by (cluster) (batonmq_role{role="master"}) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "No broker of {{ $labels.cluster }} is serving. `batonmq status` says why."
      - alert: BatonmqBrokerDown
        expr: up{job="batonmq"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: BatonmqGroupDown
        expr: max by (cluster) (up{job="batonmq"}) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "No broker of {{ $labels.cluster }} answers."
      - alert: BatonmqNoStandby
        expr: batonmq_standby_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No standby could take over from {{ $labels.instance }}."
      - alert: BatonmqStandbyLagging
        expr: batonmq_lag_records > 50000
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is {{ $value }} records behind its master."
      - alert: BatonmqFrequentTakeovers
        expr: max by (cluster) (changes(batonmq_epoch[15m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} keeps changing master. The console gives the reasons."
      - alert: BatonmqProducersHeldBack
        expr: batonmq_store_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.cluster }}, or its disk, is full."
      - alert: BatonmqStoreNearlyFull
        expr: batonmq_store_used_bytes / batonmq_store_limit_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The store of {{ $labels.cluster }} is at {{ $value | humanizePercentage }}."
      - alert: BatonmqSlowSyncs
        expr: histogram_quantile(0.99, rate(batonmq_commit_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Commits on {{ $labels.instance }} take {{ $value | humanizeDuration }}."
      - alert: BatonmqMessagesWaiting
        expr: batonmq_destination_oldest_message_age_seconds > 900 unless batonmq_dead_letters
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} has a message {{ $value | humanizeDuration }} old."
      - alert: BatonmqSubscriptionAbandoned
        expr: batonmq_subscription_oldest_message_age_seconds > 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscription }} has had unread messages for over a day."
      - alert: BatonmqNewDeadLetters
        expr: >-
          (batonmq_dead_letters > 0 unless batonmq_dead_letters <= batonmq_dead_letters offset 10m)
          and on (instance) batonmq_role{role="master"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} has new dead letters."
      - alert: BatonmqBridgeDown
        expr: batonmq_bridge_unreachable_peers > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} lacks a bridge. `batonmq network list` says why."
      - alert: BatonmqMessagesInDoubt
        expr: batonmq_bridge_in_doubt_messages > 0 and batonmq_bridge_connected == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages wait for the group {{ $labels.group }} to return."
      - alert: BatonmqSparkStalled
        expr: batonmq_cursor_held_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The Spark cursor {{ $labels.cursor }} is not releasing its messages."
