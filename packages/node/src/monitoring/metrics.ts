/** Chainmesh's metrics. Each is read from its service at collection time, so it adds no cost to a hot path. */
import { NODE_STATES } from '@chainmesh/node-state'
import type { StateReport } from './state-fields.js'
import type { AnyServices } from '../plugin-types.js'
import type { NodeManager } from '@chainmesh/node-manager'
import type { Relay } from '@chainmesh/relay'
import type { ZmqPublisher } from '@chainmesh/zmq'
import type { Metrics } from '@libp2p/interface'

// These are exported as 0 while inactive, so that their series exist.
const WARNING_CODES = ['CLOCK_BEHIND', 'CLOCK_AHEAD', 'RULES_SUSPECT']

/** A service that registers the metrics of the services in `serviceKeys`, if the host has a metrics component. */
export function chainmeshMetrics(
  serviceKeys: string[]
): (components: Record<string, unknown> & { metrics?: Metrics }) => object {
  return components => {
    if (components.metrics !== undefined) {
      // libp2p's components throw for a missing service.
      const services = Object.fromEntries(serviceKeys.map(key => [key, components[key]])) as AnyServices
      registerServiceMetrics(components.metrics, services)
    }
    return { [Symbol.toStringTag]: '@chainmesh/metrics' }
  }
}

function registerServiceMetrics(metrics: Metrics, services: AnyServices): void {
  const { intake, blockSync, snapshotSync, messageTypes } = services
  const { chain, mempool } = intake
  const registerGauge = (name: string, help: string, calculate: () => number): void => {
    metrics.registerMetric(`chainmesh_${name}`, { help, calculate })
  }
  if (chain !== undefined && blockSync !== undefined) {
    registerGauge('head_height', 'Height of the head', () => chain.status().height)
    registerGauge('finalized_height', 'Height of the last final block', () => chain.status().finalized)
    registerGauge('lowest_height', 'Height of the lowest block that is served', () => chain.status().lowest)
    registerGauge('syncing', '1 while the head is stale', () => Number(blockSync.syncing))
    registerGauge('sync_target_height', 'Height being synced to', () => blockSync.progress().target)
    registerGauge(
      'sync_buffered_bytes',
      'Bytes downloaded and not yet imported',
      () => blockSync.progress().bufferedBytes
    )
  }
  if (snapshotSync !== undefined) {
    registerGauge(
      'snapshot_stored_bytes',
      'Downloaded bytes of the snapshot being restored',
      () => snapshotSync.progress?.bytes ?? 0
    )
    registerGauge(
      'snapshot_size_bytes',
      'Size of the snapshot being restored',
      () => snapshotSync.progress?.totalBytes ?? 0
    )
  }
  if (mempool !== undefined) registerGauge('mempool_transactions', 'Transactions in the pool', () => mempool.size)
  const namedTypes = Object.entries(messageTypes ?? {})
  if (namedTypes.length > 0) {
    metrics.registerMetricGroup('chainmesh_mempool_messages', {
      help: 'Messages in each named pool',
      label: 'name',
      calculate: () => Object.fromEntries(namedTypes.map(([name, type]) => [name, type.intake.mempool!.size]))
    })
  }

  registerStateMetrics(metrics, () => services.nodeState.get())
  registerPeerMetrics(metrics, () => services.nodeManager)
  const relays: Array<[kind: string, relay: Relay | undefined]> = [
    ['tx', services.txRelay],
    ['block', services.blockRelay],
    ...namedTypes.map(([name, { txRelay }]): [string, Relay] => [`tx/${name}`, txRelay])
  ]
  registerRelayMetrics(metrics, relays.filter(([, relay]) => relay !== undefined) as Array<[string, Relay]>)
}

function registerRelayMetrics(metrics: Metrics, relays: Array<[kind: string, relay: Relay]>): void {
  const relayCounterHelp = {
    forwarded: 'Items accepted and forwarded',
    bodies: 'Item bodies received, including duplicates',
    duplicates: 'Duplicate item bodies received',
    pulls: 'Item bodies requested'
  }
  for (const counterName of Object.keys(relayCounterHelp) as Array<keyof typeof relayCounterHelp>) {
    metrics.registerCounterGroup(`chainmesh_relay_${counterName}_total`, {
      help: relayCounterHelp[counterName],
      label: 'kind',
      calculate: toDeltaCalculator(() =>
        Object.fromEntries(relays.map(([kind, { counts }]) => [kind, counts[counterName]]))
      )
    })
  }
}

