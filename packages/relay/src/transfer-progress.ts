/**
 * A transfer at or above this rate does not time out: low bandwidth is not misbehaviour, and a second transfer would
 * share the same link.
 */
export const MIN_TRANSFER_BYTES_PER_MS = 25

/** The progress of the requests that a `WireCodec` makes to decode one item. */
export interface TransferProgress {
  /** The time of the first request, or `Infinity` before it. */
  requestedAt: number
  receivedBytes: number
}

export function createTransferProgress(): TransferProgress {
  return { requestedAt: Infinity, receivedBytes: 0 }
}
