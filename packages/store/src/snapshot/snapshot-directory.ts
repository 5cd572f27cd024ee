import { randomUUID } from 'node:crypto'
import { mkdir, open, rename, rm } from 'node:fs/promises'
import { join } from 'node:path'
import {
  asError,
  ChainmeshError,
  equalBytes,
  hasCode,
  invalid,
  isRejection,
  refused,
  sha256,
  toHex
} from '@chainmesh/core'
import { decodeSnapshotManifest, encodeSnapshotManifest, guardErrorReporter, mapResult } from '@chainmesh/core/internal'
import { encodeEntries } from './entry-codec.js'
import { getFilePath, isMissingFileError, listFiles } from './file-names.js'
import { finishFile, SnapshotFile, toSnapshotInfo, writeChunk } from './snapshot-file.js'
import { StagedFile } from './staged-snapshot.js'
import type { SnapshotDirectoryInit, SnapshotSource } from './types.js'
import type { ChainSnapshots, MaybePromise, SnapshotInfo, SnapshotManifest, Verdict } from '@chainmesh/core'

/** A download has a whole interval to finish after the next snapshot appears. */
export const DEFAULT_RETAINED_SNAPSHOTS = 2

/** A slow download requests a chunk at least this often. */
const IN_USE_MS = 60_000

/** The `snapshots` port over a directory of files. The chain supplies the state, and applies a downloaded one. */
export class SnapshotDirectory implements ChainSnapshots {
  readonly canAuthenticate: boolean
  readonly #init: SnapshotDirectoryInit
  readonly #onError: (error: Error) => void
  /** Highest first. */
  #files: SnapshotFile[] = []
  readonly #chunkReadTimes = new WeakMap<SnapshotFile, number>()

  /** Deletes what a crash has left, and the snapshots whose blocks are not on the best branch. */
  static async open(init: SnapshotDirectoryInit): Promise<SnapshotDirectory> {
    const snapshots = new SnapshotDirectory(init)
    await snapshots.#loadFiles()
    return snapshots
  }

  private constructor(init: SnapshotDirectoryInit) {
    this.#init = init
    this.canAuthenticate = init.canAuthenticate ?? false
    this.#onError = guardErrorReporter(init.onError?.bind(init) ?? (error => console.error(error)))
  }

  list(): SnapshotInfo[] {
    return this.#files.map(({ manifest }) => toSnapshotInfo(manifest))
  }

  getManifest(id: Uint8Array): SnapshotManifest | undefined {
    return this.#findFile(id)?.manifest
  }

  async readManifest(id: Uint8Array): Promise<Uint8Array | undefined> {
    return this.#readFile(id, async file => file.readSection('manifest'))
  }

  async readAnchor(id: Uint8Array): Promise<Uint8Array | undefined> {
    return this.#readFile(id, async file => file.readSection('anchor'))
  }

