import { equalBytes, keyOf } from '@chainmesh/core'
import { PeerRateLimiter } from '@chainmesh/core/internal'
import { LRUCache } from 'lru-cache'
import type { ForwardingRuleCaller } from './forwarding-rule-caller.js'
import type { ValidationInput } from './item-validator.js'
import type { BlockLink, Chain, Clock, Invalid } from '@chainmesh/core'

// A producer that equivocates can make the whole network download and execute this many blocks for one parent.
const MAX_BLOCKS_PER_PARENT = 2

// The copies of a block arrive close together, so small caches suffice.
const CACHE_SIZE = 1024

// A precheck that gives another verdict here may have passed at the sender, whose head or clock differs. That is rare,
// whereas a block without proof costs an attacker nothing.
const UNDECIDED_BLOCK_LIMIT = { perSecond: 1 / 60, burst: MAX_BLOCKS_PER_PARENT }

/** Prechecks blocks, selects those that are forwarded before execution, and decides who is liable if one then fails. */
export class BlockPrechecker {
  readonly #chain: Chain
  readonly #rules: ForwardingRuleCaller
  readonly #undecidedBlocks: PeerRateLimiter
  readonly #hasPassedByKey = new LRUCache<string, boolean>({ max: CACHE_SIZE })
  /** The keys of the blocks forwarded before execution, by their parent's hash. */
  readonly #forwardedKeysByParent = new LRUCache<string, string[]>({ max: CACHE_SIZE })

  constructor(chain: Chain, rules: ForwardingRuleCaller, clock: Pick<Clock, 'now'>) {
    this.#undecidedBlocks = new PeerRateLimiter(clock, UNDECIDED_BLOCK_LIMIT)
    this.#chain = chain
    this.#rules = rules
  }

  /** Returns `invalid` only if the block must not be executed. `key` is that of its id. */
  async precheckBlock(block: Uint8Array, key: string): Promise<Invalid | boolean> {
    const verdict = await this.#rules.precheckBlock(block)
    if (verdict.outcome === 'accepted' || verdict.outcome === 'invalid')
      this.#hasPassedByKey.set(key, verdict.outcome === 'accepted')
    return verdict.outcome === 'invalid' ? verdict : verdict.outcome === 'accepted'
  }

  /**
   * Returns whether to forward a block that has passed. It must extend the head or one of `executingHashes`, as an old
   * block, or one on a cheap branch, may pass too.
   */
  trySelectForForwarding({ parent }: BlockLink, key: string, executingHashes: Uint8Array[]): boolean {
    if (![this.#chain.status().hash, ...executingHashes].some(hash => equalBytes(hash, parent))) return false
    const forwardedKeys = this.#forwardedKeysByParent.get(keyOf(parent)) ?? []
    if (forwardedKeys.length >= MAX_BLOCKS_PER_PARENT || forwardedKeys.includes(key)) return false
    this.#forwardedKeysByParent.set(keyOf(parent), [...forwardedKeys, key])
    return true
  }

  /** Whether the block was relayed with a proof that lets a node forward it without executing it. */
  isProven({ source, key }: ValidationInput): boolean {
    return source.via === 'relay' && (source.proof === 'signature' || this.#hasPassedByKey.get(key!) === true)
  }

  /** Returns whether the sender of an invalid block may have forwarded it honestly. */
  tryExemptSender(input: ValidationInput): boolean {
    if (this.isProven(input)) return true
    const { source, key } = input
    const isUndecided =
      source.proof === 'precheck' && this.#chain.precheckBlock !== undefined && !this.#hasPassedByKey.has(key!)
    return isUndecided && this.#undecidedBlocks.tryConsume(source.peer!)
  }
}
