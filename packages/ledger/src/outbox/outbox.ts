/**
 * Implements `tx_send` on a ledger node. An acknowledged transfer is on disk before it is relayed, counts in every
 * response, and ends only as confirmed, replaced or failed.
 */
import { ChainmeshError } from '@chainmesh/core'
import { guardErrorReporter } from '@chainmesh/core/internal'
import { getTransferId } from '../transfer.js'
import { SubmissionPipeline } from './submission.js'
import { TransferTracker } from './tracker.js'
import type { OutboxContext } from './admission.js'
import type { SubmitOptions, SubmitVerdict } from './submission.js'
import type { OutboxLimits, TrackedTransfer, UnpooledState } from './tracker.js'
import type { QueueCounts, RelayingNode } from '@chainmesh/broadcast-queue'
import type { Verdict } from '@chainmesh/core'

/** In the ledger's directory. */
export const QUEUE_DIRECTORY = 'queue'

export class TransferOutbox {
  readonly #path: string
  readonly #context: OutboxContext
  readonly #limits: OutboxLimits
  /** Used while no node is running. */
  readonly #onError: (error: Error) => void
  #components: { tracker: TransferTracker; pipeline: SubmissionPipeline } | undefined
  #runningNode: { node: RelayingNode; onError: (error: Error) => void } | undefined
  #stopPromise: Promise<void> | undefined

  constructor(path: string, context: OutboxContext, limits: OutboxLimits, onError: (error: Error) => void) {
    this.#onError = onError
    this.#path = path
    this.#context = context
    this.#limits = limits
  }

  get counts(): QueueCounts | undefined {
    return this.#components?.tracker.counts
  }

  /**
   * Opens the queue and refills the pool. `openLedger` calls it, before any client, peer or proposer can use the pool.
   */
  async open(): Promise<void> {
    if (this.#components !== undefined) return
    const [publish, onError] = [this.#publishTxs, this.#reportError]
    const tracker = new TransferTracker(this.#context, { path: this.#path, limits: this.#limits, publish, onError })
    this.#components = { tracker, pipeline: new SubmissionPipeline(this.#context, tracker, publish, onError) }
    await tracker.restore()
  }

  async start(node: RelayingNode, onError: (error: Error) => void): Promise<void> {
    this.#runningNode = { node, onError }
    await this.open()
  }

  /** Finishes the submissions in progress, and closes the queue. */
  async stop(): Promise<void> {
    await (this.#stopPromise ??= this.#closeQueue().finally(() => {
      this.#stopPromise = undefined
    }))
  }

  async submit(
    txs: Uint8Array[],
    ids: Uint8Array[] = txs.map(getTransferId),
    options: readonly SubmitOptions[] = []
  ): Promise<SubmitVerdict[]> {
    if (this.#runningNode === undefined || this.#components === undefined || this.#stopPromise !== undefined) {
      throw new ChainmeshError('NOT_RUNNING', 'the node is not running')
    }
    return this.#components.pipeline.submit(txs, ids, options)
  }

  /**
   * Called by the proposer. No replacement is acknowledged until `importPromise` settles, as the block may contain the
   * original.
   */
  async awaitProposal<Result>(importPromise: Promise<Result>): Promise<Result> {
    this.#context.proposals.add(importPromise)
    return importPromise.finally(() => this.#context.proposals.delete(importPromise))
  }

  /** As `awaitProposal`. The block is forwarded only once it is stored, so that a peer has none that this node lacks. */
  async publishProposal<Result>(block: Uint8Array, publish: () => Promise<Result>): Promise<Result> {
    this.#context.proposedBlocks.add(block)
    return this.awaitProposal(publish()).finally(() => this.#context.proposedBlocks.delete(block))
  }

  find(txid: string): TrackedTransfer | undefined {
    return this.#components?.tracker.find(txid)
  }

  /** For a transfer from `find` that is in neither the pool nor the chain. */
  getUnpooledState(txid: string, transfer: TrackedTransfer): UnpooledState {
    return this.#components!.tracker.getUnpooledState(txid, transfer)
  }

  async #closeQueue(): Promise<void> {
    const components = this.#components
    await components?.pipeline.drain()
    this.#components = this.#runningNode = undefined
    await components?.tracker.close()
  }

  readonly #publishTxs = async (txs: Uint8Array[], ids?: Uint8Array[]): Promise<Verdict[]> => {
    return this.#runningNode?.node.services.txRelay.publish(txs, ids) ?? this.#context.mempool.add(txs, ids)
  }

  readonly #reportError = guardErrorReporter(error => (this.#runningNode?.onError ?? this.#onError)(error))
}
