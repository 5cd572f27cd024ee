# Run by `promtool test rules`. Each alert must fire for the faulty instance only, and only after its delay.
rule_files:
  - ../monitoring/alerts.yml
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="chainmesh", instance="faulty"}', values: '0x90' }
      - { series: 'up{job="chainmesh", instance="healthy"}', values: '1x90' }
    alert_rule_test:
      - { alertname: ChainmeshNodeDown, eval_time: 1m, exp_alerts: [] }
      - alertname: ChainmeshNodeDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: chainmesh, instance: faulty, severity: critical }
            exp_annotations:
              summary: 'faulty does not respond to scrapes'
              description: 'Check that the process is running, and that Prometheus has its RPC token.'

  - interval: 1m
    input_series:
      - { series: 'chainmesh_state{job="chainmesh", instance="faulty", state="stalled"}', values: '1x90' }
      - { series: 'chainmesh_state{job="chainmesh", instance="healthy", state="stalled"}', values: '0x90' }
    alert_rule_test:
      - { alertname: ChainmeshChainStalled, eval_time: 1m, exp_alerts: [] }
      - alertname: ChainmeshChainStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: chainmesh, instance: faulty, severity: critical, state: stalled }
            exp_annotations:
              summary: 'The chain has stopped at faulty'
              description: 'No peer has a newer block. Check the block producers.'

  - interval: 1m
    input_series:
      - { series: 'chainmesh_state{job="chainmesh", instance="faulty", state="behind"}', values: '1x90' }
      - { series: 'chainmesh_state{job="chainmesh", instance="healthy", state="behind"}', values: '0x90' }
    alert_rule_test:
      - { alertname: ChainmeshNodeBehind, eval_time: 1m, exp_alerts: [] }
      - alertname: ChainmeshNodeBehind
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: chainmesh, instance: faulty, severity: critical, state: behind }
            exp_annotations:
              summary: 'faulty is behind its peers and is not catching up'
              description: '"chainmesh status" gives the cause, such as the clock, the link or the disk.'

  - interval: 1m
    input_series:
      - { series: 'chainmesh_state{job="chainmesh", instance="faulty", state="no-peers"}', values: '1x90' }
      - { series: 'chainmesh_state{job="chainmesh", instance="healthy", state="no-peers"}', values: '0x90' }
    alert_rule_test:
      - { alertname: ChainmeshNoPeers, eval_time: 4m, exp_alerts: [] }
      - alertname: ChainmeshNoPeers
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: chainmesh, instance: faulty, severity: critical, state: no-peers }
            exp_annotations:
              summary: 'faulty has no peers'
              description: '"chainmesh peers" lists recent disconnections and bans. Check the bootstrap addresses and the firewall.'

  - interval: 1m
    input_series:
      - { series: 'chainmesh_state{job="chainmesh", instance="faulty", state="in-sync"}', values: '0x90' }
      - { series: 'chainmesh_state{job="chainmesh", instance="healthy", state="in-sync"}', values: '1x90' }
    alert_rule_test:
      - { alertname: ChainmeshNotInSync, eval_time: 59m, exp_alerts: [] }
      - alertname: ChainmeshNotInSync
        eval_time: 60m
        exp_alerts:
          - exp_labels: { job: chainmesh, instance: faulty, severity: warning, state: in-sync }
            exp_annotations:
              summary: 'faulty has not been in sync for an hour'
              description: 'It is in a long sync, or it alternates between states too quickly for their own alerts.'

  - interval: 1m
    input_series:
      - { series: 'chainmesh_state{job="chainmesh", instance="faulty", state="starting"}', values: '1x90' }
      - { series: 'chainmesh_state{job="chainmesh", instance="healthy", state="starting"}', values: '0x90' }
    alert_rule_test:
      - { alertname: ChainmeshStuckStarting, eval_time: 9m, exp_alerts: [] }
      - alertname: ChainmeshStuckStarting
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: chainmesh, instance: faulty, severity: warning, state: starting }
            exp_annotations:
              summary: 'faulty has been starting for 10 minutes'
              description: 'It may be waiting for a peer that has the genesis. Check the network hash and the bootstrap addresses.'

  - interval: 1m
    input_series:
      - { series: 'chainmesh_clock_offset_seconds{job="chainmesh", instance="faulty"}', values: '-15x90' }
      - { series: 'chainmesh_clock_offset_seconds{job="chainmesh", instance="healthy"}', values: '0.3x90' }
    alert_rule_test:
      - { alertname: ChainmeshClockSkew, eval_time: 4m, exp_alerts: [] }
      - alertname: ChainmeshClockSkew
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: chainmesh, instance: faulty, severity: warning }
            exp_annotations:
              summary: 'The clock of faulty differs from those of its peers'
              description: 'Check its time synchronisation.'

  - interval: 1m
    input_series:
      - { series: 'chainmesh_warning{job="chainmesh", instance="faulty", code="RULES_SUSPECT"}', values: '1x90' }
      - { series: 'chainmesh_warning{job="chainmesh", instance="healthy", code="RULES_SUSPECT"}', values: '0x90' }
    alert_rule_test:
      - { alertname: ChainmeshRulesSuspect, eval_time: 0m, exp_alerts: [] }
      - alertname: ChainmeshRulesSuspect
        eval_time: 1m
        exp_alerts:
          - exp_labels: { job: chainmesh, instance: faulty, severity: critical, code: RULES_SUSPECT }
            exp_annotations:
              summary: 'faulty rejects a block that most of its peers accept'
              description: 'It may have missed a change of rules. Upgrade and restart it.'

  - interval: 1m
    input_series:
      - { series: 'chainmesh_bans{job="chainmesh", instance="faulty"}', values: '10x90' }
      - { series: 'chainmesh_bans{job="chainmesh", instance="healthy"}', values: '9x90' }
    alert_rule_test:
      - { alertname: ChainmeshManyBans, eval_time: 9m, exp_alerts: [] }
      - alertname: ChainmeshManyBans
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: chainmesh, instance: faulty, severity: warning }
            exp_annotations:
              summary: 'faulty has banned many peers'
              description: '"chainmesh peers" lists the reasons. Check that all nodes have the same rules.'

  - interval: 1m
    input_series:
      - { series: 'chainmesh_equivocations_total{job="chainmesh", instance="faulty"}', values: '0+1x90' }
      - { series: 'chainmesh_equivocations_total{job="chainmesh", instance="healthy"}', values: '3x90' }
    alert_rule_test:
      - { alertname: ChainmeshEquivocation, eval_time: 0m, exp_alerts: [] }
      - alertname: ChainmeshEquivocation
        eval_time: 1m
        exp_alerts:
          - exp_labels: { job: chainmesh, instance: faulty, severity: critical }
            exp_annotations:
              summary: 'faulty saw an authority sign two blocks for one slot'
              description: 'Its key may be running on two nodes. The log names the authority.'

  - interval: 1m
    input_series:
      - {
          series: 'chainmesh_queue_entries{job="chainmesh", instance="faulty", status="needsAttention"}',
          values: '1x90'
        }
      - {
          series: 'chainmesh_queue_entries{job="chainmesh", instance="healthy", status="needsAttention"}',
          values: '0x90'
        }
    alert_rule_test:
      - { alertname: ChainmeshTransactionsNeedAttention, eval_time: 4m, exp_alerts: [] }
      - alertname: ChainmeshTransactionsNeedAttention
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: chainmesh, instance: faulty, severity: warning, status: needsAttention }
            exp_annotations:
              summary: 'faulty has stopped sending some transactions'
              description: 'Retry or abandon these entries of the broadcast queue.'
