import { ACCEPTED, early, equalBytes, invalid, keyOf, KNOWN, obsolete, STORED } from '@chainmesh/core'
import { SNAPSHOT_ANCESTORS } from '@chainmesh/core/internal'
import { decodeBlockTxs, COMPACT_RULES, linkBlock, makeGenesis } from './blocks.js'
import { GuardedEmitter } from './guarded-emitter.js'
import { detachFromFrame } from './detach-from-frame.js'
import { MemorySnapshots } from './memory-snapshots.js'
import type { MemorySnapshotsInit } from './memory-snapshots.js'
import type {
  BlockLink,
  Chain,
  ChainBlock,
  ChainEvents,
  ChainHeaders,
  CompactRules,
  Head,
  HeaderBranch,
  Verdict
} from '@chainmesh/core'

export interface MemoryChainInit {
  genesis?: Uint8Array
  /** Blocks to start with. */
  blocks?: Uint8Array[]
  /** @default Infinity */
  finalityDepth?: number
  /** Accepts invalid blocks too, as a malicious peer's chain may. */
  gullible?: boolean
  /** Gives the chain `headers`, so that it syncs headers first. A block's hash covers all of it, so it is its own header. */
  hasHeaders?: boolean
  minimumWeight?: bigint
  /** Gives the chain a state, and `snapshots` of it. */
  snapshots?: MemorySnapshotsInit
  /** Prunes older blocks as the store does, if they are final and no snapshot needs them. Off by default. */
  retainBlocks?: number
}

/** A `Chain` in memory, over the blocks of `makeBlock`. The longest branch wins, and the first seen wins a tie. */
export class MemoryChain extends GuardedEmitter<ChainEvents> implements Chain {
  readonly network: Uint8Array
  readonly compact: CompactRules = COMPACT_RULES
  readonly headers: ChainHeaders | undefined
  readonly minimumWeight: bigint | undefined
  readonly snapshots: MemorySnapshots | undefined
  /** Raise this to act as a node that has pruned its older blocks. */
  lowest: number = 0
  readonly #finalityDepth: number
  readonly #acceptsInvalid: boolean
  readonly #blocksByHash = new Map<string, ChainBlock>()
  readonly #bestBranch: ChainBlock[] = []
  readonly #retainBlocks: number
  /** The hashes below a restored snapshot, by height. */
  #restoredHashes = new Map<number, Uint8Array>()
  #prunedHeight: number = 0
  #finalized: number = 0

