/**
 * Decides which chunks of one block each peer may request.
 *
 * - Signed, and received in chunks: every chunk, as it arrives.
 * - Signed, and whole from the start: each peer first gets its own stripe, so that the first copy is sent only once.
 * - Unsigned: a peer can forward only a whole block, so a few peers at a time are served at the full rate.
 */
import { listSetBits, setBit, toBitmap } from '../bitmap.js'
import { MANIFESTS_CAPABILITY, takesStage } from '../block-capabilities.js'
import type { ChunkAnnouncement } from '../pb/chunks.js'
import type { ChunkedBlock } from './chunked-block.js'
import type { Peer } from '@chainmesh/core'

// Two uploads cover each other's idle round trips. A small block is mostly round trips, so it needs more of them.
const MIN_CONCURRENT_UPLOADS = 2
const CONCURRENT_UPLOAD_BYTES = 4 * 1024 * 1024

// An upload without a request for this long no longer occupies a slot.
const IDLE_UPLOAD_MS = 750

// A round is the time of the concurrent uploads at this rate. After each one the slots double, so that slow peers
// cannot keep the others waiting.
const ASSUMED_BYTES_PER_MS = 4000

// A chunk is requested again only after its channel has failed.
const MAX_COPIES_PER_PEER = 3

/** The number of rounds after which 128 peers have had a slot. */
const MAX_WAIT_ROUNDS = 6

export type UploadPeer = Pick<Peer, 'id' | 'capabilities' | 'limits'>

interface PeerUpload {
  readonly peer: UploadPeer
  /** The chunks that the peer has, has requested, or has been offered. */
  readonly excludedBitmap: Uint8Array
  /** The chunks of its stripe that it neither has nor has requested. It is offered no others until none are left. */
  stripe: Set<number> | undefined
  hasManifest: boolean
  hasValidatedFlag: boolean
  isFinished: boolean
  /** The time of the last activity in its upload slot, or undefined before it has had one. */
  activeAt: number | undefined
  servedCount: number
}

function getInitialSlotCount(envelopeBytes: number): number {
  return Math.max(MIN_CONCURRENT_UPLOADS, Math.round(CONCURRENT_UPLOAD_BYTES / envelopeBytes))
}

function getRoundMs(envelopeBytes: number): number {
  return (getInitialSlotCount(envelopeBytes) * envelopeBytes) / ASSUMED_BYTES_PER_MS
}

/** The longest that an honest peer delays the chunks of an unsigned envelope. */
export function getMaxSlotWaitMs(envelopeBytes: number): number {
  return MAX_WAIT_ROUNDS * getRoundMs(envelopeBytes)
}

export class UploadPlan {
  readonly block: ChunkedBlock
  readonly #uploads = new Map<string, PeerUpload>()
  #firstSlotAt: number = Infinity

  constructor(block: ChunkedBlock) {
    this.block = block
  }

  /** Whether every peer that may have the block needs nothing more. */
  get isFinished(): boolean {
    return this.#uploads.values().every(upload => upload.isFinished || !this.#isEligible(upload))
  }

  /** Whether some peer is offered only a stripe, or waits for a slot. */
  get isRestricted(): boolean {
    return this.#uploads
      .values()
      .some(
        upload => !upload.isFinished && (this.#takesSignature(upload) ? upload.stripe : upload.activeAt === undefined)
      )
  }

  listPeers(): Iterable<string> {
    return this.#uploads.keys()
  }

  /** `stripe` is the peer's position among those that share the first copy, if the local node has the only one. */
  addPeer(peer: UploadPeer, stripe?: { index: number; count: number }): void {
    if (this.#uploads.has(peer.id)) return
    const { blockBytes, chunkCount } = this.block.manifest
    const stripeCount = Math.min(stripe?.count ?? 1, chunkCount)
    const indexes = Array.from({ length: stripe === undefined ? 0 : chunkCount }, (_, index) => index)
    this.#uploads.set(peer.id, {
      peer,
      excludedBitmap: new Uint8Array(this.block.storedBitmap.length),
      stripe: stripe && new Set(indexes.filter(index => index % stripeCount === stripe.index % stripeCount)),
      hasManifest: false,
      hasValidatedFlag: false,
      isFinished: blockBytes > (peer.limits.maxBlockBytes ?? Infinity),
      activeAt: undefined,
      servedCount: 0
    })
  }

  removePeer(peer: string): void {
    this.#uploads.delete(peer)
  }

  /** The announcements on the peer's previous channel may have been lost. */
  resetPeer(peer: string): void {
    const upload = this.#uploads.get(peer)
    if (upload === undefined) return
    upload.excludedBitmap.fill(0)
    upload.hasManifest = upload.hasValidatedFlag = false
  }