export function registerStateMetrics(metrics: Metrics, getReport: () => StateReport): void {
  metrics.registerMetricGroup('chainmesh_state', {
    help: "1 for the node's state, and 0 for the others",
    label: 'state',
    calculate: () => {
      const { state } = getReport()
      return Object.fromEntries(NODE_STATES.map(name => [name, Number(name === state)]))
    }
  })
  metrics.registerMetric('chainmesh_state_start_time_seconds', {
    help: 'Unix time at which the state began',
    calculate: () => getReport().since / 1000
  })
  metrics.registerMetric('chainmesh_blocks_behind', {
    help: 'Blocks by which the head trails the peers',
    calculate: () => getReport().blocksBehind
  })
  metrics.registerMetric('chainmesh_head_age_seconds', {
    help: 'Time since the head last changed',
    calculate: () => getReport().headAgeMs / 1000
  })
  // A gauge retains its last value, so a code that has been active must be reset explicitly.
  const knownCodes = new Set(WARNING_CODES)
  metrics.registerMetricGroup('chainmesh_warning', {
    help: '1 while the warning is active',
    label: 'code',
    calculate: () => {
      const activeCodes = new Set(getReport().warnings.map(({ code }) => code))
      for (const code of activeCodes) knownCodes.add(code)
      return Object.fromEntries(knownCodes.values().map(code => [code, Number(activeCodes.has(code))]))
    }
  })
}

/** The metrics that a node without a chain has too. They are 0 while there is no node manager. */
export function registerPeerMetrics(metrics: Metrics, getNodeManager: () => NodeManager | undefined): void {
  metrics.registerMetricGroup('chainmesh_peers', {
    help: 'Peers that have passed the handshake',
    label: 'direction',
    calculate: () => {
      const counts = { inbound: 0, outbound: 0 }
      for (const { direction } of getNodeManager()?.describe().peers ?? []) counts[direction]++
      return counts
    }
  })
  metrics.registerMetric('chainmesh_bans', {
    help: 'Active bans, up to the 64 that node_peers lists',
    calculate: () => getNodeManager()?.describe().bans.length ?? 0
  })
  metrics.registerMetric('chainmesh_known_nodes', {
    help: 'Disconnected nodes in the address book',
    calculate: () => getNodeManager()?.getDiscoveryStatus().knownNodeCount ?? 0
  })
  metrics.registerMetric('chainmesh_clock_offset_seconds', {
    help: "The local clock minus the peers', or 0 if unknown",
    calculate: () => (getNodeManager()?.getClockOffset()?.offsetMs ?? 0) / 1000
  })
}

export function meterQueue(metrics: Metrics, getCounts: () => Record<string, number>): void {
  metrics.registerMetricGroup('chainmesh_queue_entries', {
    help: 'Entries in the broadcast queue',
    label: 'status',
    calculate: getCounts
  })
}

export function meterZmq(metrics: Metrics, publisher: Pick<ZmqPublisher, 'counts'>): void {
  metrics.registerCounterGroup('chainmesh_zmq_notifications_total', {
    help: 'ZMQ notifications that matched a subscription',
    label: 'outcome',
    calculate: toDeltaCalculator(() => ({ sent: publisher.counts.sent, dropped: publisher.counts.dropped }))
  })
}

/** libp2p's Prometheus counters add the result of `calculate`, so it must return the increase since the last call. */
function toDeltaCalculator(getTotals: () => Record<string, number>): () => Record<string, number> {
  let currentTotals: Record<string, number> = {}
  return () => {
    const previousTotals = currentTotals
    currentTotals = getTotals()
    return Object.fromEntries(
      Object.entries(currentTotals).map(([label, total]) => [label, Math.max(0, total - (previousTotals[label] ?? 0))])
    )
  }
}
