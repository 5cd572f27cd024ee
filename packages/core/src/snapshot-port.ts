/** The optional port by which a node serves snapshots of its state, and a new node starts from one. */
import type { Verdict } from './verdict.js'

export interface SnapshotInfo {
  /** The SHA-256 of the manifest. */
  id: Uint8Array
  /** The height and hash of the block whose state it holds. */
  height: number
  hash: Uint8Array
  /** The total size of its chunks. */
  bytes: number
}

/** Equal states have equal manifests. */
export interface SnapshotManifest extends SnapshotInfo {
  network: Uint8Array
  /** The block's cumulative weight. */
  weight: bigint
  /** The hashes of up to 256 ancestors, from the parent down. The genesis is not among them. */
  ancestors: Uint8Array[]
  chunkHashes: Uint8Array[]
}

/**
 * A snapshot is a manifest, its chunks, and an *anchor*: opaque bytes with the block itself and any proof, which may
 * differ between nodes. Each read returns `undefined` for a snapshot that the node does not have.
 */
export interface ChainSnapshots {
  /** Whether `verify` can authenticate a snapshot that is not pinned. */
  readonly canAuthenticate: boolean
  /** The snapshots on the best branch, highest first. */
  list(): SnapshotInfo[]
  readManifest(id: Uint8Array): Promise<Uint8Array | undefined>
  readAnchor(id: Uint8Array): Promise<Uint8Array | undefined>
  readChunk(id: Uint8Array, index: number): Promise<Uint8Array | undefined>
  /** Takes a snapshot at the head. */
  create?(): Promise<SnapshotInfo>
  /**
   * Runs before any chunk is fetched. Returns nothing if `anchor` belongs to `manifest`, and the snapshot is pinned or
   * the chain's rule authenticates it. `invalid` penalises the sender.
   */
  verify(manifest: Uint8Array, anchor: Uint8Array, options: { isPinned: boolean }): Promise<Verdict | undefined>
  /** Starts a download, or resumes it after a restart. It discards the chunks of any other. */
  stage(manifest: Uint8Array): Promise<StagedSnapshot>
}

export interface StagedSnapshot {
  /** The indexes of the chunks that were not yet stored when it was staged. */
  readonly missingChunks: readonly number[]
  /** The caller has checked `chunk` against the manifest. */
  writeChunk(index: number, chunk: Uint8Array): Promise<void>
  /**
   * Makes the snapshot's block the final head, with its state, in one step, and emits `head` with that block alone as
   * `connected`. Returns `invalid` if the rules reject the state, or `obsolete` if the head is no longer below the
   * snapshot, and then discards the chunks. After an exception it may be called again.
   */
  commit(anchor: Uint8Array, options?: { signal?: AbortSignal }): Promise<Verdict | undefined>
  /** Releases its resources, and keeps the chunks for the next `stage`. It may be called repeatedly. */
  close(): Promise<void>
}
