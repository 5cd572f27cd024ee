/** A new ledger node with default settings. It reports once it has the peer's head on disk. */
import { once } from 'node:events'
import { openLedger } from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import { digestState } from './workload.ts'
import type { Genesis } from '@chainmesh/ledger'

export interface JoinerSetup {
  path: string
  genesis: Genesis
  address: string
  height: number
  /** Without it, the node replays every block. */
  snapshot: Uint8Array | undefined
}

export interface JoinerReport extends ReturnType<typeof digestState> {
  /** Since the process started. */
  durationMs: number
  stateHash: string
  lowest: number
}

process.on('disconnect', () => process.exit())
const [{ path, genesis, address, height, snapshot }] = (await once(process, 'message')) as [JoinerSetup]
const ledger = await openLedger({ path, genesis })
const { chain } = ledger
await createNode({ ...ledger, listen: [], bootstrap: [address], snapshot })
chain.setMaxListeners(0)
while (chain.status().height < height) await once(chain, 'head')
await chain.flush()

process.send!({
  durationMs: performance.now(),
  stateHash: ledger.statusFields().stateHash,
  lowest: chain.status().lowest,
  ...digestState(chain)
} satisfies JoinerReport)
