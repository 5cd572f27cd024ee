import { equalBytes, invalid, keyOf, obsolete, refused, sha256 } from '@chainmesh/core'
import {
  concatBytes,
  decodeSnapshotManifest,
  encodeSnapshotManifest,
  SNAPSHOT_ANCESTORS,
  SNAPSHOT_CHUNK_BYTES
} from '@chainmesh/core/internal'
import { decodeBlockTxs, linkBlock } from './blocks.js'
import { detachFromFrame } from './detach-from-frame.js'
import type {
  ChainBlock,
  ChainSnapshots,
  Head,
  SnapshotInfo,
  SnapshotManifest,
  StagedSnapshot,
  Verdict
} from '@chainmesh/core'

export interface MemorySnapshotsInit {
  /** Takes a snapshot at each multiple of this height, once it is final. Off by default. */
  interval?: number
  /** @default 2 */
  retainCount?: number
  /** @default 600000, which is three chunks */
  stateBytes?: number
  /** Authenticates a snapshot that is not pinned, by returning nothing. */
  verifySnapshot?: (manifest: SnapshotManifest) => Verdict | undefined
  /** Checks the downloaded state, as against a state root. */
  verifyState?: (manifest: SnapshotManifest, state: Uint8Array) => Verdict | undefined
}

/** What the snapshots need from their chain. */
interface SnapshotChain {
  network: Uint8Array
  status(): Head
  hashAt(height: number): Uint8Array | undefined
  get(hash: Uint8Array): Uint8Array | undefined
  restoreHead(block: ChainBlock, ancestors: Uint8Array[]): void
}

interface StoredSnapshot {
  manifest: SnapshotManifest
  encoding: Uint8Array
  anchor: Uint8Array
  chunks: Uint8Array[]
}

/** The state and the snapshots of a `MemoryChain`. Each block of the best branch is XORed into the state by its hash. */
export class MemorySnapshots implements ChainSnapshots {
  readonly canAuthenticate: boolean
  /** The state at the head. Change it before `create` to make a false snapshot. */
  state: Uint8Array
  readonly #chain: SnapshotChain
  readonly #init: MemorySnapshotsInit
  /** Highest first. */
  #snapshots: StoredSnapshot[] = []
  #staged: { key: string; chunks: Uint8Array[] } | undefined
  #lastDueHeight: number = 0

  constructor(chain: SnapshotChain, init: MemorySnapshotsInit) {
    this.#chain = chain
    this.#init = init
    this.canAuthenticate = init.verifySnapshot !== undefined
    this.state = new Uint8Array(init.stateBytes ?? 600_000)
    // Makes the chunks differ.
    for (let index = 0; index * SNAPSHOT_CHUNK_BYTES < this.state.length; index++)
      this.state[index * SNAPSHOT_CHUNK_BYTES] = index
  }

