import { Alarm } from '@chainmesh/core'
import { getSnapshotChunkBytes, isSnapshotChunk, SNAPSHOT_CHUNK_BYTES } from '@chainmesh/core/internal'
import { Download, DownloadScheduler } from '@chainmesh/download'
import type { VerifiedSnapshot, OfferTracker } from './offer-tracker.js'
import type { RestoreContext } from './restore-context.js'
import type { StagedSnapshot } from '@chainmesh/core'

// A peer this many times slower than the fastest would delay the last chunks, so its own are also requested elsewhere.
const MAX_SLOWDOWN = 4

interface ChunkSource {
  controller: AbortController
  /** The scheduler takes a peer's responses in the order of its requests, whatever order they arrive in. */
  lastResponse: Promise<void>
}

/** Fetches the missing chunks of a staged snapshot from the peers that offer it, checks them, and writes them. */
export class SnapshotDownloader {
  storedBytes: number = 0
  writeCount: number = 0
  readonly #context: RestoreContext
  readonly #offers: OfferTracker
  readonly #candidate: VerifiedSnapshot
  readonly #staged: StagedSnapshot
  readonly #download: Download
  readonly #scheduler: DownloadScheduler<Download>
  readonly #sources = new Map<string, ChunkSource>()
  readonly #timer: Alarm
  readonly #maxBufferBytes: number
  readonly #result = Promise.withResolvers<void>()
  /** The chunks that wait for the disk, each counted at full size. */
  #unwrittenBytes: number = 0
  #maxLatencyMs: number = Infinity
  #lastWrite: Promise<void> = Promise.resolve()
  #isRunning: boolean = false

