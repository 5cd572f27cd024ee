import type { Invalid } from '@chainmesh/core'
import type { StatelessVerifier } from '../verify/stateless-verifier.js'
import type { DecodedBlock } from './block-decoder.js'

/** The blocks of a batch that precede the first failure of a stateless check. */
export interface VerifiedBatch {
  blocks: DecodedBlock[]
  /** The verdict on the first block that failed. */
  failure?: Invalid | undefined
}

/** Verifies blocks before transactions, so that a block with an invalid proof causes no signature checks. */
export async function verifyBatch(verifier: StatelessVerifier, batch: VerifiedBatch): Promise<VerifiedBatch> {
  let { blocks, failure } = batch
  const [blockFailure] = await verifier.verifyBlocks(blocks.map(({ block }) => block))
  if (blockFailure !== undefined) [blocks, failure] = [blocks.slice(0, blockFailure[0]), blockFailure[1]]

  const txs: Uint8Array[] = []
  const keys: string[] = []
  for (const block of blocks) {
    for (let index = 0; index < block.txs.length; index++) {
      txs.push(block.txs[index]!)
      keys.push(block.txKeys[index]!)
    }
  }
  const txFailures = await verifier.verifyTxs(txs, keys)
  for (const [index, { txKeys }] of txFailures.size === 0 ? [] : blocks.entries()) {
    const txIndex = txKeys.findIndex(key => txFailures.has(key))
    if (txIndex === -1) continue
    const verdict = txFailures.get(txKeys[txIndex]!)!
    return {
      blocks: blocks.slice(0, index),
      failure: { ...verdict, reason: `transaction ${txIndex}: ${verdict.reason}` }
    }
  }
  return { blocks, failure }
}
