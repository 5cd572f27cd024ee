/**
 * The baseline: tasks of 50 blocks, lowest first, each assigned to the least loaded peer, at most two in flight, and
 * reassigned after a timeout of 5 s. The host, wire protocol, store and byte budget are block sync's. So is the node
 * manager, to which timeouts and invalid blocks are reported.
 */
import { decodeReply, getExchangeLimits, NOT_HELD, Query } from '@chainmesh/block-sync/internal'
import { equalBytes, Exchange } from '@chainmesh/core'
import { DEFAULT_MAX_BLOCK_BYTES, sumByteLengths } from '@chainmesh/core/internal'
import { BLOCK_BYTES, MAX_BUFFER_BYTES } from './topology.ts'
import type { BlockLink, ProtocolComponents } from '@chainmesh/core'
import type { ChainmeshServices } from '@chainmesh/node'

const TASK_BLOCKS = 50
const TASKS_PER_PEER = 2
const TIMEOUT_MS = 5000

/** The maximum number of tasks downloaded ahead of the import. */
const WINDOW_TASKS = Math.floor(MAX_BUFFER_BYTES / (TASK_BLOCKS * BLOCK_BYTES))

/** Prevents a tight retry loop against a peer that rejects immediately, as with `BUSY`. */
const RETRY_DELAY_MS = 50

export type TextbookComponents = ProtocolComponents & Pick<ChainmeshServices, 'intake'>

interface Task {
  from: number
  end: Query.Checkpoint
  /** The peer that is fetching or has delivered it. */
  peer?: string
  failedBy?: string
  result?: { blocks: Uint8Array[]; links: BlockLink[] }
}

export class TextbookScheduler {
  readonly #components: TextbookComponents
  readonly #exchange: Exchange
  readonly #inFlight = new Map<string, number>()
  /** Not imported yet, lowest first. */
  #tasks: Task[] = []
  #isPlanned: boolean = false
  #isImporting: boolean = false

  constructor(components: TextbookComponents) {
    this.#components = components
    this.#exchange = new Exchange(components, {
      ...getExchangeLimits(DEFAULT_MAX_BLOCK_BYTES),
      handler: () => NOT_HELD
    })
  }

  async start(): Promise<void> {
    this.#components.nodeManager.on('join', ({ id, head }) => {
      if (!this.#isPlanned) void this.#planTasks(id, head!.height)
      this.#assignTasks()
    })
    await this.#exchange.start()
  }

  async stop(): Promise<void> {
    await this.#exchange.stop()
  }

  /** Trusts the first peer's hashes, which no peer in this benchmark falsifies. */
  async #planTasks(peer: string, height: number): Promise<void> {
    this.#isPlanned = true
    const heights = Array.from({ length: Math.ceil(height / TASK_BLOCKS) }, (_, index) =>
      Math.min((index + 1) * TASK_BLOCKS, height)
    )
    const { items } = decodeReply(await this.#exchange.request(peer, Query.encode({ hashes: { heights } })))
    this.#tasks = items.map((hash, index) => ({
      from: index * TASK_BLOCKS + 1,
      end: { height: heights[index]!, hash }
    }))
    this.#assignTasks()
  }

  #getLoad(peer: string): number {
    return this.#inFlight.get(peer) ?? 0
  }

  #assignTasks(): void {
    const peers = this.#components.nodeManager.list().map(({ id }) => id)
    for (const task of this.#tasks.slice(0, WINDOW_TASKS)) {
      if (task.peer !== undefined) continue
      const [peer] = peers
        .filter(id => id !== task.failedBy && this.#getLoad(id) < TASKS_PER_PEER)
        .sort((a, b) => this.#getLoad(a) - this.#getLoad(b))
      if (peer !== undefined) void this.#runTask(task, peer)
    }
  }

  async #runTask(task: Task, peer: string): Promise<void> {
    task.peer = peer
    this.#inFlight.set(peer, this.#getLoad(peer) + 1)
    const signal = AbortSignal.timeout(TIMEOUT_MS)
    task.result = await this.#fetchBlocks(task, peer, signal).catch(() => undefined)
    if (task.result === undefined) {
      task.peer = undefined
      task.failedBy = peer
      if (signal.aborted)
        this.#components.nodeManager.report(peer, { type: 'timeout', reason: 'textbook: a task timed out' })
      this.#assignTasks()
      await new Promise(resolve => setTimeout(resolve, RETRY_DELAY_MS))
    }
    this.#inFlight.set(peer, this.#getLoad(peer) - 1)
    this.#assignTasks()
    await this.#importBlocks()
  }

  async #fetchBlocks({ from, end }: Task, peer: string, signal: AbortSignal): Promise<Task['result']> {
    const { nodeManager, intake } = this.#components
    const requestedAt = performance.now()
    const query = Query.encode({ blocks: { from, ends: [end], maxBytes: 2 * TASK_BLOCKS * BLOCK_BYTES } })
    const { items: blocks } = decodeReply(await this.#exchange.request(peer, query, { signal }))
    if (blocks.length === 0) return undefined

    const links = blocks.flatMap(block => intake.chain.link(block) ?? [])
    const leadsToEnd =
      links.length === end.height - from + 1 &&
      links.every(({ hash }, index) => equalBytes(hash, links[index + 1]?.parent ?? end.hash))
    nodeManager.report(
      peer,
      leadsToEnd
        ? { type: 'delivered', bytes: sumByteLengths(blocks), elapsedMs: performance.now() - requestedAt }
        : { type: 'invalid', reason: `textbook: blocks from height ${from} do not link to the requested hash` }
    )
    return leadsToEnd ? { blocks, links } : undefined
  }

  /** Imports the consecutive completed tasks as one batch, while the download continues. */
  async #importBlocks(): Promise<void> {
    if (this.#isImporting) return
    this.#isImporting = true
    while (this.#tasks[0]?.result !== undefined) {
      const gapIndex = this.#tasks.findIndex(({ result }) => result === undefined)
      const batch = this.#tasks.slice(0, gapIndex === -1 ? undefined : gapIndex)
      await this.#components.intake.blocks.importRange(
        batch.flatMap(({ result }) => result!.blocks),
        batch.flatMap(({ result }) => result!.links),
        batch.flatMap(({ result, peer }) => result!.blocks.map(() => peer!))
      )
      this.#tasks.splice(0, batch.length)
      this.#assignTasks()
    }
    this.#isImporting = false
  }
}
