import { LABEL_COUNT } from './wire.js'
import type { Random } from '@chainmesh/core'

// A label that is unused for this long can be reassigned to a new path.
const IDLE_TIMEOUT_MS = 20_000

// After a mismatch, an alias needs this many consecutive matches, which a label shared by several paths rarely gets.
const MATCHES_AFTER_MISMATCH = 4

/** The label translation for one source of items: an inbound channel, or the local node. Indexed by remote label. */
export class LabelMap {
  readonly localLabels: Uint8Array = new Uint8Array(LABEL_COUNT)
  /** An entry is valid while this equals the local label's generation, which is never 0. */
  readonly generations: Uint32Array = new Uint32Array(LABEL_COUNT)
  /** The matches that an alias needs before it is used. */
  readonly requiredMatchCounts: Uint8Array = new Uint8Array(LABEL_COUNT)
}

/**
 * Assigns a distinct label to the items of each entry point while labels are available. After that, only paths from the
 * same link share a label, as their latencies are correlated. Labels are random, so they reveal nothing about the
 * previous hop.
 *
 * The remote labels under which several peers offer one item are aliases of one local label. A change of route
 * therefore keeps the local label, and the routes of all later hops stay valid.
 */
export class LabelAllocator {
  readonly #random: Random
  /** The source that last delivered an item under each label. */
  readonly #owners: Array<LabelMap | undefined> = Array.from({ length: LABEL_COUNT })
  readonly #usedAt = new Float64Array(LABEL_COUNT).fill(-Infinity)
  /** Incremented when a label is reassigned, which invalidates its entries in all maps. */
  readonly #generations = new Uint32Array(LABEL_COUNT).fill(1)
  readonly #isNew = new Uint8Array(LABEL_COUNT)

  constructor(random: Random) {
    this.#random = random
  }

  /** Returns the label of an item that the source of `labelMap` has delivered first. */
  getLocalLabel(labelMap: LabelMap, remoteLabel: number, now: number): number {
    if (!this.#hasEntry(labelMap, remoteLabel) || labelMap.requiredMatchCounts[remoteLabel]! > 0) {
      this.#setEntry(labelMap, remoteLabel, this.#allocateLabel(labelMap, now))
      labelMap.requiredMatchCounts[remoteLabel] = 0
    }
    const label = labelMap.localLabels[remoteLabel]!
    this.#owners[label] = labelMap
    this.#usedAt[label] = now
    return label
  }

  /** Records that the source of `labelMap` has offered a known item, whose local label is `label`. */
  recordAlias(labelMap: LabelMap, remoteLabel: number, label: number): void {
    const { localLabels, requiredMatchCounts } = labelMap
    const previousLabel = localLabels[remoteLabel]!
    if (!this.#hasEntry(labelMap, remoteLabel)) {
      this.#setEntry(labelMap, remoteLabel, label)
    } else if (previousLabel === label) {
      if (requiredMatchCounts[remoteLabel]! > 0) requiredMatchCounts[remoteLabel]!--
    } else if (this.#owners[previousLabel] !== labelMap) {
      this.#setEntry(labelMap, remoteLabel, label)
      requiredMatchCounts[remoteLabel] = MATCHES_AFTER_MISMATCH
    }
  }

  /** Returns true once after each assignment of `label` to a new path, for which no peer has a route yet. */
  takeIsNew(label: number): boolean {
    const isNew = this.#isNew[label] === 1
    this.#isNew[label] = 0
    return isNew
  }

  #hasEntry({ localLabels, generations }: LabelMap, remoteLabel: number): boolean {
    return generations[remoteLabel] === this.#generations[localLabels[remoteLabel]!]
  }

  #setEntry({ localLabels, generations }: LabelMap, remoteLabel: number, label: number): void {
    localLabels[remoteLabel] = label
    generations[remoteLabel] = this.#generations[label]!
  }

  /** Prefers the least recently used label, so that an infrequent path keeps its routes while others are unused. */
  #allocateLabel(labelMap: LabelMap, now: number): number {
    const usedAt = this.#usedAt
    const startLabel = Math.floor(this.#random() * LABEL_COUNT)
    let oldestOwnedLabel: number | undefined
    let oldestLabel = startLabel
    for (let offset = 0; offset < LABEL_COUNT; offset++) {
      const label = (startLabel + offset) % LABEL_COUNT
      if (usedAt[label]! < usedAt[oldestLabel]!) oldestLabel = label
      if (this.#owners[label] !== labelMap) continue
      if (oldestOwnedLabel === undefined || usedAt[label]! < usedAt[oldestOwnedLabel]!) oldestOwnedLabel = label
    }
    const isIdle = now - usedAt[oldestLabel]! > IDLE_TIMEOUT_MS
    if (!isIdle && oldestOwnedLabel !== undefined) return oldestOwnedLabel
    this.#generations[oldestLabel]!++
    this.#isNew[oldestLabel] = Number(isIdle)
    return oldestLabel
  }
}
