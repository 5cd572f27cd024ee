import { equalBytes } from '@chainmesh/core'

interface DigestPeerState {
  sentDigest: Uint8Array | undefined
  /** `Infinity` while a digest is in flight, so that none accumulate for a peer that does not read. */
  dueAt: number
  /** When the transactions that relay dropped for this peer will have settled. */
  missedAt: number
}

/** Schedules the local digest for each peer: on joining, and then at most once per `intervalMs` if it has changed. */
export class DigestPublisher {
  readonly #intervalMs: number
  readonly #peerStates = new Map<string, DigestPeerState>()

  constructor(intervalMs: number) {
    this.#intervalMs = intervalMs
  }

  addPeer(peer: string): void {
    this.#peerStates.set(peer, { sentDigest: undefined, dueAt: 0, missedAt: Infinity })
  }

  removePeer(peer: string): void {
    this.#peerStates.delete(peer)
  }

  /** Another message has replaced the digest that was last published to `peer`. */
  invalidateDigest(peer: string): void {
    const peerState = this.#peerStates.get(peer)
    if (peerState !== undefined) peerState.sentDigest = undefined
  }

  recordMissed(peer: string, settledAt: number): void {
    const peerState = this.#peerStates.get(peer)
    if (peerState !== undefined) peerState.missedAt = Math.min(peerState.missedAt, settledAt)
  }

  /** Calls `sendDigest` for each due peer, and returns the next due time. Call `onSendFinished` after each send. */
  publishDigest(digest: Uint8Array, now: number, sendDigest: (peer: string, hasMissed: boolean) => void): number {
    let nextAt = Infinity
    for (const [peer, peerState] of this.#peerStates) {
      const hasChanged = peerState.sentDigest === undefined || !equalBytes(peerState.sentDigest, digest)
      const dueAt = Math.max(peerState.dueAt, hasChanged ? 0 : peerState.missedAt)
      if (dueAt > now) {
        nextAt = Math.min(nextAt, dueAt)
        continue
      }
      const hasMissed = peerState.missedAt <= now
      if (hasMissed) peerState.missedAt = Infinity
      peerState.sentDigest = digest
      peerState.dueAt = Infinity
      sendDigest(peer, hasMissed)
    }
    return nextAt
  }

  onSendFinished(peer: string, isDelivered: boolean, now: number): void {
    const peerState = this.#peerStates.get(peer)
    if (peerState === undefined) return
    if (!isDelivered) peerState.sentDigest = undefined
    peerState.dueAt = now + this.#intervalMs
  }
}
