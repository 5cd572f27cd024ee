import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { asError, ChainmeshError, keyOf, KNOWN, toHex } from '@chainmesh/core'
import { SerialQueue } from '@chainmesh/core/internal'
import { BestBranch } from './best-branch.js'
import { isHashLength } from './block-decoder.js'
import { ForkChoice } from './fork-choice.js'
import { getPositionWeight } from './position-record.js'
import { createBadGenesisError } from './identity.js'
import { verifyBatch } from './verify-batch.js'
import { createChainClosedError } from './staged-table.js'
import type { BlockLink, Head, Verdict } from '@chainmesh/core'
import type { BlockPruner } from './block-pruner.js'
import type { ForkChoiceContext } from './branches.js'
import type { HeadDecision } from './head-decisions.js'
import type { InsertResult } from './fork-choice.js'
import type { VerifiedBatch } from './verify-batch.js'

// A longer run of blocks is committed in parts, so that the event loop runs, the head advances and a stop takes effect.
const MAX_SLICE_MS = 500

// An `apply` that awaits only microtasks would keep the event loop for a whole slice, and leave the verifying threads idle.
const MAX_ASYNC_RUN_MS = 5

/** The only writer of a chain. Calls are verified concurrently, then inserted and committed in call order. */
export class BlockImporter {
  readonly #context: ForkChoiceContext
  readonly #pruner: BlockPruner
  readonly #serialQueue = new SerialQueue()
  /** Unset after a failure, because its in-memory state may then differ from the disk. */
  #forkChoice: ForkChoice | undefined
  #isStopped = false
  #isPruningQueued = false

  constructor(context: ForkChoiceContext, pruner: BlockPruner) {
    this.#context = context
    this.#pruner = pruner
  }