  async readChunk(id: Uint8Array, index: number): Promise<Uint8Array | undefined> {
    return this.#readFile(id, async file => {
      this.#chunkReadTimes.set(file, performance.now())
      return file.manifest.chunkHashes[index] && file.readChunk(index)
    })
  }

  /** Stores a snapshot, and deletes the oldest beyond `retainSnapshots`. The event loop runs after each chunk. */
  async write(source: SnapshotSource, signal?: AbortSignal): Promise<SnapshotInfo> {
    const { directory, chain } = this.#init
    const temporaryPath = await this.createTemporaryPath()
    try {
      await using file = await open(temporaryPath, 'w')
      const chunkHashes: Uint8Array[] = []
      let bytes = 0
      for await (const chunk of encodeEntries(source.entries)) {
        signal?.throwIfAborted()
        await writeChunk(file, chunkHashes.push(sha256(chunk)) - 1, chunk)
        bytes += chunk.byteLength
      }
      const encoding = encodeSnapshotManifest({ ...source, network: chain.network, bytes, chunkHashes })
      const manifest = decodeSnapshotManifest(encoding)
      await finishFile(file, bytes, { manifest: encoding, genesis: await this.#readGenesis(), anchor: source.anchor })
      await this.#addFile(new SnapshotFile(temporaryPath, manifest))
      if (await this.#canServeSnapshot(manifest)) return toSnapshotInfo(manifest)
      const problem = `the block at height ${manifest.height} was disconnected while its snapshot was written`
      throw new ChainmeshError('NOT_ON_BEST_BRANCH', `${problem} to ${directory}`)
    } finally {
      await rm(temporaryPath, { force: true })
    }
  }

  /** A path that the next opening deletes. */
  async createTemporaryPath(): Promise<string> {
    await mkdir(this.#init.directory, { recursive: true })
    return join(this.#init.directory, `${randomUUID()}.temporary`)
  }

  async delete(id: Uint8Array): Promise<boolean> {
    const file = this.#findFile(id)
    if (file === undefined) return false
    this.#files = this.#files.filter(otherFile => otherFile !== file)
    await rm(file.path, { force: true })
    return true
  }

  /** Call it after a reorganisation. With a synchronous `hashAt`, `list` changes at once. */
  async deleteDisconnected(): Promise<void> {
    await Promise.all(
      this.#files.map(async ({ manifest }) =>
        mapResult(this.#canServeSnapshot(manifest), async canServe => canServe || this.delete(manifest.id))
      )
    )
  }

  async verify(encoding: Uint8Array, anchor: Uint8Array, options: { isPinned: boolean }): Promise<Verdict | undefined> {
    let manifest
    try {
      manifest = decodeSnapshotManifest(encoding)
    } catch (error) {
      return invalid('BAD_SNAPSHOT', asError(error).message)
    }
    if (!equalBytes(manifest.network, this.#init.chain.network))
      return invalid('BAD_SNAPSHOT', `the snapshot is of the network ${toHex(manifest.network)}`)
    if (!options.isPinned && !this.canAuthenticate)
      return refused('UNAUTHENTICATED', 'the snapshot is not pinned, and the chain has no rule that authenticates one')
    return this.#init.verify(manifest, anchor, options)
  }

  async stage(encoding: Uint8Array): Promise<StagedFile> {
    const { directory } = this.#init
    const manifest = decodeSnapshotManifest(encoding)
    const path = getFilePath(directory, manifest, 'partial')
    await mkdir(directory, { recursive: true })
    for (const other of await listFiles(directory, 'partial')) if (other.path !== path) await rm(other.path)
    return StagedFile.open({
      path,
      manifest,
      sections: { manifest: encoding, genesis: await this.#readGenesis() },
      restore: async (file, anchor, signal) => {
        const verdict = await this.#init.restore(manifest, anchor, file.getEntries(signal))
        // The chain has its state, so this cannot fail the call. The next opening tries again.
        if (verdict === undefined) await this.#addFile(file).catch(this.#onError)
        return verdict
      }
    })
  }

  async importFile(
    path: string,
    { id, signal }: { id?: Uint8Array | undefined; signal?: AbortSignal | undefined } = {}
  ): Promise<SnapshotInfo> {
    const file = await SnapshotFile.open(path)
    const { manifest } = file
    const { network } = this.#init.chain
    if (!equalBytes(manifest.network, network)) {
      const networks = `network ${toHex(manifest.network)}, expected ${toHex(network)}`
      throw new ChainmeshError('FOREIGN_NETWORK', `the snapshot in ${path} belongs to ${networks}`)
    }
    const requireNoVerdict = (verdict: Verdict | undefined): void => {
      if (verdict === undefined) return
      const reason = isRejection(verdict) ? `${verdict.code}: ${verdict.reason}` : verdict.outcome
      throw new ChainmeshError('SNAPSHOT_REJECTED', `cannot import the snapshot in ${path}: ${reason}`)
    }
    if (id !== undefined && !equalBytes(id, manifest.id))
      requireNoVerdict(refused('WRONG_ID', `its id is ${toHex(manifest.id)}, expected ${toHex(id)}`))
    const [encoding, anchor] = [await file.readSection('manifest'), await file.readSection('anchor')]
    requireNoVerdict(await this.verify(encoding, anchor, { isPinned: true }))
    const staged = await this.stage(encoding)
    try {
      for (const index of staged.missingChunks) {
        signal?.throwIfAborted()
        await staged.writeChunk(index, await file.readChunk(index))
      }
      requireNoVerdict(await staged.commit(anchor, { signal }))
    } catch (error) {
      await rm(getFilePath(this.#init.directory, manifest, 'partial'), { force: true })
      throw error
    } finally {
      await staged.close()
    }
    return toSnapshotInfo(manifest)
  }

  async #loadFiles(): Promise<void> {
    const { directory, chain } = this.#init
    for (const { path } of await listFiles(directory, 'temporary')) await rm(path, { recursive: true })
    // A download at or below the head is either obsolete, or was restored just before a crash.
    const downloads = (await listFiles(directory, 'partial')).filter(({ height }) => height <= chain.status().height)
    for (const { path } of [...(await listFiles(directory, 'snapshot')), ...downloads]) {
      const file = await SnapshotFile.open(path).catch(async (error: unknown) => {
        const isObsolete = path.endsWith('.partial')
        if (!isObsolete) this.#onError(asError(error))
        if (isObsolete || hasCode(error, 'BAD_SNAPSHOT')) await rm(path)
      })
      if (file !== undefined) await this.#addFile(file)
    }
  }

  /** Gives a complete file its final name. */
  async #addFile({ path, manifest }: SnapshotFile): Promise<void> {
    const { chain, directory, retainSnapshots = DEFAULT_RETAINED_SNAPSHOTS } = this.#init
    const file = new SnapshotFile(getFilePath(directory, manifest, 'snapshot'), manifest)
    await rename(path, file.path)
    this.#files = [file, ...this.#files.filter(otherFile => otherFile.path !== file.path)].sort(
      (left, right) => right.manifest.height - left.manifest.height
    )
    await this.deleteDisconnected()
    // A reorganisation could delete all newer ones than the highest final one, and a download gets one more interval.
    const finalFile = this.#files.find(({ manifest: { height } }) => height <= chain.status().finalized)
    for (const [index, oldFile] of this.#files.slice(retainSnapshots).entries()) {
      const isInUse = index === 0 && performance.now() - (this.#chunkReadTimes.get(oldFile) ?? -Infinity) < IN_USE_MS
      if (oldFile !== finalFile && !isInUse) await this.delete(oldFile.manifest.id)
    }
  }

  /** A damaged file is deleted, as peers would penalise this node for its chunks. */
  async #readFile(
    id: Uint8Array,
    read: (file: SnapshotFile) => Promise<Uint8Array | undefined>
  ): Promise<Uint8Array | undefined> {
    const file = this.#findFile(id)
    try {
      return file && (await read(file))
    } catch (error) {
      if (!isMissingFileError(error) && !hasCode(error, 'BAD_SNAPSHOT')) throw error
      if (await this.delete(id)) this.#onError(asError(error))
      return undefined
    }
  }

  #findFile(id: Uint8Array): SnapshotFile | undefined {
    return this.#files.find(({ manifest }) => equalBytes(manifest.id, id))
  }

  /** Whether its block is on the best branch, and every later block is stored. */
  #canServeSnapshot({ height, hash }: SnapshotInfo): MaybePromise<boolean> {
    if (height < this.#init.chain.status().lowest) return false
    return mapResult(this.#init.chain.hashAt(height), bestHash => bestHash !== undefined && equalBytes(bestHash, hash))
  }

  async #readGenesis(): Promise<Uint8Array> {
    const { chain } = this.#init
    return (await chain.get(chain.network))!
  }
}
