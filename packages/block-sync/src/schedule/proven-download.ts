import { BranchDownload } from './branch-download.js'
import type { HashCommitments } from '../headers/hash-commitments.js'
import type { ImportBatch, ResolveRequest } from './actions.js'
import type { SyncPeer } from './sync-peer.js'
import type { Verdict } from '@chainmesh/core'

// The hashes in one request, so that the download of their blocks starts soon.
const MAX_RESOLVED_HASHES = 512

// A source that takes longer than this is replaced by an untried one.
const SLOW_RESOLVE_MS = 1000

// A source without the capability sends blocks for headers, so it is ranked as this slow.
const BLOCK_SOURCE_MS = 10_000

/**
 * Downloads a branch whose weight is proven. Every checkpoint is a commitment of the proof, or comes from headers that
 * link to one, so no block of another branch is requested.
 */
export class ProvenDownload extends BranchDownload {
  readonly #commitments: HashCommitments
  /** The duration of each source's last request, or `Infinity` if it failed. */
  readonly #resolveMsByPeer = new Map<string, number>()
  #pendingRequest: { request: ResolveRequest; sentAt: number } | undefined

  constructor(commitments: HashCommitments, ...parameters: ConstructorParameters<typeof BranchDownload>) {
    super(...parameters)
    this.#commitments = commitments
  }

  override close(): void {
    if (this.#pendingRequest !== undefined)
      this.registry.actions.push({ type: 'cancel-check', check: this.#pendingRequest.request })
  }

  /** `hashes` is undefined if the source did not supply them. */
  onHashesResolved(request: ResolveRequest, hashes: Uint8Array[] | undefined, now: number): void {
    if (this.#pendingRequest?.request !== request) return
    this.#resolveMsByPeer.set(request.peer, hashes === undefined ? Infinity : now - this.#pendingRequest.sentAt)
    this.#pendingRequest = undefined
    if (hashes !== undefined) this.#addHashes(request.heights, hashes)
  }

  protected override requestCheckpoints(now: number): void {
    while (this.#pendingRequest === undefined && this.failure === undefined) {
      const heights = this.getNextCheckpointHeights(this.target.height, MAX_RESOLVED_HASHES).slice(1)
      if (heights.length === 0) return
      const hashes = heights.map(height => this.#getProvenHash(height))
      if (hashes.every(hash => hash !== undefined)) this.#addHashes(heights, hashes)
      else this.#requestHashes(heights, now)
    }
  }

  #getProvenHash(height: number): Uint8Array | undefined {
    return height === this.target.height ? this.target.hash : this.#commitments.getHash(height)
  }

  #addHashes(heights: number[], hashes: Uint8Array[]): void {
    const { branch, claimant } = this
    // `addCheckpoints` starts from a known hash: the end of the task before the first.
    const anchorHeight = (branch.getTask(heights[0]!)?.firstHeight ?? branch.plannedHeight + 1) - 1
    const anchorHash = branch.getHash(anchorHeight)
    if (anchorHash === undefined) return
    const divergentHeight = branch.addCheckpoints([anchorHeight, ...heights], [anchorHash, ...hashes], claimant.id)
    if (divergentHeight !== undefined)
      this.failure ??= {
        peer: claimant.id,
        fault: 'unproven',
        reason: `the proven branch differs at height ${divergentHeight}`
      }
  }

  #requestHashes(heights: number[], now: number): void {
    const commitment = this.#commitments.getNextCommitment(heights.at(-1)!)
    const end = commitment.height < this.target.height ? commitment : this.target
    const getRank = ({ id, servesHeaders }: SyncPeer): number =>
      Math.max(this.#resolveMsByPeer.get(id) ?? 0, servesHeaders ? SLOW_RESOLVE_MS : BLOCK_SOURCE_MS)
    const [source] = this.registry.peers
      .filter(peer => peer.mayHaveBlock(heights[0]!) && peer.mayHaveBlock(end.height) && getRank(peer) < Infinity)
      .sort((a, b) => getRank(a) - getRank(b) || Number(b === this.claimant) - Number(a === this.claimant))
    if (source === undefined) {
      this.failure = {
        peer: this.claimant.id,
        fault: 'unproven',
        reason: `no peer serves the proven headers from height ${heights[0]}`
      }
      return
    }
    const request: ResolveRequest = { type: 'resolve', peer: source.id, heights, end }
    this.#pendingRequest = { request, sentAt: now }
    this.registry.actions.push({ type: 'check', check: request })
  }
}

/** Downloads an unproven branch that extends the head. It ends if the head leaves that branch, to store no side blocks. */
export class ExtensionDownload extends BranchDownload {
  override onImported(batch: ImportBatch, verdicts: Verdict[], now: number): void {
    super.onImported(batch, verdicts, now)
    if (verdicts.some(({ outcome }) => outcome === 'stored'))
      this.failure ??= { peer: this.claimant.id, fault: 'none', reason: 'the branch no longer extends the head' }
  }
}
