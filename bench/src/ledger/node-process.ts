/**
 * A ledger node with default settings. It responds to a `Setup` with its RPC URL, and to a list of blocks with the
 * import duration in milliseconds. It exits when its parent disconnects.
 */
import { once } from 'node:events'
import { KeyPair, openLedger, proposer } from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import type { Genesis } from '@chainmesh/ledger'

export interface Setup {
  path: string
  genesis: Genesis
  /** If set, the node proposes blocks. */
  authoritySeed: Uint8Array | undefined
}

// As in block sync: batches of 4 MiB, of which one is verified while the previous one is committed.
const BLOCKS_PER_IMPORT = 27
const IMPORTS_IN_FLIGHT = 2

const [{ path, genesis, authoritySeed }] = (await once(process, 'message')) as [Setup]
const ledger = await openLedger({ path, genesis })
const services = authoritySeed && {
  proposer: proposer({ ledger, key: new KeyPair(authoritySeed), onError: console.error })
}
const node = await createNode<{}>({ ...ledger, rpc: {}, services })

async function importBlocks(blocks: Uint8Array[]): Promise<number> {
  const startedAt = performance.now()
  await Promise.all(
    Array.from({ length: IMPORTS_IN_FLIGHT }, async () => {
      while (blocks.length > 0) await ledger.chain.import(blocks.splice(0, BLOCKS_PER_IMPORT))
    })
  )
  await ledger.chain.flush()
  return performance.now() - startedAt
}

process.on('message', (blocks: Uint8Array[]) => {
  void importBlocks(blocks).then(durationMs => process.send!(durationMs))
})
process.on('disconnect', () => process.exit())
process.send!(node.rpcUrl)
