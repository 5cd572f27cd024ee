/** A process that imports block files, and serves them until its parent disconnects. */
import { once } from 'node:events'
import { asError, createMempool, createNode, isRejection, toHex } from 'chainmesh'
import { sortByAncestry, readBlockFile } from './block-file.js'
import { getLink, openBitcoinChain, poolRules, formatHash, verifyBody } from './rules.js'
import type { StoreChain } from 'chainmesh'

export interface SeederInfo {
  addresses: string[]
  network: string
  head: string
  height: number
  /** The head's cumulative work, in decimal. */
  weight: string
  /** The number of blocks that do not descend from the first. */
  unlinkedCount: number
}

export type SeederMessage = SeederInfo | { error: string }

/** The blocks in one commit, which bounds the memory of an import. */
const BATCH_BLOCKS = 50

function createBlockError(block: Uint8Array, reason: string): Error {
  return new Error(`block ${formatHash(getLink(block)!.hash)} is not valid: ${reason}`)
}

async function importBlocks(directory: string, [genesis, ...blocks]: Uint8Array[]): Promise<StoreChain> {
  // The store does not verify the genesis.
  const rejection = verifyBody(genesis!)
  if (rejection !== undefined) throw createBlockError(genesis!, rejection.reason)
  const chain = await openBitcoinChain(directory, genesis!)
  for (let offset = 0; offset < blocks.length; offset += BATCH_BLOCKS) {
    const verdicts = await chain.import(blocks.slice(offset, offset + BATCH_BLOCKS))
    const lastVerdict = verdicts.at(-1)!
    if (isRejection(lastVerdict)) throw createBlockError(blocks[offset + verdicts.length - 1]!, lastVerdict.reason)
  }
  return chain
}

async function serveBlocks(directory: string, files: string[]): Promise<void> {
  const blocks = files.flatMap(readBlockFile)
  const ordered = sortByAncestry(blocks)
  const chain = await importBlocks(directory, ordered)
  const node = await createNode({ chain, mempool: createMempool({ chain, rules: poolRules }) })
  const unlinkedCount = blocks.filter(block => chain.get(getLink(block)!.hash) === undefined).length
  sendToParent({
    addresses: node.addresses,
    network: toHex(chain.network),
    head: toHex(chain.status().hash),
    height: chain.status().height,
    weight: String(chain.status().weight),
    unlinkedCount
  })
  if (process.connected) await once(process, 'disconnect')
  await node.stop()
  await chain.close()
}

function sendToParent(message: SeederMessage): void {
  // The callback receives the error if the parent has exited.
  process.send!(message, () => {})
}

const [directory, ...files] = process.argv.slice(2)
await serveBlocks(directory!, files).catch(error => {
  sendToParent({ error: asError(error).message })
})