  /** Connects the genesis if the directory is new. */
  async start(genesis: Uint8Array): Promise<Head> {
    const forkChoice = (this.#forkChoice = new ForkChoice(this.#context))
    if (forkChoice.head.height === -1) {
      const decodedGenesis = this.#context.decoder.decode(genesis)
      const result = 'outcome' in decodedGenesis ? decodedGenesis : await forkChoice.insertBlock(decodedGenesis)
      if (result instanceof Error) throw createBadGenesisError(result.message, result)
      if ('reason' in result) throw createBadGenesisError(result.reason)
    }
    // Without `apply`, a reorganisation would change the head without updating the chain's existing state.
    const [stateEntry] = this.#context.db.state.getPublishedRange()
    if (this.#context.rules.apply !== undefined || stateEntry === undefined) await forkChoice.resumeReorg()
    return forkChoice.head
  }

  /** Resolves once the pending calls have settled. */
  async stop(): Promise<void> {
    this.#isStopped = true
    await this.#serialQueue.drain()
  }

  async import(
    blocks: Uint8Array[],
    links: Array<BlockLink | undefined> = [],
    signal?: AbortSignal
  ): Promise<Verdict[]> {
    if (this.#isStopped) throw createChainClosedError()
    const resolvedLinks = blocks.map((block, index) => links[index] ?? this.#context.decoder.decodeLink(block))
    const storedCount = this.#countStoredBlocks(resolvedLinks)
    const results = await this.#runTransaction(
      this.#decodeAndVerify(blocks.slice(storedCount), resolvedLinks.slice(storedCount)),
      async (forkChoice, verifiedBatch) => {
        // The stored blocks, which skipped verification, may have been deleted while this call was queued.
        if (this.#countStoredBlocks(resolvedLinks.slice(0, storedCount)) < storedCount)
          return this.#insertBlocks(forkChoice, await this.#decodeAndVerify(blocks, resolvedLinks), signal)
        return Array<InsertResult>(storedCount)
          .fill(KNOWN)
          .concat(await this.#insertBlocks(forkChoice, verifiedBatch, signal))
      }
    )
    const lastResult = results.at(-1)
    if (lastResult instanceof Error) throw lastResult
    return results as Verdict[]
  }

  async finalize(hash: Uint8Array): Promise<void> {
    if (this.#isStopped) throw createChainClosedError()
    const isOnBestBranch = await this.#runTransaction(undefined, async forkChoice =>
      forkChoice.finalizeBlock(keyOf(hash))
    )
    if (!isOnBestBranch)
      throw new ChainmeshError(
        'NOT_ON_BEST_BRANCH',
        `cannot finalize block ${toHex(hash)}: it is not on the best branch`
      )
  }

  async applyDecision(decide: HeadDecision, hash: Uint8Array): Promise<void> {
    if (this.#isStopped) throw createChainClosedError()
    if (!(hash instanceof Uint8Array && isHashLength(hash.byteLength))) {
      const actual = hash instanceof Uint8Array ? `${hash.byteLength} bytes` : `a value of type ${typeof hash}`
      throw new ChainmeshError('BAD_PARAMS', `a block hash must be a Uint8Array of 1 to 64 bytes, not ${actual}`)
    }
    const key = keyOf(hash)
    const error = await this.#runTransaction(undefined, async forkChoice => forkChoice.applyDecision(decide, key))
    if (error !== undefined) throw error
  }

  /** Runs `task` as the only writer, with nothing staged. The branches are then loaded again. */
  async runExclusive<Result>(task: () => Promise<Result>): Promise<Result> {
    if (this.#isStopped) throw createChainClosedError()
    return this.#serialQueue.run(async () =>
      task().finally(() => {
        this.#context.db.discardWrites()
        this.#forkChoice = undefined
      })
    )
  }

  /** Prunes in the background, between other calls. */
  schedulePruning(): void {
    if (this.#isStopped || this.#isPruningQueued || !this.#pruner.isDue) return
    this.#isPruningQueued = true
    void this.#serialQueue.run(async () => {
      this.#isPruningQueued = false
      await this.#pruneBlocks()
    })
  }

  /** Runs for up to one slice, and schedules the rest. A failure is reported, and the next call tries again. */
  async #pruneBlocks(): Promise<void> {
    const endsAt = performance.now() + MAX_SLICE_MS
    try {
      while (!this.#isStopped && (await this.#pruner.runStep()))
        if (performance.now() >= endsAt) return this.schedulePruning()
    } catch (error) {
      this.#context.db.discardWrites()
      this.#context.onError(asError(error))
    }
  }

  /** The number of leading blocks of a batch that are already stored, and neither deferred nor invalidated. */
  #countStoredBlocks(links: Array<BlockLink | undefined>): number {
    const { positions, heights, meta, sideHeaders } = this.#context.db
    const firstNewIndex = links.findIndex(link => {
      if (link === undefined) return true
      const key = keyOf(link.hash)
      if (heights.getPublishedValue(key) !== undefined) return false
      const hexWeight = sideHeaders.getPublishedValue(key)?.[2]
      if (hexWeight === undefined || this.#forkChoice?.isInvalidated(key) !== false) return true
      return (
        BigInt(`0x${hexWeight}`) > getPositionWeight(positions.getPublishedValue(meta.getPublishedValue('height')!)!)
      )
    })
    return firstNewIndex === -1 ? links.length : firstNewIndex
  }

  async #decodeAndVerify(blocks: Uint8Array[], links: Array<BlockLink | undefined>): Promise<VerifiedBatch> {
    const batch: VerifiedBatch = { blocks: [] }
    for (let index = 0; index < blocks.length && batch.failure === undefined; index++) {
      const decodedBlock = this.#context.decoder.decode(blocks[index]!, links[index])
      if ('outcome' in decodedBlock) batch.failure = decodedBlock
      else batch.blocks.push(decodedBlock)
    }
    return verifyBatch(this.#context.verifier, batch)
  }

  async #insertBlocks(
    forkChoice: ForkChoice,
    { blocks, failure }: VerifiedBatch,
    signal: AbortSignal | undefined
  ): Promise<InsertResult[]> {
    if (this.#context.externalState !== undefined && blocks.length > 0) await forkChoice.writeJournal(blocks)
    const results: InsertResult[] = []
    let sliceEndsAt = performance.now() + MAX_SLICE_MS
    let yieldAt = performance.now() + MAX_ASYNC_RUN_MS
    for (const block of blocks) {
      if (results.length > 0 && performance.now() >= sliceEndsAt) {
        await forkChoice.finishImport()
        if (this.#pruner.isDue) await this.#pruneBlocks()
        await yieldToEventLoop()
        if (signal?.aborted === true) return results
        sliceEndsAt = performance.now() + MAX_SLICE_MS
      }
      const pendingResult = forkChoice.insertBlock(block)
      const result = pendingResult instanceof Promise ? await pendingResult : pendingResult
      results.push(result)
      if (result instanceof Error || result.outcome === 'early' || 'reason' in result) return results
      if (pendingResult instanceof Promise && performance.now() >= yieldAt) {
        await yieldToEventLoop()
        yieldAt = performance.now() + MAX_ASYNC_RUN_MS
      }
    }
    if (failure !== undefined) results.push(failure)
    return results
  }

  async #runTransaction<Input, Result>(
    pendingInput: Input | Promise<Input>,
    stageChanges: (forkChoice: ForkChoice, input: Input) => Promise<Result>
  ): Promise<Result> {
    return this.#serialQueue.runWithInput(pendingInput, async input => {
      try {
        if (this.#forkChoice === undefined) await (this.#forkChoice = new ForkChoice(this.#context)).resumeReorg()
        const result = await stageChanges(this.#forkChoice, input)
        await this.#forkChoice.finishImport()
        if (this.#pruner.isDue) await this.#pruneBlocks()
        return result
      } catch (error) {
        this.#context.db.discardWrites()
        this.#forkChoice = undefined
        // If this fails too, the next call does it.
        await this.#context.externalState?.moveTo(new BestBranch(this.#context).tip).catch((cause: unknown) => {
          this.#context.onError(asError(cause))
        })
        throw error
      }
    })
  }
}
