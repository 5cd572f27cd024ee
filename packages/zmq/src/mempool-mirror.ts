import type { SequenceEvent } from './sequence.js'
import type { SequencePosition } from './types.js'
import type { RemovedTx } from '@chainmesh/core'

/** The net change of a pool since the previous one. Ids are in hex, and none is in both lists. */
export interface MempoolChange {
  added: string[]
  /** `cause` and `replacedBy` are absent if the event was lost. */
  removed: Array<{ id: string; cause?: RemovedTx['cause']; replacedBy?: string }>
  /** The pool's ids after this change. The next change updates this set. */
  ids: ReadonlySet<string>
  /** The change comes from a listing: it is the first, or events may have been lost, including those of blocks. */
  isListing: boolean
}

/** A copy of one pool's ids, from a listing and the events that follow it. */
export class MempoolMirror {
  readonly #poolName: string | undefined
  readonly #ids = new Set<string>()
  #position: SequencePosition | undefined

  constructor(poolName: string | undefined) {
    this.#poolName = poolName
  }

  get needsListing(): boolean {
    return this.#position === undefined
  }

  invalidate(): void {
    this.#position = undefined
  }

  /** Compares with the publisher's position, which reveals a loss that no later event follows. */
  checkPosition({ epoch, seq }: SequencePosition): void {
    if (epoch !== this.#position?.epoch || seq !== this.#position.seq) this.invalidate()
  }

  applyListing(listedIds: readonly string[], position: SequencePosition): MempoolChange {
    this.#position = { ...position }
    const removed = Array.from(this.#ids.difference(new Set(listedIds)), id => ({ id }))
    const added = listedIds.filter(id => !this.#ids.has(id))
    for (const { id } of removed) this.#ids.delete(id)
    for (const id of added) this.#ids.add(id)
    return { added, removed, ids: this.#ids, isListing: true }
  }

  /** Skips the events that the listing reflects, and stops at a gap. */
  applyEvents(events: readonly SequenceEvent[]): MempoolChange {
    const added = new Set<string>()
    const removed = new Map<string, MempoolChange['removed'][number]>()
    for (const event of events) {
      if (this.#position === undefined || event.seq <= this.#position.seq) continue
      if (Number(event.seq) !== ++this.#position.seq) {
        this.invalidate()
      } else if (event.event === 'tx_added' && event.pool === this.#poolName && !this.#ids.has(event.id)) {
        this.#ids.add(event.id)
        if (!removed.delete(event.id)) added.add(event.id)
      } else if (event.event === 'tx_removed' && event.pool === this.#poolName && this.#ids.delete(event.id)) {
        const { id, cause, replaced_by: replacedBy } = event
        if (!added.delete(id)) removed.set(id, { id, cause, ...(replacedBy !== undefined && { replacedBy }) })
      }
    }
    return { added: [...added], removed: [...removed.values()], ids: this.#ids, isListing: false }
  }
}
