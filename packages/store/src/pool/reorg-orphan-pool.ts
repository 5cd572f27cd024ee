import { MultiMap } from '../multi-map.js'
import { ENTRY_BYTES, KEY_BYTES } from './entry.js'

/** A verified transaction to be readmitted to the pool. `key` and `body` are strings from `keyOf`. */
export interface ReadmissionCandidate {
  readonly key: string
  readonly body: string
  readonly sequence: number
  /** When it first became an orphan, so that retries do not extend its time to live. */
  readonly orphanedAt?: number
}

interface OrphanTx extends ReadmissionCandidate {
  readonly dependencies: readonly string[]
  readonly bytes: number
  readonly generation: number
  readonly addedAt: number
}

/**
 * Previously confirmed or pooled transactions that cannot be readmitted yet, after a reorganisation or an exception in
 * a rule. Each waits for a change to one of its dependencies: state keys, `provides` keys and nonces.
 */
export class ReorgOrphanPool {
  readonly #maxBytes: number
  readonly #ttlMs: number
  /** Oldest first. */
  readonly #byKey = new Map<string, OrphanTx>()
  readonly #byDependency = new MultiMap<string, OrphanTx>()
  #totalBytes = 0
  #generation = 0

  constructor(maxBytes: number, ttlMs: number) {
    this.#maxBytes = maxBytes
    this.#ttlMs = ttlMs
  }

  get size(): number {
    return this.#byKey.size
  }

  /**
   * A new orphan evicts older generations, but never its own. A generation is added parents first, so evicting its
   * oldest entries would keep only orphans that can never be readmitted.
   */
  startGeneration(): void {
    this.#generation++
  }

  add(candidate: ReadmissionCandidate, dependencies: readonly string[], now: number): void {
    const { key, body, sequence, orphanedAt = now } = candidate
    this.delete(key)
    const bytes = dependencies.reduce((sum, { length }) => sum + KEY_BYTES + length, ENTRY_BYTES + body.length)
    if (bytes > this.#maxBytes || now - orphanedAt >= this.#ttlMs) return
    for (const oldestOrphan of this.#totalBytes + bytes > this.#maxBytes ? this.#byKey.values() : []) {
      if (oldestOrphan.generation === this.#generation) return
      this.delete(oldestOrphan.key)
      if (this.#totalBytes + bytes <= this.#maxBytes) break
    }
    const orphan = { key, body, sequence, orphanedAt, dependencies, bytes, generation: this.#generation, addedAt: now }
    this.#byKey.set(key, orphan)
    for (const dependency of dependencies) this.#byDependency.add(dependency, orphan)
    this.#totalBytes += bytes
  }

  get oldestAddedAt(): number {
    return this.#byKey.values().next().value?.addedAt ?? Infinity
  }

  /** Deletes the orphans that were added at or before `cutoff`. */
  deleteExpired(cutoff: number): void {
    for (const { key, addedAt } of this.#byKey.values()) {
      if (addedAt > cutoff) break
      this.delete(key)
    }
  }

  delete(key: string): void {
    const orphan = this.#byKey.get(key)
    if (orphan === undefined) return
    this.#byKey.delete(key)
    for (const dependency of orphan.dependencies) this.#byDependency.delete(dependency, orphan)
    this.#totalBytes -= orphan.bytes
  }

  /** Removes and returns the orphans that wait for `dependency`. */
  takeDependants(dependency: string): ReadmissionCandidate[] {
    const orphans = [...this.#byDependency.get(dependency)]
    for (const { key } of orphans) this.delete(key)
    return orphans
  }
}
