import { protocolViolation, sleep } from '@chainmesh/core'
import { PeerRateLimiter } from '@chainmesh/core/internal'
import { BlockManifest } from './manifest.js'
import type { ChunkAnnouncement } from '../pb/chunks.js'
import type { ChainRelayComponents } from '../types.js'
import type { BlockDownload } from './block-download.js'
import type { ChunkStore } from './chunk-store.js'

// A rejected manifest costs its sender little, so after this many its channel is read more slowly.
const REJECTION_LIMIT = { perSecond: 50, burst: 200 }

// The manifest of a stored block may cost a read of that block, so it counts as one rejection for this many bytes.
const BYTES_PER_REJECTION = 256 * 1024

export interface ManifestGateInit {
  readonly store: ChunkStore
  /** A peer with a negative token count starts no unsigned download. */
  readonly wastedBytes: PeerRateLimiter
}

/** Decides whether an announced manifest is downloaded, and whether as a signed one. */
export class ManifestGate {
  readonly #components: ChainRelayComponents
  readonly #init: ManifestGateInit
  /** So that a manifest which several peers announce at once is verified once. */
  readonly #pendingAdmissions = new Map<string, Promise<void>>()
  readonly #rejections: PeerRateLimiter

  constructor(components: ChainRelayComponents, init: ManifestGateInit) {
    this.#components = components
    this.#init = init
    this.#rejections = new PeerRateLimiter(components.nodeManager.clock, REJECTION_LIMIT)
  }

  /**
   * Returns the manifest's download, or `undefined` if the announcement is ignored. `isOpen` returns whether the peer's
   * channel still is. Throws `PROTOCOL_VIOLATION`.
   */
  async admitManifest(
    peer: string,
    announcement: ChunkAnnouncement,
    isOpen: () => boolean
  ): Promise<BlockDownload | undefined> {
    const { nodeManager, intake } = this.#components
    const { signature, isValidated } = announcement
    const manifest = new BlockManifest(announcement.manifest)
    if (signature === undefined && !isValidated)
      throw protocolViolation('an unsigned manifest is announced without is_validated')
    if (manifest.blockBytes > intake.blocks.maxItemBytes || !this.#isNeeded(manifest)) return undefined
    if (signature === undefined || intake.chain.verifyManifest === undefined)
      return isValidated && this.#init.wastedBytes.getTokenCount(peer) >= 0
        ? this.#getDownload(manifest, peer)
        : undefined

    while (this.#pendingAdmissions.has(manifest.key)) await this.#pendingAdmissions.get(manifest.key)
    const { promise, resolve } = Promise.withResolvers<void>()
    this.#pendingAdmissions.set(manifest.key, promise)
    const download = await this.#admitSignedManifest(peer, manifest, new Uint8Array(signature), isOpen).finally(() => {
      this.#pendingAdmissions.delete(manifest.key)
      resolve()
    })
    const delayMs = download === undefined ? this.#rejections.getDelayMs(peer) : 0
    return delayMs > 0 ? sleep(nodeManager.clock, delayMs) : download
  }

  async #admitSignedManifest(
    peer: string,
    manifest: BlockManifest,
    signature: Uint8Array,
    isOpen: () => boolean
  ): Promise<BlockDownload | undefined> {
    const { blocks } = this.#components.intake
    const { downloader, uploader } = this.#init.store
    const existingDownload = downloader.getDownload(manifest.key)
    if (existingDownload?.block.signature !== undefined || !this.#isNeeded(manifest)) return existingDownload
    if (!(await blocks.rules.verifyManifest(manifest.id, signature, peer))) {
      this.#rejections.charge(peer, 1)
      return undefined
    }
    // An old block's signature may still be valid, and the whole network would forward its chunks.
    if (await blocks.hasBlock(manifest.blockHash)) {
      this.#rejections.charge(peer, 1 + manifest.blockBytes / BYTES_PER_REJECTION)
      return undefined
    }
    if (!isOpen() || !this.#isNeeded(manifest)) return undefined
    const download = this.#getDownload(manifest, peer)
    download.block.signature = signature
    if (download.block.storedBytes > 0) uploader.announceChunks(download.block)
    return download
  }

  #isNeeded({ id, blockHash }: BlockManifest): boolean {
    return !this.#init.store.hasEnded(id) && !this.#init.store.hasEnded(blockHash)
  }

  #getDownload(manifest: BlockManifest, peer: string): BlockDownload {
    const { store } = this.#init
    const now = this.#components.nodeManager.clock.now()
    return store.downloader.getDownload(manifest.key) ?? store.startDownload(manifest, peer, now)
  }
}
