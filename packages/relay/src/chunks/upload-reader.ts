import { hasCode, keyOf } from '@chainmesh/core'
import { ChunkQuery } from '../pb/chunks.js'
import { CHUNKS_PROTOCOL, decodeUpload } from './chunk-wire.js'
import { ManifestGate } from './manifest-gate.js'
import type { ChunkAnnouncement } from '../pb/chunks.js'
import type { ChainRelayComponents } from '../types.js'
import type { BlockDownload } from './block-download.js'
import type { ManifestGateInit } from './manifest-gate.js'
import type { Channel } from '@chainmesh/core'

// A peer is reported once if it sends no requested chunk for this long. Its chunks were requested elsewhere long before.
const RESPONSE_TIMEOUT_MS = 15_000

// With this many queries unsent, the peer grants no credit, and its channel is no longer read.
const MAX_UNSENT_QUERIES = 256

export interface UploadReaderInit extends ManifestGateInit {
  onComplete(download: BlockDownload): void
  /** Called when frames may have become due. */
  scheduleWrite(): void
}

interface InboundChannel {
  readonly channel: Channel
  unsentCount: number
  lastWrite: Promise<void>
  /** The bytes that have arrived and are not yet read, as while a slow link is in the middle of a chunk. */
  unreadBytes: number
  receivedAt: number
  /** The start of the last unresponsive period that was reported. */
  reportedSince?: number
}

/** Reads the peers' uploads, and writes the queries back. */
export class UploadReader {
  readonly #components: ChainRelayComponents
  readonly #init: UploadReaderInit
  readonly #inboundChannels = new Map<string, InboundChannel>()
  readonly #manifestGate: ManifestGate
  #resumedAt: number = -Infinity

  constructor(components: ChainRelayComponents, init: UploadReaderInit) {
    this.#components = components
    this.#init = init
    this.#manifestGate = new ManifestGate(components, init)
  }

  /** If `wasLocallyBlocked`, responses may be unread, so every timeout starts again. */
  reportUnresponsivePeers(wasLocallyBlocked: boolean): void {
    const { nodeManager } = this.#components
    const now = nodeManager.clock.now()
    if (wasLocallyBlocked) this.#resumedAt = now
    for (const [peer, inbound] of this.#inboundChannels) {
      const since = this.#init.store.downloader.getUnresponsiveSince(peer)
      const activeAt = Math.max(since, this.#resumedAt, inbound.unreadBytes > 0 ? inbound.receivedAt : -Infinity)
      if (now - activeAt < RESPONSE_TIMEOUT_MS || inbound.reportedSince === since) continue
      inbound.reportedSince = since
      const reason = `${CHUNKS_PROTOCOL}: no requested chunk arrived within ${RESPONSE_TIMEOUT_MS} ms`
      nodeManager.report(peer, { type: 'timeout', reason })
    }
  }

  /** Returns false if the peer has no channel. A write error also ends the channel's reader. */
  sendQuery(peer: string, query: Partial<ChunkQuery>): boolean {
    const inbound = this.#inboundChannels.get(peer)
    if (inbound === undefined) return false
    const onSettled = (): void => void inbound.unsentCount--
    inbound.unsentCount++
    inbound.lastWrite = inbound.channel.write(ChunkQuery.encode(query)).then(onSettled, onSettled)
    return true
  }

  async readChannel(channel: Channel, peer: string): Promise<void> {
    const { nodeManager } = this.#components
    const { downloader } = this.#init.store
    const inbound = { channel, unsentCount: 0, lastWrite: Promise.resolve(), unreadBytes: 0, receivedAt: -Infinity }
    const isCurrent = (): boolean => this.#inboundChannels.get(peer) === inbound
    this.#inboundChannels.set(peer, inbound)
    downloader.addPeer(peer)
    channel.onProgress = byteCount => {
      inbound.unreadBytes += byteCount
      inbound.receivedAt = nodeManager.clock.now()
      downloader.recordBytes(byteCount, inbound.receivedAt)
    }
    try {
      for await (const frame of channel) {
        if (!isCurrent()) return
        inbound.unreadBytes -= frame.length
        const upload = decodeUpload(frame)
        if (upload instanceof Uint8Array) this.#handleChunk(peer, upload)
        else if (upload !== undefined) await this.#handleAnnouncement(peer, upload, isCurrent)
        this.#init.scheduleWrite()
        if (inbound.unsentCount >= MAX_UNSENT_QUERIES) await inbound.lastWrite
      }
    } catch (error) {
      if (hasCode(error, 'BAD_CHUNK'))
        nodeManager.report(peer, { type: 'invalid', reason: `${CHUNKS_PROTOCOL}: ${error.message}` })
      throw error
    } finally {
      if (isCurrent()) {
        this.#inboundChannels.delete(peer)
        downloader.removePeer(peer)
        this.#init.scheduleWrite()
      }
    }
  }

  #handleChunk(peer: string, chunk: Uint8Array): void {
    const { downloader, uploader } = this.#init.store
    const download = downloader.handleChunk(peer, chunk, this.#components.nodeManager.clock.now())
    if (download === undefined) return
    uploader.announceChunks(download.block)
    if (download.isComplete) this.#init.onComplete(download)
  }

  async #handleAnnouncement(peer: string, announcement: ChunkAnnouncement, isCurrent: () => boolean): Promise<void> {
    const { clock } = this.#components.nodeManager
    const { store } = this.#init
    const { manifestId } = announcement
    const key = keyOf(manifestId)
    const hasManifest = announcement.manifest.length > 0
    let download = store.downloader.getDownload(key)
    if (hasManifest && download?.block.signature === undefined) {
      download = await this.#manifestGate.admitManifest(peer, announcement, isCurrent)
    } else if (download?.block.signature === undefined && download?.announcers.has(peer) === false) {
      // The peer believes that the manifest is signed, so it does not vouch for the block.
      download = undefined
    }
    if (!isCurrent()) return
    if (download?.isRemoved === false) store.downloader.recordAnnouncement(peer, download, announcement, clock.now())
    store.uploader.recordAnnouncement(peer, announcement)
    if ((download === undefined || download.isSubmitted) && (hasManifest || announcement.isValidated))
      this.sendQuery(peer, { manifestId, isFinished: true })
  }
}
