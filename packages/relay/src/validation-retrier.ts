import { Alarm } from '@chainmesh/core'
import { getBackoffMs } from '@chainmesh/core/internal'
import type { Clock } from '@chainmesh/core'

// The retries span two minutes, as long as an early item waits.
const RETRY_BACKOFF = { initialMs: 1000, maxMs: 30_000 }
const MAX_RETRIES = 8

// Four splits isolate one item that always throws from the 4,096 others of a full offer.
const SPLIT_COUNT = 8

// The heap cost of a retained item and of a batch that contains only it.
const ITEM_OVERHEAD_BYTES = 512

// The limit for all peers, in multiples of the limit for one.
const MAX_PEER_QUOTAS = 4

interface FailedBatch {
  peer: string
  items: Uint8Array[]
  retryCount: number
  retryAt: number
}

export interface ValidationRetrierInit {
  clock: Clock
  maxBytesPerPeer: number
  /** Rejects if validation throws again. */
  submit(items: Uint8Array[], peer: string): Promise<unknown>
}

/** Resubmits peers' messages whose validation threw, as no sync protocol would fetch them again. */
export class ValidationRetrier {
  readonly #init: ValidationRetrierInit
  readonly #timer: Alarm
  readonly #batches = new Set<FailedBatch>()
  readonly #bytesByPeer = new Map<string, number>()
  #totalBytes: number = 0
  #isRetrying: boolean = false
  #isStopped: boolean = false

  constructor(init: ValidationRetrierInit) {
    this.#init = init
    this.#timer = new Alarm(init.clock, () => void this.#retryDueBatches())
  }

  /** Items beyond the byte limits are dropped. */
  add(items: readonly Uint8Array[], peer: string): void {
    const { maxBytesPerPeer } = this.#init
    const retainedItems: Uint8Array[] = []
    for (const item of items) {
      const costBytes = item.length + ITEM_OVERHEAD_BYTES
      if ((this.#bytesByPeer.get(peer) ?? 0) + costBytes > maxBytesPerPeer) continue
      if (this.#totalBytes + costBytes > MAX_PEER_QUOTAS * maxBytesPerPeer) continue
      this.#chargeBytes(peer, costBytes)
      // A view would retain its whole frame.
      retainedItems.push(new Uint8Array(item))
    }
    if (retainedItems.length > 0) this.#scheduleBatch(retainedItems, peer, 1)
  }

  stop(): void {
    this.#isStopped = true
    this.#timer.clear()
    this.#batches.clear()
  }

  #scheduleBatch(items: Uint8Array[], peer: string, retryCount: number): void {
    if (this.#isStopped) return
    const retryAt = this.#init.clock.now() + getBackoffMs(RETRY_BACKOFF, retryCount)
    this.#batches.add({ peer, items, retryCount, retryAt })
    if (!this.#isRetrying) this.#timer.scheduleBy(retryAt)
  }

  async #retryDueBatches(): Promise<void> {
    const startedAt = this.#init.clock.now()
    this.#isRetrying = true
    for (const batch of this.#batches) if (batch.retryAt <= startedAt) await this.#retryBatch(batch)
    this.#isRetrying = false
    for (const { retryAt } of this.#batches) this.#timer.scheduleBy(retryAt)
  }

  async #retryBatch(batch: FailedBatch): Promise<void> {
    const { peer, items, retryCount } = batch
    this.#batches.delete(batch)
    const partLength = Math.ceil(items.length / SPLIT_COUNT)
    for (let offset = 0; offset < items.length && !this.#isStopped; offset += partLength) {
      const part = items.slice(offset, offset + partLength)
      const [{ status }] = await Promise.allSettled([this.#init.submit(part, peer)])
      if (status === 'rejected' && retryCount < MAX_RETRIES) this.#scheduleBatch(part, peer, retryCount + 1)
      else for (const { length } of part) this.#chargeBytes(peer, -length - ITEM_OVERHEAD_BYTES)
    }
  }

  #chargeBytes(peer: string, byteCount: number): void {
    const peerBytes = (this.#bytesByPeer.get(peer) ?? 0) + byteCount
    if (peerBytes === 0) this.#bytesByPeer.delete(peer)
    else this.#bytesByPeer.set(peer, peerBytes)
    this.#totalBytes += byteCount
  }
}
