import { keyOf } from '@chainmesh/core'
import { NEXT_HEAD } from './pool-chain.js'
import type { MaybePromise } from '@chainmesh/core'
import type { PoolContents } from './contents.js'
import type { PoolEntry } from './entry.js'
import type { PoolChain } from './pool-chain.js'
import type { PendingAccount, PoolReader, RuleState } from './types.js'

const NO_KEYS: readonly string[] = []
const NEXT_HEAD_ONLY: readonly string[] = [NEXT_HEAD]

/** The `state` argument of a rule. It records the keys, so that the rule runs again only when one of them changes. */
export class StateRecorder implements RuleState {
  /** An exception from the state or the pool is a local failure, even in a rule whose own exceptions are not. */
  failure: { error: unknown } | undefined
  isUsed: boolean = false
  readonly #chain: PoolChain
  #keys: string[] | undefined

  constructor(chain: PoolChain) {
    this.#chain = chain
  }

  get(key: Uint8Array): Uint8Array | undefined {
    this.isUsed = true
    if (this.#chain.isStore) this.watch(key)
    return this.recordFailure(() => this.#chain.state.get(key))
  }

  watch(key: Uint8Array): void {
    ;(this.#keys ??= []).push(keyOf(key))
  }

  /** With `mayReadStorage`, a rule that named no key may have read what the pool cannot observe. */
  getReads(mayReadStorage: boolean): readonly string[] {
    return this.#keys ?? (mayReadStorage ? NEXT_HEAD_ONLY : NO_KEYS)
  }

  recordFailure<Result>(read: () => Result): Result {
    try {
      return read()
    } catch (error) {
      this.failure = { error }
      throw error
    }
  }
}

export interface RecorderContext {
  contents: PoolContents
  chain: PoolChain
  getPendingAccount: (account: Uint8Array) => MaybePromise<PendingAccount>
}

/**
 * The `pool` argument of a rule. It records the parents that the rule finds.
 * Its methods are getters, so that they may be destructured, and cost nothing unless used.
 */
export class PoolRecorder implements PoolReader<MaybePromise<PendingAccount>> {
  parents: Set<PoolEntry> | undefined
  /** The keys for which `provider` found nothing. */
  missingKeys: string[] | undefined
  readonly #context: RecorderContext
  readonly #state: StateRecorder
  readonly #visibleEntries: ReadonlySet<PoolEntry> | undefined
  /** The pool's `addedCount` at the first read that any new entry could change. */
  #addedCount: number | undefined

  /** If `visibleEntries` is given, `provider` finds only those. */
  constructor(context: RecorderContext, state: StateRecorder, visibleEntries: ReadonlySet<PoolEntry> | undefined) {
    this.#context = context
    this.#state = state
    this.#visibleEntries = visibleEntries
  }

  get provider(): PoolReader['provider'] {
    return key => {
      this.#state.isUsed = true
      const providedKey = keyOf(key)
      const provider = this.#findProvider(providedKey)
      if (provider === undefined) (this.missingKeys ??= []).push(providedKey)
      else (this.parents ??= new Set()).add(provider)
      return provider?.tx
    }
  }

  get getSpender(): PoolReader['getSpender'] {
    return key => {
      this.#addedCount ??= this.#context.contents.addedCount
      return this.#context.contents.spenders.get(keyOf(key))?.tx
    }
  }

  get isConfirmed(): PoolReader['isConfirmed'] {
    return id => this.#state.recordFailure(() => this.#context.chain.isConfirmed(keyOf(id)))
  }

  get pending(): RecorderContext['getPendingAccount'] {
    return account => {
      this.#addedCount ??= this.#context.contents.addedCount
      return this.#state.recordFailure(() => this.#context.getPendingAccount(account))
    }
  }

  /** Whether a read would give another result now. */
  isStale(): boolean {
    const { contents } = this.#context
    return (
      (this.#addedCount ?? contents.addedCount) !== contents.addedCount ||
      this.parents?.values().some(parent => !contents.hasEntry(parent) && !contents.reserve.hasEntry(parent)) ===
        true ||
      this.missingKeys?.some(key => this.#findProvider(key) !== undefined) === true
    )
  }

  #findProvider(key: string): PoolEntry | undefined {
    for (const provider of this.#context.contents.providers.get(key))
      if (this.#visibleEntries?.has(provider) !== false) return provider
    return this.#visibleEntries === undefined ? this.#context.contents.reserve.findProvider(key) : undefined
  }
}
