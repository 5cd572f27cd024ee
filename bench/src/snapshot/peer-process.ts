/** Builds the ledger, waits for its periodic snapshot, measures the stall of taking one, and serves both. */
import { once } from 'node:events'
import { monitorEventLoopDelay } from 'node:perf_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import { openLedger } from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import { createWorkloadGenesis, digestState, importWorkload } from './workload.ts'
import type { Workload } from './workload.ts'
import type { SnapshotInfo } from '@chainmesh/core'

export interface PeerSetup {
  path: string
  workload: Workload
  snapshotInterval: number
  snapshotHeight: number
  runs: number
}

export interface PeerReport extends ReturnType<typeof digestState> {
  address: string
  snapshot: SnapshotInfo
  stateHash: string
  createMs: number
  periodicStallMs: number
  maxStallMs: number
}

// The histogram needs a tick before and after the measured interval.
const IDLE_MS = 20

process.on('disconnect', () => process.exit())
const [{ path, workload, snapshotInterval, snapshotHeight, runs }] = (await once(process, 'message')) as [PeerSetup]
const { promise: snapshotPromise, resolve } = Promise.withResolvers<SnapshotInfo>()
const ledger = await openLedger({
  path,
  genesis: createWorkloadGenesis(workload),
  snapshotInterval,
  onSnapshot: snapshot => {
    if (snapshot.height === snapshotHeight) resolve(snapshot)
  }
})
const periodicDelays = monitorEventLoopDelay({ resolution: 1 })
// The import pauses while the periodic snapshot is written, so that every delay is the snapshot's.
await importWorkload(ledger.chain, workload, async () => {
  if (ledger.chain.status().finalized < snapshotHeight || periodicDelays.count > 0) return
  periodicDelays.enable()
  await snapshotPromise
  periodicDelays.disable()
})
const periodicStallMs = periodicDelays.max / 1e6
const snapshot = await snapshotPromise
await ledger.chain.flush()
const node = await createNode({ ...ledger, listen: ['/ip4/127.0.0.1/tcp/0'] })

const manualDelays = monitorEventLoopDelay({ resolution: 1 })
let createMs = 0
manualDelays.enable()
for (let run = 0; run < runs; run++) {
  await sleep(IDLE_MS)
  const startedAt = performance.now()
  const { id } = await ledger.chain.snapshots!.create()
  createMs += (performance.now() - startedAt) / runs
  await ledger.chain.snapshots!.delete(id)
}
await sleep(IDLE_MS)
manualDelays.disable()

process.send!({
  address: node.status().addresses[0]!,
  snapshot,
  stateHash: ledger.statusFields().stateHash,
  createMs,
  periodicStallMs,
  maxStallMs: Math.max(periodicStallMs, manualDelays.max / 1e6),
  ...digestState(ledger.chain)
} satisfies PeerReport)
