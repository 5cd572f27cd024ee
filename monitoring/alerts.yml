# Prometheus alert rules for Chainmesh nodes and bootstrap nodes. Add this file to `rule_files`.
# Only ChainmeshNodeDown depends on the scrape job, whose name must start with "chainmesh".
groups:
  - name: chainmesh
    rules:
      - alert: ChainmeshNodeDown
        expr: up{job=~"chainmesh.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} does not respond to scrapes'
          description: 'Check that the process is running, and that Prometheus has its RPC token.'

      - alert: ChainmeshChainStalled
        expr: chainmesh_state{state="stalled"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'The chain has stopped at {{ $labels.instance }}'
          description: 'No peer has a newer block. Check the block producers.'

      - alert: ChainmeshNodeBehind
        expr: chainmesh_state{state="behind"} == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} is behind its peers and is not catching up'
          description: '"chainmesh status" gives the cause, such as the clock, the link or the disk.'

      - alert: ChainmeshNoPeers
        expr: chainmesh_state{state="no-peers"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} has no peers'
          description: '"chainmesh peers" lists recent disconnections and bans. Check the bootstrap addresses and the firewall.'

      - alert: ChainmeshNotInSync
        expr: chainmesh_state{state="in-sync"} == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} has not been in sync for an hour'
          description: 'It is in a long sync, or it alternates between states too quickly for their own alerts.'

      - alert: ChainmeshStuckStarting
        expr: chainmesh_state{state="starting"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} has been starting for 10 minutes'
          description: 'It may be waiting for a peer that has the genesis. Check the network hash and the bootstrap addresses.'

      - alert: ChainmeshClockSkew
        # The threshold of a node's clock warnings, which a bootstrap node does not have.
        expr: abs(chainmesh_clock_offset_seconds) > 2
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'The clock of {{ $labels.instance }} differs from those of its peers'
          description: 'Check its time synchronisation.'

      - alert: ChainmeshRulesSuspect
        expr: chainmesh_warning{code="RULES_SUSPECT"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} rejects a block that most of its peers accept'
          description: 'It may have missed a change of rules. Upgrade and restart it.'

      - alert: ChainmeshManyBans
        # A node keeps 8 peers by default.
        expr: chainmesh_bans >= 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} has banned many peers'
          description: '"chainmesh peers" lists the reasons. Check that all nodes have the same rules.'

      - alert: ChainmeshEquivocation
        expr: increase(chainmesh_equivocations_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} saw an authority sign two blocks for one slot'
          description: 'Its key may be running on two nodes. The log names the authority.'

      - alert: ChainmeshTransactionsNeedAttention
        expr: chainmesh_queue_entries{status="needsAttention"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} has stopped sending some transactions'
          description: 'Retry or abandon these entries of the broadcast queue.'
