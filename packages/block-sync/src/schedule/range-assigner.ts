import { MAX_REPLY_BYTES } from '../wire.js'
import { MAX_UNSPLIT_TASK_BYTES } from './branch-buffer.js'
import type { BlocksRequest } from './actions.js'
import type { BranchBuffer } from './branch-buffer.js'
import type { SyncPeerRegistry } from './sync-peer-registry.js'
import type { SyncPeer } from './sync-peer.js'

// A request's `maxBytes` is this multiple of its expected size.
const SIZE_MARGIN = 2

// The largest fraction of `maxBufferBytes` for one request, so that many can be in flight.
const MAX_REQUEST_FRACTION = 1 / 16

// With this fraction of the buffer ready for import, import is the bottleneck, and no more is requested.
const MAX_READY_FRACTION = 1 / 8

// With this fraction of the buffer blocked by a missing lower range, that range takes priority.
const BLOCKED_FRACTION = 1 / 2

/**
 * One pass of range assignment: it repeatedly assigns the lowest missing blocks to the best-ranked peer with free
 * capacity.
 */
export class RangeAssigner {
  readonly #branch: BranchBuffer
  readonly #registry: SyncPeerRegistry
  readonly #maxBufferBytes: number
  readonly #now: number
  readonly #nextNeededHeight: number
  /** Excludes the requests of late peers, which is how their ranges are reassigned. */
  readonly #onTimeRequests: BlocksRequest[]

  constructor(branch: BranchBuffer, registry: SyncPeerRegistry, maxBufferBytes: number, now: number) {
    this.#branch = branch
    this.#registry = registry
    this.#maxBufferBytes = maxBufferBytes
    this.#now = now
    this.#nextNeededHeight = branch.nextNeededHeight
    this.#onTimeRequests = registry.peers
      .flatMap(({ queue }) => (queue.isLate(now) ? [] : queue.requests))
      .filter(request => request.type === 'blocks')
  }

  assignRanges(): void {
    if (this.#branch.getBytesBelow(this.#nextNeededHeight) > this.#maxBufferBytes * MAX_READY_FRACTION) return
    // Round-robin, so that a short gap is spread over peers and the lowest ranges are first in every queue.
    let peers = this.#registry.getAvailablePeers(this.#now)
    while (peers.length > 0)
      peers = peers.filter(peer => this.#tryAssignRange(peer) && peer.queue.hasCapacity(this.#now))
  }

  #tryAssignRange(peer: SyncPeer): boolean {
    const isBlocked = this.#branch.getBytesBelow(Infinity) > this.#maxBufferBytes * BLOCKED_FRACTION
    const request = isBlocked
      ? (this.#createHedgedRequest(peer) ?? this.#createNextRequest(peer))
      : (this.#createNextRequest(peer) ?? this.#createHedgedRequest(peer))
    if (request === undefined) return false
    this.#onTimeRequests.push(request)
    this.#registry.sendRequest(peer, request, this.#now)
    return true
  }

  #createNextRequest(peer: SyncPeer): BlocksRequest | undefined {
    let fromHeight = this.#branch.findFirstMissing(Math.max(this.#nextNeededHeight, peer.head.lowest))
    let maxHeight = peer.maxHeight
    for (const otherRequest of this.#onTimeRequests.sort((a, b) => a.from - b.from)) {
      if (otherRequest.from > fromHeight) maxHeight = Math.min(maxHeight, otherRequest.from - 1)
      else if (otherRequest.to >= fromHeight) fromHeight = this.#branch.findFirstMissing(otherRequest.to + 1)
    }
    const request = this.#createRequest(peer, fromHeight, maxHeight)
    return request !== undefined && this.#isWithinBuffer(request) ? request : undefined
  }

  /** Duplicates the request that import is blocked on, if `peer` would complete it in under half the remaining time. */
  #createHedgedRequest(peer: SyncPeer): BlocksRequest | undefined {
    const competingRequests = this.#onTimeRequests.filter(
      ({ from, to }) => from <= this.#nextNeededHeight && this.#nextNeededHeight <= to
    )
    if (competingRequests.length === 0 || !peer.mayHaveBlock(this.#nextNeededHeight)) return undefined
    const request = this.#createRequest(
      peer,
      this.#nextNeededHeight,
      Math.min(peer.maxHeight, competingRequests[0]!.to)
    )
    if (request === undefined) return undefined
    const minRemainingMs = Math.min(
      ...competingRequests.map(competingRequest =>
        this.#registry.peersById.get(competingRequest.peer)!.queue.getRemainingMs(competingRequest)
      )
    )
    return 2 * peer.queue.estimateNextReplyMs(request.bytes) < minRemainingMs ? request : undefined
  }

  /**
   * Buffered blocks above the range are excluded from the limit, as they can be discarded. The next range to import is
   * always allowed.
   */
  #isWithinBuffer({ from, bytes }: BlocksRequest): boolean {
    const lowerBytes = this.#onTimeRequests.reduce(
      (sum, otherRequest) => (otherRequest.from < from ? sum + otherRequest.bytes : sum),
      this.#branch.getBytesBelow(from)
    )
    return lowerBytes + bytes <= this.#maxBufferBytes || from === this.#branch.importedHeight + 1
  }

  #createRequest(peer: SyncPeer, fromHeight: number, maxHeight: number): BlocksRequest | undefined {
    const targetBytes = Math.min(
      peer.queue.requestBytes,
      this.#maxBufferBytes * MAX_REQUEST_FRACTION,
      MAX_REPLY_BYTES / SIZE_MARGIN
    )
    const ends = this.#branch.getRangeEnds(fromHeight, maxHeight, targetBytes)
    const toHeight = ends.at(-1)?.height
    if (toHeight === undefined) return undefined
    const bytes = (toHeight - fromHeight + 1) * this.#branch.blockBytes
    const maxBytes = Math.ceil(Math.min(Math.max(SIZE_MARGIN * bytes, MAX_UNSPLIT_TASK_BYTES), MAX_REPLY_BYTES))
    return { type: 'blocks', peer: peer.id, from: fromHeight, to: toHeight, ends, bytes, maxBytes }
  }
}
