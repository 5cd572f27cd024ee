import { early, fromKey, keyOf, refused } from '@chainmesh/core'
import Denque from 'denque'
import { copyBytes } from '../copy-bytes.js'
import { createMalformedVerdict } from '../verify/run-checks.js'
import { MAX_ANCESTOR_BYTES, MAX_ANCESTORS } from './header-reader.js'
import { createFinalityConflict, INVALIDATED } from './fork-verdicts.js'
import { checkCheckpoint, runCheckHeader } from './header-checks.js'
import { getPositionKey, getPositionWeight } from './position-record.js'
import type { BlockLink, HeaderBranch, Verdict } from '@chainmesh/core'
import type { BlockPosition } from './position-record.js'
import type { AncestorReader } from './header-reader.js'
import type { ChainDatabase } from './database.js'
import type { ChainSettings } from './chain-settings.js'
import type { ChainContext } from './tip-block.js'

export interface HeaderBranchContext extends ChainContext {
  settings: ChainSettings
}

/** A peer chooses the size of its headers, so this is a verdict on them and not a local failure. */
class AncestorDroppedError extends Error {}

/** The position of a committed block, on any branch. */
export function findPublishedBlock(db: ChainDatabase, key: string): BlockPosition | undefined {
  const height = db.heights.getPublishedValue(key)
  if (height !== undefined) return { key, height, weight: getPositionWeight(db.positions.getPublishedValue(height)!) }
  const sideHeader = db.sideHeaders.getPublishedValue(key)
  return sideHeader && { key, height: sideHeader[1], weight: BigInt(`0x${sideHeader[2]}`) }
}

/** Checks headers above a stored block. It keeps only the latest, and reads older ancestors from the store. */
export class StoreHeaderBranch implements HeaderBranch {
  readonly #context: HeaderBranchContext
  readonly #base: BlockPosition
  readonly #recentHeaders = new Denque<Uint8Array>()
  #recentBytes = 0
  #tip: BlockPosition

  constructor(context: HeaderBranchContext, base: BlockPosition) {
    this.#context = context
    this.#base = this.#tip = base
  }

  get tip(): HeaderBranch['tip'] {
    const { key, height, weight } = this.#tip
    return { height, hash: copyBytes(fromKey(key)), weight }
  }

  extend(headers: Uint8Array[], links?: BlockLink[]): Verdict | undefined {
    const { db, decoder, headerReader } = this.#context
    // The chain may have reorganised since the last call.
    if (findPublishedBlock(db, this.#base.key) === undefined) return early(fromKey(this.#base.key))
    if (this.#isInvalidated(this.#base.key)) return INVALIDATED
    const finalized = db.meta.getPublishedValue('finalized') ?? 0
    // Its ancestors may be pruned.
    if (this.#base.height < (db.meta.getPublishedValue('lowest') ?? 0))
      return createFinalityConflict(this.#base.height, finalized)
    const readStoredHeader = headerReader.createAncestorReader(this.#base, 'getPublishedValue')
    const readAncestor: AncestorReader = height =>
      height <= this.#base.height ? readStoredHeader(height) : this.#getRecentHeader(height)

    for (const [index, header] of headers.entries()) {
      const link = links?.[index] ?? decoder.decodeLink(header)
      if (link === undefined) return createMalformedVerdict('header')
      if (keyOf(link.parent) !== this.#tip.key) return early(copyBytes(link.parent))
      const key = keyOf(link.hash)
      const verdict = this.#checkFork(key, finalized) ?? this.#checkHeader(header, readAncestor)
      if (verdict !== undefined) return verdict
      this.#appendHeader(key, header)
    }
    return undefined
  }

  #checkFork(key: string, finalized: number): Verdict | undefined {
    const { db, settings } = this.#context
    const height = this.#tip.height + 1
    if (height <= finalized && getPositionKey(db.positions.getPublishedValue(height)!) !== key)
      return createFinalityConflict(height - 1, finalized)
    return this.#isInvalidated(key) ? INVALIDATED : checkCheckpoint(settings.checkpoints, height, key)
  }

  #checkHeader(header: Uint8Array, readAncestor: AncestorReader): Verdict | undefined {
    try {
      return runCheckHeader(this.#context.rules, header, this.#tip.height + 1, readAncestor)
    } catch (error) {
      if (error instanceof AncestorDroppedError) return refused('HEADERS_TOO_LARGE', error.message)
      throw error
    }
  }

  #isInvalidated(key: string): boolean {
    return this.#context.db.overrides.getPublishedValue(key) === 'invalid'
  }

  #getRecentHeader(height: number): Uint8Array {
    const index = this.#recentHeaders.length - 1 - (this.#tip.height - height)
    if (index >= 0) return this.#recentHeaders.peekAt(index)!
    throw new AncestorDroppedError(`the headers from height ${height} on exceed ${MAX_ANCESTOR_BYTES} bytes`)
  }

  #appendHeader(key: string, header: Uint8Array): void {
    const height = this.#tip.height + 1
    this.#tip = { key, height, weight: this.#tip.weight + this.#context.decoder.getWeight(header, height) }
    this.#recentHeaders.push(copyBytes(header))
    this.#recentBytes += header.byteLength
    while (this.#recentHeaders.length > MAX_ANCESTORS || this.#recentBytes > MAX_ANCESTOR_BYTES)
      this.#recentBytes -= this.#recentHeaders.shift()!.byteLength
  }
}
