import { equalBytes, isRejection, keyOf, refused, sha256, sleep } from '@chainmesh/core'
import { LRUCache } from 'lru-cache'
import { BlockPrechecker } from './block-prechecker.js'
import { ForwardingRuleCaller } from './forwarding-rule-caller.js'
import { extendsSufficientHead, refuseLowWeight } from './low-weight-filter.js'
import { ValidationQueue } from './validation-queue.js'
import type { BanPolicy } from './ban-policy.js'
import type { ValidationInput, ValidationPort } from './item-validator.js'
import type { WaitingLimits } from './orphan-pool.js'
import type { Arrival, Source } from './source.js'
import type { BlockLink, Chain, HeadChange, Invalid, Peers, Verdict } from '@chainmesh/core'

// If a side block is found invalid after its entry has been evicted, no peer is penalised.
const SENDER_CACHE_SIZE = 100_000

// Execution may block the event loop, so it waits this long for a prechecked block to be encoded and sent.
const MAX_FORWARD_WAIT_MS = 100

const IMPORTS_PAUSED = refused('IMPORTS_PAUSED', 'the node imports no blocks until it has restored a snapshot')

/** What intake and block sync need from the block relay. */
export interface BlockRelayHooks {
  /** Forwards a block that has passed its precheck, and resolves once that has begun. */
  forwardPrechecked(arrival: Arrival): Promise<void>
  /** Called for each `head` event of the chain. */
  handleHead(change: HeadChange): void
  /** Whether the relay is making progress on a block that `peer` had announced by `dueAt`, when its claim became due. */
  isDelivering(peer: string, dueAt: number): boolean
}

export interface BlockValidationQueueInit {
  chain: Chain
  maxBlockBytes: number
  orphanLimits: WaitingLimits
  banPolicy: BanPolicy
}

interface BlockInput extends ValidationInput {
  /** Set for all blocks from block sync. For others it is computed on demand. */
  link?: BlockLink | undefined
}

/**
 * Validates blocks. A block's id is the SHA-256 of all its bytes, not the chain's block hash, which a mutated copy can
 * share with the original.
 */
export class BlockValidationQueue extends ValidationQueue {
  readonly rules: ForwardingRuleCaller
  /** Set while the block relay is running. */
  relay: BlockRelayHooks | undefined
  /** While it is set, submitted blocks are refused. */
  isPaused: boolean = false
  readonly #prechecker: BlockPrechecker
  /** The submitted blocks that the chain is executing. */
  readonly #executingInputs = new Set<BlockInput>()
  readonly #components: { nodeManager: Peers }
  readonly #chain: Chain
  readonly #banPolicy: BanPolicy
  #stopController = new AbortController()
  readonly #port: ValidationPort<BlockInput>
  /** The sender of each side block, which the chain may validate fully only when its branch becomes the heaviest. */
  readonly #sideBlockSenders = new LRUCache<string, string>({ maxSize: SENDER_CACHE_SIZE, sizeCalculation: () => 1 })

