import { join } from 'node:path'
import { ChainmeshError, refused } from '@chainmesh/core'
import { createChainClosedError } from '../chain/staged-table.js'
import { parseRuleResult } from '../rule-results.js'
import { checkAnchor, decodeAnchor, encodeAnchor } from './anchor.js'
import { SNAPSHOT_DIRECTORY } from './file-names.js'
import { findObstacle, loadSpareState, stageRestoredChain } from './restore-snapshot.js'
import { SnapshotDirectory } from './snapshot-directory.js'
import { SnapshotTaker } from './snapshot-taker.js'
import type { SnapshotTakerInit } from './snapshot-taker.js'
import type { SnapshotDirectoryInit, SnapshotEntries, StoreSnapshots } from './types.js'
import type { DecodedBlock } from '../chain/block-decoder.js'
import type { Head, SnapshotInfo, SnapshotManifest, StagedSnapshot, Verdict } from '@chainmesh/core'

export interface LmdbSnapshotsInit extends Omit<SnapshotTakerInit, 'files' | 'signal'> {
  directory: string
  chain: SnapshotTakerInit['chain'] & SnapshotDirectoryInit['chain']
  /** Runs `task` as the only writer. It may commit anything. */
  runExclusive<Result>(task: () => Promise<Result>): Promise<Result>
  onRestored(head: Head, block: DecodedBlock): void
}

/** The store's `snapshots`: its files, its rules, and the taking and restoring of its state. */
export class LmdbSnapshots implements StoreSnapshots {
  readonly canAuthenticate: boolean
  taker!: SnapshotTaker
  #files!: SnapshotDirectory
  readonly #init: LmdbSnapshotsInit
  readonly #closeController = new AbortController()

  static async open(init: LmdbSnapshotsInit): Promise<LmdbSnapshots> {
    const snapshots = new LmdbSnapshots(init)
    const files = (snapshots.#files = await SnapshotDirectory.open({
      directory: join(init.directory, SNAPSHOT_DIRECTORY),
      chain: init.chain,
      retainSnapshots: init.settings.retainSnapshots,
      canAuthenticate: snapshots.canAuthenticate,
      verify: snapshots.#verifySnapshot.bind(snapshots),
      restore: snapshots.#restoreSnapshot.bind(snapshots),
      onError: init.onError
    }))
    snapshots.taker = new SnapshotTaker({ ...init, files, signal: snapshots.#closeController.signal })
    return snapshots
  }

  private constructor(init: LmdbSnapshotsInit) {
    this.#init = init
    this.canAuthenticate = init.rules.verifySnapshot !== undefined
  }

  list(): SnapshotInfo[] {
    return this.#files.list()
  }

  async create(): Promise<SnapshotInfo> {
    this.#closeController.signal.throwIfAborted()
    return this.taker.takeAtHead()
  }

  async delete(id: Uint8Array): Promise<boolean> {
    return this.#getOpenFiles().delete(id)
  }

  async readManifest(id: Uint8Array): Promise<Uint8Array | undefined> {
    return this.#getOpenFiles().readManifest(id)
  }

  async readChunk(id: Uint8Array, index: number): Promise<Uint8Array | undefined> {
    return this.#getOpenFiles().readChunk(id, index)
  }

  async readAnchor(id: Uint8Array): Promise<Uint8Array | undefined> {
    const manifest = this.#files.getManifest(id)
    const encoding = await this.#getOpenFiles().readAnchor(id)
    const proof = encoding && (await this.#init.rules.getSnapshotProof?.(manifest!))
    if (proof === undefined) return encoding
    if (proof instanceof Uint8Array) return encodeAnchor({ ...decodeAnchor(encoding!)!, proof })
    throw new ChainmeshError('BAD_RULES', `getSnapshotProof must return a Uint8Array or undefined, not ${typeof proof}`)
  }

  async verify(manifest: Uint8Array, anchor: Uint8Array, options: { isPinned: boolean }): Promise<Verdict | undefined> {
    return this.#getOpenFiles().verify(manifest, anchor, options)
  }

  async stage(manifest: Uint8Array): Promise<StagedSnapshot> {
    return this.#getOpenFiles().stage(manifest)
  }

  async importFile(...parameters: Parameters<StoreSnapshots['importFile']>): Promise<SnapshotInfo> {
    return this.#getOpenFiles().importFile(...parameters)
  }

  /** Ends the taking or restoring of a snapshot at its next chunk. */
  async close(): Promise<void> {
    this.#closeController.abort(createChainClosedError())
    await this.taker.stop()
  }

  #getOpenFiles(): SnapshotDirectory {
    this.#closeController.signal.throwIfAborted()
    return this.#files
  }

  async #verifySnapshot(
    manifest: SnapshotManifest,
    encoding: Uint8Array,
    { isPinned }: { isPinned: boolean }
  ): Promise<Verdict | undefined> {
    const { chain, db, rules } = this.#init
    const anchor = await checkAnchor(this.#init, manifest, encoding)
    if ('outcome' in anchor) return anchor
    const obstacle = findObstacle(db, chain, manifest, anchor)
    if (obstacle !== undefined || isPinned) return obstacle
    let hasReadProof = false
    const result = await rules.verifySnapshot!({
      ...manifest,
      block: anchor.block.block,
      get proof() {
        hasReadProof = true
        return anchor.proof
      }
    })
    const verdict = parseRuleResult('verifySnapshot', result, ['invalid', 'refused', 'obsolete'])
    // An honest peer that took the snapshot itself may have no proof for it.
    const lacksProof = hasReadProof && anchor.proof.byteLength === 0
    return lacksProof && verdict?.outcome === 'invalid'
      ? refused('UNAUTHENTICATED', 'the peer has no proof of its snapshot')
      : verdict
  }

  async #restoreSnapshot(
    manifest: SnapshotManifest,
    encoding: Uint8Array,
    entries: SnapshotEntries
  ): Promise<Verdict | undefined> {
    const { chain, db, rules } = this.#init
    const anchor = await checkAnchor(this.#init, manifest, encoding)
    if ('outcome' in anchor) return anchor
    const snapshot = { ...manifest, block: anchor.block.block, proof: anchor.proof }
    const result = await rules.verifySnapshotState?.(snapshot, entries)
    const verdict = parseRuleResult('verifySnapshotState', result, ['invalid'])
    if (verdict !== undefined) return verdict
    return this.#init.runExclusive(async () => {
      const obstacle = findObstacle(db, chain, manifest, anchor)
      if (obstacle !== undefined) return obstacle
      await loadSpareState(db, entries, this.#closeController.signal)
      const head = stageRestoredChain(this.#init, manifest, anchor)
      await db.commit(() => this.#init.onRestored(head, anchor.block))
      await db.flush()
      return undefined
    })
  }
}