  constructor(context: RestoreContext, offers: OfferTracker, candidate: VerifiedSnapshot, staged: StagedSnapshot) {
    const { nodeManager, settings } = context
    const { manifest } = candidate
    this.#context = context
    this.#offers = offers
    this.#candidate = candidate
    this.#staged = staged
    this.#maxBufferBytes =
      Math.max(Math.floor(settings.maxBufferBytes / SNAPSHOT_CHUNK_BYTES), 1) * SNAPSHOT_CHUNK_BYTES
    this.#timer = new Alarm(nodeManager.clock, () => this.#sendRequests())
    this.#scheduler = new DownloadScheduler({
      maxActiveBytes: this.#maxBufferBytes,
      getExpectedMs: (peer, bytes) => nodeManager.expectedMs(peer, bytes),
      getMaxLatencyMs: () => this.#maxLatencyMs,
      random: nodeManager.random
    })
    this.#download = new Download(manifest.chunkHashes.length, SNAPSHOT_CHUNK_BYTES, candidate.id)
    this.#scheduler.addDownload(this.#download)
    const missingChunks = new Set(staged.missingChunks)
    for (const index of manifest.chunkHashes.keys()) {
      if (missingChunks.has(index)) continue
      this.#download.completeChunk(index)
      this.storedBytes += getSnapshotChunkBytes(manifest, index)
    }
  }

  get sourceCount(): number {
    return this.#sources.size
  }

  /** Resolves when every chunk is stored. Rejects with the signal's reason or the port's error, once no write is pending. */
  async run(signal: AbortSignal): Promise<void> {
    signal.throwIfAborted()
    if (this.#download.isComplete) return
    const { chunkClient, nodeManager } = this.#context
    const abortDownload = (): void => this.#result.reject(signal.reason)
    signal.addEventListener('abort', abortDownload)
    chunkClient.onBytesReceived = byteCount => this.#scheduler.recordBytes(byteCount, nodeManager.clock.now())
    this.#isRunning = true
    try {
      this.updateSources()
      await this.#result.promise
    } finally {
      this.#isRunning = false
      signal.removeEventListener('abort', abortDownload)
      chunkClient.onBytesReceived = undefined
      this.#timer.clear()
      for (const peer of this.#sources.keys()) this.#removeSource(peer)
      await this.#lastWrite
    }
  }

  /** Call it when the offers may have changed. */
  updateSources(): void {
    if (!this.#isRunning) return
    const holders = new Set(this.#offers.getHolders(this.#candidate.id))
    for (const peer of this.#sources.keys()) if (!holders.has(peer)) this.#removeSource(peer)
    for (const peer of holders.difference(this.#sources)) {
      this.#sources.set(peer, { controller: new AbortController(), lastResponse: Promise.resolve() })
      this.#scheduler.addPeer(peer)
      this.#download.addAvailable(peer, this.#staged.missingChunks)
    }
    const latencies = [...holders].map(peer => this.#context.nodeManager.expectedMs(peer, SNAPSHOT_CHUNK_BYTES))
    this.#maxLatencyMs = MAX_SLOWDOWN * Math.min(...latencies)
    this.#scheduleRequests()
  }

  #removeSource(peer: string): void {
    this.#sources.get(peer)?.controller.abort()
    this.#sources.delete(peer)
    this.#scheduler.removePeer(peer)
    this.#download.removePeer(peer)
  }

  #scheduleRequests(): void {
    if (this.#isRunning) this.#timer.scheduleBy(this.#context.nodeManager.clock.now())
  }

  #sendRequests(): void {
    const { chunkClient, nodeManager } = this.#context
    const { id } = this.#candidate
    for (const [peer, requests] of this.#scheduler.takeRequests(nodeManager.clock.now(), this.#unwrittenBytes)) {
      const source = this.#sources.get(peer)!
      const { signal } = source.controller
      for (const { index } of requests) {
        const response = chunkClient.request(peer, { kind: 'chunk', id, index }, signal)
        source.lastResponse = Promise.all([response, source.lastResponse])
          .then(([chunk]) => (signal.aborted ? undefined : this.#handleResponse(peer, index, chunk)))
          .catch(this.#result.reject)
      }
    }
    this.#timer.scheduleBy(this.#scheduler.dueAt)
  }

  #handleResponse(peer: string, index: number, chunk: Uint8Array | undefined): void {
    const { nodeManager, settings } = this.#context
    const now = nodeManager.clock.now()
    this.#scheduleRequests()
    if (chunk === undefined || !isSnapshotChunk(this.#candidate.manifest, index, chunk)) {
      this.#removeSource(peer)
      this.#offers.suspendPeer(peer, now)
      if (chunk !== undefined)
        nodeManager.report(peer, {
          type: 'invalid',
          reason: `snapshot-sync: chunk ${index} does not match the manifest`
        })
      return
    }
    this.#offers.recordDelivery(peer)
    // It protects the source from displacement. Any other snapshot may still prove false.
    if (this.#candidate.id === settings.pinnedId) nodeManager.report(peer, { type: 'progress' })
    const request = this.#scheduler.takeResponse(peer, now)!
    if (this.#unwrittenBytes >= this.#maxBufferBytes) {
      // A late response has lost its share of the buffer. The chunk may be requested again, from this peer too.
      this.#scheduler.failRequest(request)
      this.#download.restoreAvailable(peer, index)
    } else if (this.#scheduler.completeRequest(peer, request, now)) {
      this.#unwrittenBytes += SNAPSHOT_CHUNK_BYTES
      this.#lastWrite = this.#lastWrite.then(async () => this.#writeChunk(index, chunk)).catch(this.#result.reject)
    }
  }

  async #writeChunk(index: number, chunk: Uint8Array): Promise<void> {
    if (!this.#isRunning) return
    await this.#staged.writeChunk(index, chunk)
    this.#unwrittenBytes -= SNAPSHOT_CHUNK_BYTES
    this.storedBytes += chunk.byteLength
    this.writeCount++
    if (this.#download.isComplete && this.#unwrittenBytes === 0) this.#result.resolve()
    else this.#scheduleRequests()
  }
}