  /** The peer has announced these chunks itself. */
  recordAnnouncement(peer: UploadPeer, { chunks, isValidated }: ChunkAnnouncement): void {
    this.addPeer(peer)
    const upload = this.#uploads.get(peer.id)!
    upload.hasManifest = true
    upload.isFinished ||= isValidated
    for (const index of listSetBits(chunks)) {
      if (index >= this.block.manifest.chunkCount) break
      setBit(upload.excludedBitmap, index)
      upload.stripe?.delete(index)
    }
  }

  recordFinished(peer: string): void {
    const upload = this.#uploads.get(peer)
    if (upload !== undefined) upload.isFinished = true
  }

  /** Returns whether to serve the chunk. */
  recordRequest(peer: string, index: number, now: number): boolean {
    const upload = this.#uploads.get(peer)
    if (upload === undefined || !this.#isEligible(upload)) return false
    upload.stripe?.delete(index)
    if (upload.activeAt !== undefined) upload.activeAt = now
    return ++upload.servedCount <= MAX_COPIES_PER_PEER * this.block.manifest.chunkCount
  }

  /** Gives the free upload slots to waiting peers, and returns the time at which to call it again. */
  assignSlots(now: number): number {
    const { envelopeBytes, chunkCount } = this.block.manifest
    const waitingUploads: PeerUpload[] = []
    const idleTimes: number[] = []
    for (const upload of this.#uploads.values()) {
      if (upload.isFinished || this.#takesSignature(upload) || !this.#isEligible(upload)) continue
      const { activeAt, servedCount } = upload
      if (activeAt === undefined) waitingUploads.push(upload)
      else if (now < activeAt + IDLE_UPLOAD_MS && servedCount < chunkCount) idleTimes.push(activeAt + IDLE_UPLOAD_MS)
    }
    if (waitingUploads.length === 0) return Infinity
    this.#firstSlotAt = Math.min(this.#firstSlotAt, now)
    const roundMs = getRoundMs(envelopeBytes)
    const roundCount = Math.floor((now - this.#firstSlotAt) / roundMs)
    const freeCount = getInitialSlotCount(envelopeBytes) * 2 ** roundCount - idleTimes.length
    for (const upload of waitingUploads.slice(0, Math.max(0, freeCount))) upload.activeAt = now
    // The margin keeps a rounding error from scheduling the end of a round that has just ended.
    return Math.min(...idleTimes, now + IDLE_UPLOAD_MS, this.#firstSlotAt + (roundCount + 1) * roundMs + 1)
  }

  /** Returns what the peer has not been told yet, if there is anything. */
  takeAnnouncement(peer: string): Partial<ChunkAnnouncement> | undefined {
    const upload = this.#uploads.get(peer)
    if (upload === undefined || upload.isFinished || !this.#isEligible(upload)) return undefined
    const { manifest, signature, stage } = this.block
    const { excludedBitmap, hasManifest } = upload
    const chunks = this.#getOfferedBitmap(upload).map((byte, index) => byte & ~excludedBitmap[index]!)
    const hasChunks = chunks.some(byte => byte !== 0)
    const isValidated = takesStage(upload.peer.capabilities, stage)
    if (!hasChunks && isValidated === upload.hasValidatedFlag) return undefined
    chunks.forEach((byte, index) => (excludedBitmap[index]! |= byte))
    upload.hasManifest = true
    upload.hasValidatedFlag = isValidated
    return {
      manifestId: manifest.id,
      manifest: hasManifest ? undefined : manifest.bytes,
      signature: hasManifest || !this.#takesSignature(upload) ? undefined : signature,
      chunks: hasChunks ? chunks : undefined,
      isValidated
    }
  }

  #getOfferedBitmap(upload: PeerUpload): Uint8Array {
    const { storedBitmap, manifest } = this.block
    const { stripe, activeAt } = upload
    if (!this.#takesSignature(upload)) return activeAt === undefined ? new Uint8Array(0) : storedBitmap
    if (stripe?.size === 0) upload.stripe = undefined
    if (stripe === undefined || stripe.size === 0) return storedBitmap
    return toBitmap(Array.from({ length: manifest.chunkCount }, (_, index) => stripe.has(index)))
  }

  #takesSignature({ peer }: PeerUpload): boolean {
    return this.block.signature !== undefined && peer.capabilities.has(MANIFESTS_CAPABILITY)
  }

  #isEligible(upload: PeerUpload): boolean {
    return this.#takesSignature(upload) || takesStage(upload.peer.capabilities, this.block.stage)
  }
}
