import { keyOf, protocolViolation } from '@chainmesh/core'
import Denque from 'denque'
import { MANIFESTS_CAPABILITY } from '../block-capabilities.js'
import { Upload } from '../pb/chunks.js'
import { encodeChunkUpload, MAX_PENDING_CHUNKS } from './chunk-wire.js'
import { UploadPlan } from './upload-plan.js'
import type { ChunkAnnouncement, ChunkQuery } from '../pb/chunks.js'
import type { ChunkedBlock } from './chunked-block.js'
import type { UploadPeer } from './upload-plan.js'
import type { Peers } from '@chainmesh/core'

// Chunks that arrive within this time are announced together, as the cost is per write. A larger block takes longer to
// spread, so a hop's delay matters less.
const MIN_ANNOUNCE_INTERVAL_MS = 20
const ANNOUNCE_INTERVAL_MS_PER_CHUNK = 0.08

const NO_CHUNK = new Uint8Array(0)

interface UploadLink {
  readonly peer: UploadPeer
  /** The plans that may have something to announce to the peer. */
  readonly changedPlans: Set<UploadPlan>
  readonly requests: Denque<{ block: ChunkedBlock | undefined; index: number }>
}

/** The upload side's state machine. Frames are built only when a channel can take one, so a slow peer costs no memory. */
export class ChunkUploader {
  readonly #getExpectedMs: Peers['expectedMs']
  readonly #links = new Map<string, UploadLink>()
  readonly #plans = new Map<string, UploadPlan>()
  /** When to assign slots and announce next, for each plan that has changed or has waiting peers. */
  readonly #updateTimes = new Map<UploadPlan, number>()
  readonly #onServed: (block: ChunkedBlock, now: number) => void
  #announcedAt: number = -Infinity

  constructor(getExpectedMs: Peers['expectedMs'], onServed: (block: ChunkedBlock, now: number) => void) {
    this.#onServed = onServed
    this.#getExpectedMs = getExpectedMs
  }

  /** Whether no peer needs more of any block that the local node has validated. */
  get isFinished(): boolean {
    return this.#plans.values().every(({ block, isFinished }) => isFinished || block.stage === undefined)
  }

  addPeer(peer: UploadPeer): void {
    this.#links.set(peer.id, { peer, changedPlans: new Set(), requests: new Denque() })
  }

  removePeer(peer: string): void {
    this.#links.delete(peer)
    for (const plan of this.#plans.values()) {
      plan.removePeer(peer)
      this.#scheduleUpdate(plan, 0)
    }
  }

  /** Call it when the peer's channel has ended. */
  resetPeer(peer: string): void {
    const link = this.#links.get(peer)
    link?.requests.clear()
    for (const plan of this.#plans.values()) {
      plan.resetPeer(peer)
      link?.changedPlans.add(plan)
    }
  }

  /** Nothing is announced until `offerBlock` or `announceChunks`. */
  addBlock(block: ChunkedBlock): void {
    this.#plans.set(block.manifest.key, new UploadPlan(block))
  }

