import { keyOf, sha256, sleep } from '@chainmesh/core'
import { LOCAL } from '@chainmesh/intake'
import { LRUCache } from 'lru-cache'
import { requireChain } from '@chainmesh/intake/internal'
import { addBlockCapabilities } from './block-capabilities.js'
import { BlockCodec } from './block-codec.js'
import { RelayService } from './relay-service.js'
import type { RelaySettings } from './settings.js'
import type { ChainRelayComponents, RelayCounts } from './types.js'
import type { HeadChange, Verdict } from '@chainmesh/core'
import type { Arrival } from '@chainmesh/intake'

// A longer branch is faster by block sync.
const MAX_RELAYED_BRANCH_LENGTH = 4

const SIDE_BRANCH_SOURCE = { via: 'side-branch' }

/** The block relay. It also forwards prechecked blocks, and reports its pending blocks to block sync. */
export class BlockRelayService extends RelayService {
  readonly #components: ChainRelayComponents
  /** The latest published blocks that were only `stored`. They are signed if their branch becomes the best. */
  readonly #storedLocalKeys = new LRUCache<string, true>({ max: MAX_RELAYED_BRANCH_LENGTH })
  /** The codec of the latest session. */
  #codec: BlockCodec | undefined

  constructor(components: ChainRelayComponents, settings: RelaySettings) {
    super(components, {
      ...settings,
      name: 'block-relay',
      getQueue: () => components.intake.blocks,
      getPeerLimit: ({ limits }) => limits.maxBlockBytes,
      createCodec: () => (this.#codec = new BlockCodec(components, settings))
    })
    this.#components = components
  }

  override get counts(): RelayCounts {
    const counts = super.counts
    return this.session === undefined ? counts : { ...counts, bodies: counts.bodies + this.#codec!.chunkedBlockCount }
  }

  beforeStart(): void {
    requireChain(this.#components, 'blockRelay')
    addBlockCapabilities(this.#components.nodeManager, this.#components.intake.chain)
  }

  override async start(): Promise<void> {
    this.#components.intake.blocks.relay = {
      forwardPrechecked: async arrival => this.#forwardPrechecked(arrival),
      handleHead: change => {
        this.#codec?.recordConnected(change.connected.map(({ hash }) => hash))
        this.#forwardSideBranch(change)
      },
      isDelivering: (peer, dueAt) => [this.#codec, this.session].some(transfer => transfer?.isDelivering(peer, dueAt))
    }
    await super.start()
  }

  override async stop(): Promise<void> {
    if (this.session !== undefined) this.#components.intake.blocks.relay = undefined
    await super.stop()
  }

  override async publish(blocks: readonly Uint8Array[], ids?: readonly Uint8Array[]): Promise<Verdict[]> {
    const verdicts = await super.publish(blocks, ids)
    for (const block of blocks.filter((_, index) => verdicts[index]!.outcome === 'stored'))
      this.#storedLocalKeys.set(keyOf(sha256(block)), true)
    return verdicts
  }

  /** When a submitted block makes a side branch the best, peers need its ancestors too, which were only `stored`. */
  #forwardSideBranch({ head, connected, disconnected }: HeadChange): void {
    const { blocks } = this.#components.intake
    if (disconnected.length === 0 || connected.length > MAX_RELAYED_BRANCH_LENGTH) return
    if (blocks.findExecutingSource(head.hash) === undefined) return
    const ancestors = connected
      .slice(0, -1)
      .filter(({ block }) => block.length <= blocks.maxItemBytes)
      .map(({ hash, block }) => {
        const id = sha256(block)
        const storedSource = this.#storedLocalKeys.has(keyOf(id)) ? LOCAL : SIDE_BRANCH_SOURCE
        return { id, item: block, source: blocks.findExecutingSource(hash) ?? storedSource }
      })
    void this.session?.forwardEncoded(ancestors, async arrival => this.#codec!.encode(arrival))
  }

  async #forwardPrechecked(arrival: Arrival): Promise<void> {
    const { clock } = this.#components.nodeManager
    await this.session?.forwardEncoded([arrival], async () => this.#codec!.encode(arrival, 'prechecked'))
    // The frames are built in the next task, and reach the socket in the one after.
    await sleep(clock, 0)
    await sleep(clock, 0)
  }
}