  constructor(components: { nodeManager: Peers }, init: BlockValidationQueueInit) {
    const { chain, maxBlockBytes, orphanLimits, banPolicy } = init
    const port: ValidationPort<BlockInput> = {
      validate: async inputs => this.#importBlocks(inputs),
      processVerdicts: (inputs, verdicts) => this.#processVerdicts(inputs, verdicts)
    }
    super(components, {
      itemName: 'block',
      id: sha256,
      maxItemBytes: maxBlockBytes,
      port: { ...port, validate: async arrivals => this.#validateArrivals(arrivals) },
      tryExemptSender: input => this.#prechecker.tryExemptSender(input),
      orphanLimits,
      onInvalid: (peer, reason, bytes) => banPolicy.reportInvalid(peer, reason, bytes && { kind: 'block', bytes })
    })
    this.#banPolicy = banPolicy
    this.#components = components
    this.#chain = chain
    this.#port = port
    this.rules = new ForwardingRuleCaller(components, chain, this.validator)
    this.#prechecker = new BlockPrechecker(chain, this.rules, { now: () => components.nodeManager.clock.now() })
  }

  override start(): void {
    this.#stopController = new AbortController()
    super.start()
  }

  override async stop(): Promise<void> {
    this.#stopController.abort()
    await super.stop()
  }

  /**
   * Imports consecutive blocks for block sync; `suppliers[i]` sent `blocks[i]`. The checks, penalties and errors are
   * those of `submit`, but the blocks are not emitted, so they are not relayed, and they never enter the orphan pool.
   * There may be fewer verdicts than blocks, as with `Chain.import`. The first block above `maxItemBytes`, or above a
   * lower `maxBytes`, is refused and ends the range.
   */
  async importRange(
    blocks: Uint8Array[],
    links: BlockLink[],
    suppliers: string[],
    maxBytes?: number
  ): Promise<Verdict[]> {
    const inputs: BlockInput[] = []
    let rejection: Verdict | undefined
    for (const [index, item] of blocks.entries()) {
      const input = { item, link: links[index]!, source: { via: 'sync', peer: suppliers[index]! } }
      rejection = this.validator.precheck(input, maxBytes)
      if (rejection !== undefined) break
      inputs.push(input)
    }
    const verdicts = inputs.length === 0 ? [] : await this.validator.validate(inputs, this.#port)
    if (rejection === undefined || verdicts.length < inputs.length || verdicts.some(isRejection)) return verdicts
    return [...verdicts, rejection]
  }

  /** Prechecks a block that is not imported. If it is invalid, this penalises `peer` and returns false. */
  async precheckCopy(block: Uint8Array, peer: string): Promise<boolean> {
    const verdict = this.#chain.precheckBlock && (await this.rules.precheckBlock(block))
    this.validator.penalizeIfInvalid(peer, verdict, block)
    return verdict?.outcome !== 'invalid'
  }

  /** Penalises the sender of a header that the chain has found invalid. */
  reportInvalidHeader(peer: string, verdict: Invalid): void {
    this.validator.penalizeIfInvalid(peer, verdict)
  }

  /** Emits `failure` for an exception of the chain while sync was checking a branch, and returns that error. */
  reportBranchCheckFailure(cause: unknown): Error {
    return this.validator.reportFailure('PORT_FAILURE', 'branch check', cause)
  }

  /** The source of the submitted block with this hash, while the chain is executing it, unless `chain.link` throws. */
  findExecutingSource(hash: Uint8Array): Source | undefined {
    try {
      return this.#executingInputs.values().find(input => {
        const link = this.#getLink(input)
        return link !== undefined && equalBytes(link.hash, hash)
      })?.source
    } catch {
      return undefined
    }
  }

  /** Whether the chain stores the block with this hash. It is false if the chain throws. */
  async hasBlock(hash: Uint8Array): Promise<boolean> {
    const chain = this.#chain
    try {
      const lookUpBlock = (): unknown => (chain.heightOf === undefined ? chain.get(hash) : chain.heightOf(hash))
      return (await this.validator.gate.call(lookUpBlock)) !== undefined
    } catch {
      return false
    }
  }

  /** The chain's hash of `block`. Throws `STOPPED` after `stop`. */
  getHash(block: Uint8Array): Uint8Array | undefined {
    this.validator.gate.requireOpen()
    return this.#chain.link(block)?.hash
  }