  removeBlock({ manifest }: ChunkedBlock): void {
    const plan = this.#plans.get(manifest.key)
    if (plan === undefined) return
    this.#plans.delete(manifest.key)
    this.#updateTimes.delete(plan)
    for (const { changedPlans } of this.#links.values()) changedPlans.delete(plan)
  }

  /** Offers a validated block to all peers, or only to `peer`. The fastest get the first slots, as they forward soonest. */
  offerBlock(block: ChunkedBlock, { isStriped, peer }: { isStriped: boolean; peer?: string | undefined }): void {
    const plan = this.#plans.get(block.manifest.key)
    if (plan === undefined) return
    const peers = Array.from(this.#links.values(), link => link.peer)
    const verifiers = peers.filter(({ capabilities }) => capabilities.has(MANIFESTS_CAPABILITY))
    const getWeight = ({ id }: UploadPeer): number => this.#getExpectedMs(id, block.manifest.chunkBytes)
    for (const candidate of peers.sort((a, b) => getWeight(a) - getWeight(b))) {
      const stripe = { index: verifiers.indexOf(candidate), count: verifiers.length }
      if ((peer ?? candidate.id) === candidate.id)
        plan.addPeer(candidate, isStriped && stripe.index >= 0 ? stripe : undefined)
    }
    this.#scheduleUpdate(plan, 0)
  }

  /** Call it when a block has gained a chunk or a signature. */
  announceChunks(block: ChunkedBlock): void {
    const plan = this.#plans.get(block.manifest.key)
    if (plan === undefined || block.signature === undefined) return
    for (const { peer } of this.#links.values()) plan.addPeer(peer)
    this.#scheduleAnnouncement(plan)
  }

  recordAnnouncement(peer: string, announcement: ChunkAnnouncement): void {
    const link = this.#links.get(peer)
    const plan = this.#plans.get(keyOf(announcement.manifestId))
    if (link === undefined || plan === undefined) return
    plan.recordAnnouncement(link.peer, announcement)
    if (plan.block.stage !== undefined && plan.isRestricted) this.#scheduleAnnouncement(plan)
  }

  /** Throws `PROTOCOL_VIOLATION`. */
  handleQuery(peer: string, { manifestId, indexes, isFinished }: ChunkQuery, now: number): void {
    const link = this.#links.get(peer)
    if (link === undefined) return
    const plan = this.#plans.get(keyOf(manifestId))
    for (const index of indexes)
      link.requests.push({ block: plan?.recordRequest(peer, index, now) === true ? plan.block : undefined, index })
    if (link.requests.length > MAX_PENDING_CHUNKS)
      throw protocolViolation(`${link.requests.length} chunks are pending, above the limit of ${MAX_PENDING_CHUNKS}`)
    if (isFinished) plan?.recordFinished(peer)
    // A finished stripe or upload slot lets more be offered.
    if (plan?.block.stage !== undefined && plan.isRestricted) this.#scheduleUpdate(plan, 0)
  }

  /** Updates the plans that are due, and returns the time at which to call it again if no event occurs. */
  updatePlans(now: number): number {
    for (const [plan, dueAt] of this.#updateTimes) {
      if (dueAt > now) continue
      this.#announcedAt = now
      const nextAt = plan.assignSlots(now)
      if (nextAt === Infinity) this.#updateTimes.delete(plan)
      else this.#updateTimes.set(plan, nextAt)
      for (const peer of plan.listPeers()) this.#links.get(peer)?.changedPlans.add(plan)
    }
    return Math.min(...this.#updateTimes.values())
  }

  hasPendingRequests(block: ChunkedBlock): boolean {
    return this.#links.values().some(({ requests }) => requests.toArray().some(request => request.block === block))
  }

  /** Whether `takeFrame` may return a frame. */
  hasPendingFrames(peer: string): boolean {
    const link = this.#links.get(peer)
    return link !== undefined && (link.changedPlans.size > 0 || link.requests.length > 0)
  }

  /** Returns the parts of the next frame for `peer`. Announcements overtake chunks. */
  takeFrame(peer: string, now: number): Uint8Array[] | undefined {
    const link = this.#links.get(peer)
    if (link === undefined) return undefined
    for (const plan of link.changedPlans) {
      link.changedPlans.delete(plan)
      const announcement = plan.takeAnnouncement(peer)
      if (announcement !== undefined) return [Upload.encode({ announcement })]
    }
    const request = link.requests.shift()
    if (request?.block !== undefined) this.#onServed(request.block, now)
    return request && encodeChunkUpload(request.block?.getChunk(request.index) ?? NO_CHUNK)
  }

  #scheduleAnnouncement(plan: UploadPlan): void {
    const intervalMs = MIN_ANNOUNCE_INTERVAL_MS + ANNOUNCE_INTERVAL_MS_PER_CHUNK * plan.block.manifest.chunkCount
    this.#scheduleUpdate(plan, this.#announcedAt + intervalMs)
  }

  #scheduleUpdate(plan: UploadPlan, dueAt: number): void {
    this.#updateTimes.set(plan, Math.min(dueAt, this.#updateTimes.get(plan) ?? Infinity))
  }
}
