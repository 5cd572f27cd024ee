import { toHex } from '@chainmesh/core'
import { getWallTime, guardListener } from '@chainmesh/core/internal'
import { getReadiness } from './readiness.js'
import type { AnyNode, Outbox } from '../types.js'
import type { Overview, Readiness, RecentBlock, Sample } from './overview.js'
import type { Cancel, Clock, HeadChange } from '@chainmesh/core'
import type { RelayCounts } from '@chainmesh/relay'

// Equals the status page's poll interval.
const SAMPLE_INTERVAL_MS = 1000

// Two minutes, the span of a chart, so that it is complete when the page opens.
const MAX_SAMPLES = 121

// The number of rows in the page's block panel.
const RECENT_BLOCKS = 8

type MonitoredNode = Pick<AnyNode, 'chain' | 'services' | 'status'>

/** Samples a node's counters and recent blocks, and reports its health and readiness. */
export class NodeMonitor {
  readonly #node: MonitoredNode
  readonly #outbox: Outbox | undefined
  readonly #minReadyPeers: number
  readonly #clock: Clock
  readonly #startedAt: number
  #samples: Sample[] = []
  #importedBlocks: RecentBlock[] = []
  #importedBlockCount = 0
  #cancelTimer: Cancel | undefined

  constructor(node: MonitoredNode, outbox: Outbox | undefined, minReadyPeers: number) {
    this.#node = node
    this.#outbox = outbox
    this.#minReadyPeers = minReadyPeers
    this.#clock = node.services.nodeManager.clock
    this.#startedAt = this.#getTimestamp()
  }

  start(): void {
    this.#node.chain?.on('head', this.#onHead)
    this.#takeSample()
  }

  stop(): void {
    this.#node.chain?.off('head', this.#onHead)
    this.#cancelTimer?.()
  }

  /** Throws if the chain cannot be read. */
  checkHealth(): void {
    this.#node.chain?.status()
  }

  getReadiness(): Readiness {
    return getReadiness(this.#node.status(), this.#minReadyPeers)
  }

  async getOverview(): Promise<Overview> {
    const { blockSync, nodeManager } = this.#node.services
    const status = this.#node.status()
    return {
      now: this.#getTimestamp(),
      startedAt: this.#startedAt,
      hasChain: this.#node.chain !== undefined,
      readiness: getReadiness(status, this.#minReadyPeers),
      status,
      sync: blockSync?.progress(),
      samples: this.#samples,
      queue: this.#outbox?.counts,
      ...nodeManager.describe(),
      blocks: status.height === undefined ? [] : await this.#getRecentBlocks(status.height)
    }
  }

  /** Reads the hashes from the chain, so that the list is correct after a restart or a reorganisation. */
  async #getRecentBlocks(headHeight: number): Promise<RecentBlock[]> {
    const blocks: RecentBlock[] = []
    for (let height = headHeight; height >= 0 && height > headHeight - RECENT_BLOCKS; height--) {
      const hashBytes = await this.#node.chain?.hashAt(height)
      if (hashBytes === undefined) continue
      const hash = toHex(hashBytes)
      blocks.push(this.#importedBlocks.findLast(block => block.hash === hash) ?? { height, hash })
    }
    return blocks
  }

  #getTimestamp(): number {
    return Math.round(getWallTime(this.#clock))
  }

  readonly #takeSample = (): void => {
    const { txRelay, messageTypes = {} } = this.#node.services
    const relayCounts = [txRelay?.counts, ...Object.values(messageTypes).map(type => type.txRelay.counts)]
    const sumCounts = (counterName: keyof RelayCounts): number =>
      relayCounts.reduce((sum, counts) => sum + (counts?.[counterName] ?? 0), 0)
    const [txs, bodies, duplicates] = [sumCounts('forwarded'), sumCounts('bodies'), sumCounts('duplicates')]
    this.#samples = [
      ...this.#samples,
      { at: this.#getTimestamp(), blocks: this.#importedBlockCount, txs, bodies, duplicates }
    ].slice(-MAX_SAMPLES)
    this.#cancelTimer = this.#clock.after(SAMPLE_INTERVAL_MS, this.#takeSample)
  }

  readonly #onHead = guardListener('head', ({ connected }: HeadChange): void => {
    const timestamp = this.#getTimestamp()
    const importedBlocks = connected
      .slice(-RECENT_BLOCKS)
      .map(({ height, hash, txs, block }) => ({
        height,
        hash: toHex(hash),
        at: timestamp,
        txs: txs.length,
        bytes: block.byteLength
      }))
    this.#importedBlockCount += connected.length
    this.#importedBlocks = [...this.#importedBlocks, ...importedBlocks].slice(-RECENT_BLOCKS)
  })
}
