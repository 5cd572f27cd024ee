import type {
  Chain,
  ChainSnapshots,
  Invalid,
  MaybePromise,
  Rejection,
  SnapshotInfo,
  SnapshotManifest,
  Verdict
} from '@chainmesh/core'

export type StateEntry = [key: Uint8Array, value: Uint8Array]

export interface SnapshotEntries extends AsyncIterable<StateEntry> {
  /** The same entries, a chunk at a time, as for one database transaction each. Read all of a batch before the next. */
  readBatches(): AsyncIterable<Iterable<StateEntry>>
}

/** A snapshot as a chain's rules see it. */
export interface OfferedSnapshot extends SnapshotManifest {
  /** The block at `height`. It has passed `verifyBlock`, and has the manifest's `hash`. */
  block: Uint8Array
  /** What `getSnapshotProof` returned on the node that took or serves it. Empty if that gave nothing. */
  proof: Uint8Array
}

/** Optional rules by which a node trusts a snapshot that its operator has not pinned. Each may return a promise. */
export interface SnapshotRules {
  /**
   * Returns nothing if the snapshot is authentic: its `proof` signs its `id`, or else its block is certainly final at
   * that height and weight, and `verifySnapshotState` binds the state to it. It runs before any chunk is fetched.
   */
  verifySnapshot?(snapshot: OfferedSnapshot): MaybePromise<Rejection | undefined | void>
  /** Checks the downloaded state, in ascending order of keys, as against a state root. It runs before any is applied. */
  verifySnapshotState?(
    snapshot: OfferedSnapshot,
    entries: AsyncIterable<StateEntry>
  ): MaybePromise<Invalid | undefined | void>
  /** Called whenever a peer asks for a snapshot. If it returns nothing, the proof that came with the snapshot is sent. */
  getSnapshotProof?(snapshot: SnapshotManifest): MaybePromise<Uint8Array | undefined>
}

export interface StoreSnapshots extends ChainSnapshots {
  /** Takes a snapshot at the head, in the background. A reorganisation that disconnects its block deletes it. */
  create(): Promise<SnapshotInfo>
  /** Returns false if there is no such snapshot. */
  delete(id: Uint8Array): Promise<boolean>
  /**
   * Starts from a file of `exportSnapshot`, which the caller trusts; `id` pins it. Rejects with `BAD_SNAPSHOT`,
   * `FOREIGN_NETWORK` or `SNAPSHOT_REJECTED`.
   */
  importFile(
    path: string,
    options?: { id?: Uint8Array | undefined; signal?: AbortSignal | undefined }
  ): Promise<SnapshotInfo>
}

export interface SnapshotDirectoryInit {
  /** Created with the first snapshot. The caller must keep other processes from writing to it. */
  directory: string
  chain: Pick<Chain, 'network' | 'status' | 'hashAt' | 'get'>
  /** How many are kept, highest first. @default 2 */
  retainSnapshots?: number | undefined
  /** Whether `verify` can authenticate a snapshot that is not pinned. Otherwise it never gets one. @default false */
  canAuthenticate?: boolean | undefined
  /** Returns nothing if `anchor` belongs to `manifest`, and, unless `isPinned`, the snapshot is authentic. */
  verify(
    manifest: SnapshotManifest,
    anchor: Uint8Array,
    options: { isPinned: boolean }
  ): MaybePromise<Verdict | undefined>
  /** Does what `StagedSnapshot.commit` says. `entries` is in ascending order of keys, and may be read repeatedly. */
  restore(manifest: SnapshotManifest, anchor: Uint8Array, entries: SnapshotEntries): Promise<Verdict | undefined>
  /** Receives the failures that no call reports, such as a damaged file. @default console.error */
  onError?(error: Error): unknown
}

/** The state at one block. Equal arguments, apart from `anchor`, give equal snapshots. */
export interface SnapshotSource extends Pick<SnapshotManifest, 'height' | 'hash' | 'weight' | 'ancestors'> {
  anchor: Uint8Array
  /** In ascending order of keys, which have 1 to 1,024 bytes. */
  entries: Iterable<StateEntry> | AsyncIterable<StateEntry>
}

export interface SnapshotFileInfo extends SnapshotInfo {
  network: Uint8Array
  genesis: Uint8Array
}
