import { keyOf } from '@chainmesh/core'
import { LRUCache } from 'lru-cache'
import { RETENTION_MS } from '../item-log.js'
import { ChunkDownloader } from './chunk-downloader.js'
import { ChunkUploader } from './chunk-uploader.js'
import { ChunkedBlock } from './chunked-block.js'
import type { BlockDownload } from './block-download.js'
import type { ChunkDownloaderInit } from './chunk-downloader.js'
import type { BlockManifest } from './manifest.js'

// Far more blocks than arrive while one of them is still being announced.
const MAX_ENDED_KEYS = 4096

export interface ChunkStoreInit extends Omit<ChunkDownloaderInit, 'onAbandoned'> {
  maxRetainedBytes: number
  /** Called when a download ends, whether or not its block was complete. */
  onDownloadEnded(download: BlockDownload): void
}

/** The life cycle of every chunked block: downloaded, then retained for peers, then deleted. */
export class ChunkStore {
  readonly downloader: ChunkDownloader
  readonly uploader: ChunkUploader
  readonly #init: ChunkStoreInit
  /** The complete blocks, oldest first. */
  readonly #retainedBlocks = new Map<string, { block: ChunkedBlock; expiresAt: number }>()
  /** The manifest ids and block hashes that need no download. Without it, peers would reannounce a block for ever. */
  readonly #endedKeys = new LRUCache<string, true>({ maxSize: MAX_ENDED_KEYS, sizeCalculation: () => 1 })
  #retainedBytes: number = 0

  constructor(init: ChunkStoreInit) {
    this.#init = init
    this.uploader = new ChunkUploader(init.getExpectedMs, (block, now) => {
      this.#extendRetention(block, now)
      if (block.stage !== undefined) this.downloader.floodPolicy.recordUpload(now)
    })
    this.downloader = new ChunkDownloader({ ...init, onAbandoned: download => this.#abandonDownload(download) })
  }

  get isEmpty(): boolean {
    return this.#retainedBlocks.size === 0 && this.downloader.downloadCount === 0
  }

  /** Whether the manifest with this id, or the block with this hash, needs no download. */
  hasEnded(idOrHash: Uint8Array): boolean {
    return this.#endedKeys.has(keyOf(idOrHash))
  }

  /** Returns a complete block by the key of its block id. */
  findBlock(blockKey: string): ChunkedBlock | undefined {
    const blocks = [...this.downloader.listDownloads(), ...this.#retainedBlocks.values()]
    return blocks.find(({ block }) => block.blockKey === blockKey)?.block
  }

  startDownload(manifest: BlockManifest, firstAnnouncer: string, now: number): BlockDownload {
    const block = new ChunkedBlock(manifest)
    this.uploader.addBlock(block)
    return this.downloader.addDownload(block, firstAnnouncer, now)
  }

  /** Its chunks are retained until `RETENTION_MS` after `now`, or deleted if `now` is undefined. */
  endDownload(download: BlockDownload, now?: number): void {
    if (download.isRemoved) return
    const { block } = download
    this.#endedKeys.set(block.manifest.key, true)
    this.downloader.removeDownload(download)
    if (now === undefined) this.#deleteBlock(block)
    else this.#retainBlock(block, now)
    this.#init.onDownloadEnded(download)
  }

  /** Adds a block that is whole from the start. Returns the stored one if its manifest is already complete. */
  addWholeBlock(block: ChunkedBlock, now: number): ChunkedBlock {
    const { key } = block.manifest
    const download = this.downloader.getDownload(key)
    if (download !== undefined) this.endDownload(download, download.isComplete ? now : undefined)
    const retainedBlock = this.#retainedBlocks.get(key)?.block
    if (retainedBlock !== undefined) return retainedBlock
    block.signature ??= download?.block.signature
    this.#endedKeys.set(key, true)
    this.uploader.addBlock(block)
    this.#retainBlock(block, now)
    return block
  }

  /** Ends the other downloads of blocks that the chain has connected. */
  recordConnected(hashes: Uint8Array[], now: number): void {
    for (const hash of hashes.slice(-MAX_ENDED_KEYS / 2)) this.#endedKeys.set(keyOf(hash), true)
    for (const download of this.downloader.listDownloads()) {
      if (!download.isSubmitted && this.hasEnded(download.block.manifest.blockHash))
        this.endDownload(download, download.isComplete ? now : undefined)
    }
  }

  expireBlocks(now: number): void {
    this.downloader.expireDownloads(now)
    for (const { block, expiresAt } of this.#retainedBlocks.values()) {
      if (expiresAt > now) continue
      if (this.uploader.hasPendingRequests(block)) this.#extendRetention(block, now)
      else this.#deleteBlock(block)
    }
  }

  /** A block outlasts its retention time while a slow peer is still downloading it. */
  #extendRetention({ manifest }: ChunkedBlock, now: number): void {
    const entry = this.#retainedBlocks.get(manifest.key)
    if (entry !== undefined) entry.expiresAt = now + RETENTION_MS
  }

  /** An unsigned manifest may be announced again by another peer. A forwarded one would circulate for ever. */
  #abandonDownload(download: BlockDownload): void {
    const hasForwarded = download.block.signature !== undefined && download.block.storedBytes > 0
    this.endDownload(download)
    if (!hasForwarded) this.#endedKeys.delete(download.block.manifest.key)
  }

  /** Blocks that the chain has not accepted are evicted first. */
  #retainBlock(block: ChunkedBlock, now: number): void {
    this.#retainedBytes += block.costBytes
    while (this.#retainedBytes > this.#init.maxRetainedBytes && this.#retainedBlocks.size > 0) {
      const blocks = Array.from(this.#retainedBlocks.values(), entry => entry.block)
      this.#deleteBlock(blocks.find(({ stage }) => stage !== 'accepted') ?? blocks[0]!)
    }
    this.#retainedBlocks.set(block.manifest.key, { block, expiresAt: now + RETENTION_MS })
  }

  #deleteBlock(block: ChunkedBlock): void {
    if (this.#retainedBlocks.delete(block.manifest.key)) this.#retainedBytes -= block.costBytes
    this.uploader.removeBlock(block)
    block.clearChunks()
  }
}