  /** The verdicts end before the first block that fails its precheck, unless that is the first block. */
  async #validateArrivals(arrivals: Array<Arrival & BlockInput>): Promise<Verdict[]> {
    if (this.isPaused) return arrivals.map(() => IMPORTS_PAUSED)
    const inputs: BlockInput[] = []
    try {
      for (const arrival of arrivals) {
        const needsWeighing = this.#needsWeighing(arrival)
        // Its parent may be among `inputs`, and must be stored first.
        if (needsWeighing && inputs.length > 0) break
        const rejection =
          (needsWeighing ? await this.#refuseLowWeight(arrival) : undefined) ??
          (this.#chain.precheckBlock && (await this.#precheckAndForward(arrival)))
        if (rejection !== undefined && inputs.length === 0) return [rejection]
        if (rejection !== undefined) break
        inputs.push(arrival)
        this.#executingInputs.add(arrival)
      }
      this.validator.gate.requireOpen()
      return await this.#importBlocks(inputs)
    } finally {
      for (const input of inputs) this.#executingInputs.delete(input)
    }
  }

  #needsWeighing(input: BlockInput): boolean {
    if (this.#chain.headers === undefined || input.source.peer === undefined) return false
    const link = this.#getLink(input)
    return link !== undefined && !extendsSufficientHead(this.#chain, link.parent)
  }

  async #refuseLowWeight(input: BlockInput): Promise<Verdict | undefined> {
    return refuseLowWeight(this.#chain, input.item, input.link!)
  }

  async #precheckAndForward(arrival: Arrival & BlockInput): Promise<Invalid | undefined> {
    const { clock } = this.#components.nodeManager
    const result = await this.#prechecker.precheckBlock(arrival.item, arrival.key!)
    if (result !== true) return result === false ? undefined : result
    this.validator.gate.requireOpen()
    const link = this.#getLink(arrival)
    const { relay } = this
    if (relay && link && this.#prechecker.trySelectForForwarding(link, arrival.key!, this.#listExecutingHashes())) {
      await sleep(clock, MAX_FORWARD_WAIT_MS, relay.forwardPrechecked(arrival))
    }
    return undefined
  }

  async #importBlocks(inputs: BlockInput[]): Promise<Verdict[]> {
    const links = inputs.map(({ link }) => link)
    return this.#chain.import(
      inputs.map(({ item }) => item),
      links.every(link => link !== undefined) ? links : undefined,
      { signal: this.#stopController.signal }
    )
  }

  /** Reports `progress` for the senders of accepted blocks, and records the senders of side blocks. */
  #processVerdicts(inputs: BlockInput[], verdicts: Verdict[]): Verdict[] {
    const progressPeers = new Set<string>()
    const storedHashes: Uint8Array[] = []
    verdicts.forEach(({ outcome }, index) => {
      const { peer } = inputs[index]!.source
      if (outcome === 'accepted' && peer !== undefined) progressPeers.add(peer)
      const hash = outcome === 'stored' ? this.#getLink(inputs[index]!)?.hash : undefined
      if (hash === undefined) return
      storedHashes.push(hash)
      // If `peer` is undefined, this deletes the sender of an earlier copy.
      this.#sideBlockSenders.set(keyOf(hash), this.#prechecker.isProven(inputs[index]!) ? undefined : peer)
    })
    if (progressPeers.size > 0) this.#banPolicy.recordProgress()
    for (const peer of progressPeers) this.#components.nodeManager.report(peer, { type: 'progress' })
    this.provide(storedHashes)
    return verdicts.map((verdict, index) =>
      verdict.outcome === 'invalid' ? this.#attributeVerdict(inputs[index]!, verdict) : verdict
    )
  }

  /** If `verdict.block` is an ancestor of `input`, penalises the ancestor's sender and returns a refusal instead. */
  #attributeVerdict(input: BlockInput, verdict: Invalid): Verdict {
    if (verdict.block === undefined) return verdict
    const hash = this.#getLink(input)?.hash
    if (hash === undefined || equalBytes(verdict.block, hash)) return verdict
    const ancestorKey = keyOf(verdict.block)
    this.validator.penalizeIfInvalid(this.#sideBlockSenders.get(ancestorKey), verdict)
    this.#sideBlockSenders.delete(ancestorKey)
    return refused('BAD_ANCESTOR', `the stored copy of an ancestor block is invalid: ${verdict.reason}`)
  }

  #listExecutingHashes(): Uint8Array[] {
    return [...this.#executingInputs].flatMap(input => this.#getLink(input)?.hash ?? [])
  }

  #getLink(input: BlockInput): BlockLink | undefined {
    return (input.link ??= this.#chain.link(input.item))
  }
}