  list(): SnapshotInfo[] {
    return this.#snapshots
      .map(({ manifest: { id, height, hash, bytes } }) => ({ id, height, hash, bytes }))
      .filter(({ height, hash }) => equalBytes(this.#chain.hashAt(height) ?? new Uint8Array(), hash))
  }

  async readManifest(id: Uint8Array): Promise<Uint8Array | undefined> {
    return this.#findSnapshot(id)?.encoding
  }

  async readAnchor(id: Uint8Array): Promise<Uint8Array | undefined> {
    return this.#findSnapshot(id)?.anchor
  }

  async readChunk(id: Uint8Array, index: number): Promise<Uint8Array | undefined> {
    return this.#findSnapshot(id)?.chunks[index]
  }

  async create(): Promise<SnapshotInfo> {
    const { id, height, hash, bytes } = this.#takeSnapshot(this.#chain.status().height)
    return { id, height, hash, bytes }
  }

  delete(id: Uint8Array): void {
    this.#snapshots = this.#snapshots.filter(({ manifest }) => !equalBytes(manifest.id, id))
  }

  async verify(encoding: Uint8Array, anchor: Uint8Array, options: { isPinned: boolean }): Promise<Verdict | undefined> {
    const manifest = decodeSnapshotManifest(encoding)
    if (!equalBytes(manifest.network, this.#chain.network))
      return invalid('FOREIGN_NETWORK', 'the snapshot is of another network')
    if (decodeBlockTxs(anchor) === undefined || !equalBytes(linkBlock(anchor)!.hash, manifest.hash))
      return invalid('BAD_SNAPSHOT', "the anchor is not the manifest's block")
    if (options.isPinned) return undefined
    const { verifySnapshot } = this.#init
    return verifySnapshot ? verifySnapshot(manifest) : refused('SNAPSHOT_REJECTED', 'the chain has no verifySnapshot')
  }

  async stage(encoding: Uint8Array): Promise<StagedSnapshot> {
    const manifest = decodeSnapshotManifest(encoding)
    if (this.#staged?.key !== keyOf(manifest.id)) this.#staged = { key: keyOf(manifest.id), chunks: [] }
    const { chunks } = this.#staged
    return {
      missingChunks: [...manifest.chunkHashes.keys()].filter(index => chunks[index] === undefined),
      writeChunk: async (index, chunk) => void (chunks[index] = detachFromFrame(chunk)),
      commit: async anchor => this.#commitSnapshot({ manifest, encoding, anchor, chunks }),
      close: async () => {}
    }
  }

  /** The chain calls it with the blocks that it has connected or disconnected. */
  applyBlocks(blocks: readonly ChainBlock[]): void {
    for (const { hash } of blocks) toggleBlock(this.state, hash)
  }

  /** The chain calls it after its head has changed. */
  takeDueSnapshot(): void {
    const { interval } = this.#init
    const { finalized } = this.#chain.status()
    const dueHeight = interval === undefined ? 0 : finalized - (finalized % interval)
    if (dueHeight <= this.#lastDueHeight) return
    this.#lastDueHeight = dueHeight
    this.#takeSnapshot(dueHeight)
  }

  #takeSnapshot(height: number): SnapshotManifest {
    const chain = this.#chain
    const state = this.state.slice()
    for (let undone = chain.status().height; undone > height; undone--) toggleBlock(state, chain.hashAt(undone)!)
    const chunks = Array.from({ length: Math.ceil(state.length / SNAPSHOT_CHUNK_BYTES) }, (_, index) =>
      state.subarray(index * SNAPSHOT_CHUNK_BYTES, (index + 1) * SNAPSHOT_CHUNK_BYTES)
    )
    const hash = chain.hashAt(height)!
    const ancestorCount = Math.min(height - 1, SNAPSHOT_ANCESTORS)
    const encoding = encodeSnapshotManifest({
      network: chain.network,
      height,
      hash,
      weight: BigInt(height),
      bytes: state.length,
      ancestors: Array.from({ length: ancestorCount }, (_, index) => chain.hashAt(height - 1 - index)!),
      chunkHashes: chunks.map(chunk => sha256(chunk))
    })
    const manifest = decodeSnapshotManifest(encoding)
    this.#addSnapshot({ manifest, encoding, anchor: chain.get(hash)!, chunks })
    return manifest
  }

  #commitSnapshot(snapshot: StoredSnapshot): Verdict | undefined {
    const { manifest, anchor, chunks } = snapshot
    const { height, ancestors } = manifest
    const state = new Uint8Array(concatBytes(chunks))
    this.#staged = undefined
    if (this.#chain.status().height >= height) return obsolete('SNAPSHOT_REJECTED', `the head has reached ${height}`)
    const verdict = this.#init.verifyState?.(manifest, state)
    if (verdict !== undefined) return verdict
    this.state = state
    this.#lastDueHeight = height
    this.#snapshots = [snapshot]
    this.#chain.restoreHead({ ...linkBlock(anchor)!, height, block: anchor, txs: decodeBlockTxs(anchor)! }, ancestors)
    return undefined
  }

  #addSnapshot(snapshot: StoredSnapshot): void {
    this.delete(snapshot.manifest.id)
    this.#snapshots = [snapshot, ...this.#snapshots]
      .sort((a, b) => b.manifest.height - a.manifest.height)
      .slice(0, this.#init.retainCount ?? 2)
  }

  #findSnapshot(id: Uint8Array): StoredSnapshot | undefined {
    return this.#snapshots.find(({ manifest }) => equalBytes(manifest.id, id))
  }
}

function toggleBlock(state: Uint8Array, hash: Uint8Array): void {
  const offset = (hash[0]! << 16) | (hash[1]! << 8) | hash[2]!
  hash.forEach((byte, index) => (state[(offset + index) % state.length]! ^= byte))
}
