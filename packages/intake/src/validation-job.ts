import type { Arrival, Source } from './source.js'
import type { Verdict } from '@chainmesh/core'

/** One item's validation state. */
export interface ValidationJob extends Arrival {
  /** `keyOf(id)`. */
  key: string
  verdict: Verdict | undefined
  /** Settles when the submission that contains the job has been validated. */
  completion: Promise<void> | undefined
  /** Whether the port emitted `added` for the item, which overrides the verdict that it then returns. */
  isPromoted: boolean
  /** Set by the orphan pool. After `retryUntil`, a port exception drops the item. */
  retryUntil?: number
}

export function createJob(id: Uint8Array, key: string, item: Uint8Array, source: Source): ValidationJob {
  return { id, item, source, key, verdict: undefined, completion: undefined, isPromoted: false }
}
