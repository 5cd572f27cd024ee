import { packItems } from '@chainmesh/core'
import { readPriority } from '@chainmesh/intake/internal'
import { bytesToWords, getTxName, joinNames, NAME_BYTES } from './tx-names.js'
import { FETCH_BYTES } from './wire.js'
import type { Query, Reply } from './pb/mempool-sync.js'
import type { TxName } from './tx-names.js'
import type { MempoolSyncContext } from './types.js'
import type { AddedTx, Peer } from '@chainmesh/core'

// Bounds the reads of a disk-backed pool, which loads every requested transaction even if few fit in the reply.
const GET_BATCH_SIZE = 64

// Release 0.1.0 reads a reply of this size whatever its `maxTxBytes`, and may count a larger one as a violation.
const SAFE_REPLY_BYTES = 1024 * 1024

export interface FetchResult {
  reply: Partial<Reply>
  /** The bytes that were read from the pool but are not in the reply. */
  skippedBytes: number
}

/** The inferred limit of a peer that advertises none. */
interface InferredLimit {
  maxBytes: number
  /** The last transaction above `SAFE_REPLY_BYTES` that was sent to it. */
  lastName: TxName | undefined
}

/** Responds to `fetch` queries with the transactions that the client can accept. */
export class FetchReplyBuilder {
  readonly #context: MempoolSyncContext
  readonly #inferredLimits = new WeakMap<Peer, InferredLimit>()

  constructor(context: MempoolSyncContext) {
    this.#context = context
  }

  async createReply(peerId: string, query: Query): Promise<FetchResult> {
    const { mempool, intake, peers, portGate } = this.#context
    const peer = peers.get(peerId)
    const maxTxBytes = intake.name === undefined ? peer?.limits.maxTxBytes : (query.maxTxBytes ?? Infinity)
    const ids = this.#selectIds(query)
    const txs: Uint8Array[] = []
    const oversizedNames: TxName[] = []
    let smallestDeferred: AddedTx | undefined
    let [totalBytes, skippedBytes, more] = [0, 0, false]
    for (let offset = 0; offset < ids.length && !more; offset += GET_BATCH_SIZE) {
      const batchIds = ids.slice(offset, offset + GET_BATCH_SIZE)
      for (const [index, tx] of (await portGate.call(() => mempool.get(batchIds))).entries()) {
        if (tx === undefined || tx.length > intake.txs.maxItemBytes) continue
        more = totalBytes >= FETCH_BYTES
        if (more) break
        const id = batchIds[index]!
        if (tx.length <= (maxTxBytes ?? SAFE_REPLY_BYTES - totalBytes)) {
          txs.push(tx)
          totalBytes += tx.length
          continue
        }
        skippedBytes += tx.length
        if (maxTxBytes !== undefined) oversizedNames.push(getTxName(id))
        else if (tx.length < (smallestDeferred?.tx.length ?? Infinity)) smallestDeferred = { id, tx }
      }
    }
    if (txs.length === 0 && peer && smallestDeferred && this.#trySendAlone(peer, smallestDeferred))
      return { reply: { data: packItems([smallestDeferred.tx]), more: true }, skippedBytes }
    return { reply: { data: packItems(txs), more, tooLarge: joinNames(oversizedNames) }, skippedBytes }
  }

  /** The ids of the requested transactions that pass the query's filters, oldest first. */
  #selectIds({ fetch, maxAges, minPriority }: Query): Uint8Array[] {
    const { index, mempool, peers } = this.#context
    const now = peers.clock.now()
    const names = maxAges.flatMap((maxAgeMs, nameIndex) => {
      const nameBytes = fetch!.subarray(nameIndex * NAME_BYTES, (nameIndex + 1) * NAME_BYTES)
      return maxAgeMs === 0 || index.getSubmittedAt(nameBytes) > now - maxAgeMs ? getTxName(nameBytes) : []
    })
    const ids = index.getPooledIds(bytesToWords(maxAges.length === 0 ? fetch! : joinNames(names)))
    return minPriority === undefined ? ids : ids.filter(id => readPriority(mempool, id) > minPriority)
  }

  /**
   * A peer without an advertised limit gets very large transactions alone, smallest first, so that one that it rejects
   * takes no other with it. If it requests the same one again, that size is above its limit.
   */
  #trySendAlone(peer: Peer, { id, tx }: AddedTx): boolean {
    const limit = this.#inferredLimits.getOrInsert(peer, { maxBytes: Infinity, lastName: undefined })
    const name = getTxName(id)
    if (name === limit.lastName) limit.maxBytes = Math.min(limit.maxBytes, tx.length - 1)
    if (tx.length > limit.maxBytes) return false
    limit.lastName = name
    return true
  }
}