  constructor({
    genesis = makeGenesis(),
    blocks = [],
    finalityDepth = Infinity,
    gullible = false,
    hasHeaders = false,
    minimumWeight,
    snapshots,
    retainBlocks = Infinity
  }: MemoryChainInit = {}) {
    super()
    const genesisEntry = { ...linkBlock(genesis)!, height: 0, block: genesis, txs: [] }
    this.network = genesisEntry.hash
    this.minimumWeight = minimumWeight
    this.headers = hasHeaders
      ? { getHeader: block => linkBlock(block) && block, link: linkBlock, openBranch: hash => this.#openBranch(hash) }
      : undefined
    this.#finalityDepth = finalityDepth
    this.#acceptsInvalid = gullible
    this.#blocksByHash.set(keyOf(genesisEntry.hash), genesisEntry)
    this.#bestBranch.push(genesisEntry)
    this.#retainBlocks = retainBlocks
    this.snapshots =
      snapshots &&
      new MemorySnapshots(
        {
          network: this.network,
          status: () => this.status(),
          hashAt: height => this.hashAt(height),
          get: hash => this.get(hash),
          restoreHead: (block, ancestors) => this.#restoreHead(block, ancestors)
        },
        snapshots
      )
    for (const block of blocks) this.#importBlock(block, linkBlock(block))
    this.#pruneBlocks()
  }

  status(): Head {
    const { height, hash } = this.#bestBranch.at(-1)!
    return { height, hash, weight: BigInt(height), finalized: this.#finalized, lowest: this.lowest }
  }

  link(block: Uint8Array): BlockLink | undefined {
    return linkBlock(block)
  }

  hashAt(height: number): Uint8Array | undefined {
    if (height > 0 && height < this.#prunedHeight - SNAPSHOT_ANCESTORS) return undefined
    return this.#bestBranch[height]?.hash ?? this.#restoredHashes.get(height)
  }

  get(hash: Uint8Array): Uint8Array | undefined {
    const entry = this.#blocksByHash.get(keyOf(hash))
    return entry !== undefined && (entry.height === 0 || entry.height >= this.#prunedHeight) ? entry.block : undefined
  }

  read(from: number, count: number, maxBytes: number): Uint8Array[] {
    const blocks: Uint8Array[] = []
    let bytes = 0
    for (const { block } of from < this.lowest ? [] : this.#bestBranch.slice(from, from + count)) {
      bytes += block.byteLength
      if (bytes > maxBytes && blocks.length > 0) break
      blocks.push(block)
    }
    return blocks
  }

  async import(blocks: Uint8Array[], links?: BlockLink[]): Promise<Verdict[]> {
    const verdicts: Verdict[] = []
    for (const [index, block] of blocks.entries()) {
      const verdict = this.#importBlock(detachFromFrame(block), links?.[index] ?? this.link(block))
      verdicts.push(verdict)
      if (verdict !== ACCEPTED && verdict !== KNOWN && verdict !== STORED) break
    }
    this.#pruneBlocks()
    return verdicts
  }

  /** It runs after the `head` event, like the store's pruning. */
  #pruneBlocks(): void {
    this.snapshots?.takeDueSnapshot()
    if (this.#retainBlocks === Infinity) return
    const snapshotHeight = this.snapshots?.list().at(-1)?.height ?? Infinity
    const lowest = Math.min(this.#bestBranch.length - this.#retainBlocks, this.#finalized, snapshotHeight)
    this.lowest = this.#prunedHeight = Math.max(this.#prunedHeight, lowest)
  }

  #restoreHead(head: ChainBlock, ancestors: Uint8Array[]): void {
    const genesis = this.#bestBranch[0]!
    this.#blocksByHash.clear()
    this.#bestBranch.length = 0
    for (const entry of [genesis, head]) {
      this.#blocksByHash.set(keyOf(entry.hash), entry)
      this.#bestBranch[entry.height] = entry
    }
    this.#restoredHashes = new Map(ancestors.map((hash, index) => [head.height - 1 - index, hash]))
    this.lowest = this.#prunedHeight = this.#finalized = head.height
    this.emit('head', { head: this.status(), disconnected: [], connected: [head] })
  }

  #importBlock(block: Uint8Array, link: BlockLink | undefined): Verdict {
    const txs = decodeBlockTxs(block) ?? (this.#acceptsInvalid ? [] : undefined)
    if (link === undefined || txs === undefined) return invalid('BAD_BLOCK', 'the block is malformed or marked invalid')
    if (this.#blocksByHash.has(keyOf(link.hash))) return KNOWN
    const parent = this.#blocksByHash.get(keyOf(link.parent))
    if (parent === undefined) return early(link.parent)

    const entry = { hash: link.hash, parent: parent.hash, height: parent.height + 1, block, txs }
    const branch = this.#getBranchTo(entry)
    const forkHeight = entry.height - branch.length
    if (forkHeight < this.#finalized)
      return obsolete(
        'CONFLICTS_WITH_FINALITY',
        `the branch forks at height ${forkHeight}, below the finalized height ${this.#finalized}`
      )
    this.#blocksByHash.set(keyOf(entry.hash), entry)
    if (entry.height < this.#bestBranch.length) return STORED

    const disconnected = this.#bestBranch.splice(forkHeight + 1).reverse()
    for (const connected of branch) this.#bestBranch.push(connected)
    this.#finalized = Math.max(this.#finalized, entry.height - this.#finalityDepth)
    this.snapshots?.applyBlocks([...disconnected, ...branch])
    this.emit('head', { head: this.status(), disconnected, connected: branch })
    return ACCEPTED
  }

  #openBranch(hash: Uint8Array): HeaderBranch | undefined {
    const base = this.#blocksByHash.get(keyOf(hash))
    if (base === undefined) return undefined
    const branch = {
      tip: { height: base.height, hash: base.hash, weight: BigInt(base.height) },
      extend: (headers: Uint8Array[], links?: BlockLink[]): Verdict | undefined => {
        for (const [index, header] of headers.entries()) {
          const link = links?.[index] ?? linkBlock(header)
          if (link === undefined) return invalid('BAD_BLOCK', 'the header is malformed')
          if (!equalBytes(link.parent, branch.tip.hash)) return early(link.parent)
          const height = branch.tip.height + 1
          if (height <= this.#finalized && !equalBytes(link.hash, this.#bestBranch[height]?.hash ?? new Uint8Array()))
            return obsolete('CONFLICTS_WITH_FINALITY', `the header at height ${height} is not the finalized one`)
          branch.tip = { height, hash: link.hash, weight: BigInt(height) }
        }
        return undefined
      }
    }
    return branch
  }

  /** The blocks from the best branch up to `tip`, lowest first. */
  #getBranchTo(tip: ChainBlock): ChainBlock[] {
    const branch: ChainBlock[] = []
    for (
      let entry = tip;
      this.#bestBranch[entry.height] !== entry;
      entry = this.#blocksByHash.get(keyOf(entry.parent))!
    )
      branch.push(entry)
    return branch.reverse()
  }
}
