import { BroadcastError } from '@chainmesh/broadcast-queue'

/** Creates `payloadCount` payloads with the same `orderKey`. Each spends the output of the previous payload. */
export function createSpendChain(payloadCount, orderKey = 'ann') {
  return Array.from({ length: payloadCount }, (_, index) => ({
    txid: `${orderKey}-${index}`,
    tx: Uint8Array.of(index),
    orderKey,
    context: { parent: index === 0 ? undefined : `${orderKey}-${index - 1}` }
  }))
}

/**
 * Makes a `MockNetwork` accept a transaction only if it has the parent. `onMissingParent` is the result otherwise:
 * `'unproven'`, or the kind of error to throw. Returns the txids that were received without their parent.
 */
export function requireParents(network, onMissingParent) {
  const orphanTxids = []
  network.onBroadcast = payload => {
    const {
      txid,
      context: { parent }
    } = payload
    if (network.lookupResults.get(txid)?.state === 'replaced')
      throw new BroadcastError('doubleSpend', 'the input is spent')
    if (parent === undefined || ['pending', 'confirmed'].includes(network.lookupResults.get(parent)?.state)) {
      return network.acceptTx(payload)
    }
    orphanTxids.push(txid)
    if (onMissingParent === 'unproven') return 'unproven'
    throw new BroadcastError(onMissingParent, 'missing inputs')
  }
  return orphanTxids
}
