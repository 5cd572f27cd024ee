import { EventEmitter } from 'node:events'
import { asError, ChainmeshError, emitGuarded, equalBytes, fromKey, keyOf } from '@chainmesh/core'
import { guardErrorReporter } from '@chainmesh/core/internal'
import { LRUCache } from 'lru-cache'
import { copyBytes } from '../copy-bytes.js'
import { STORE_CHAIN_BRAND } from '../pool/pool-chain.js'
import { getDueHeight } from '../snapshot/snapshot-taker.js'
import { LmdbSnapshots } from '../snapshot/store-snapshots.js'
import { StatelessVerifier } from '../verify/stateless-verifier.js'
import { createDelta } from './best-branch.js'
import { BlockPruner } from './block-pruner.js'
import { BlockReader } from './block-reader.js'
import { StoreHeaders } from './chain-headers.js'
import { resolveSettings } from './chain-settings.js'
import { CompactBlockCodec } from './compact-block-codec.js'
import { ChainDatabase } from './database.js'
import { BlockDecoder, isHashLength } from './block-decoder.js'
import { bindForwardingRules } from './forwarding-rules.js'
import { ExternalStateDriver } from './external-state-driver.js'
import { HeaderReader } from './header-reader.js'
import { invalidateBlock, reconsiderBlock, setHead } from './head-decisions.js'
import { getPositionKey } from './position-record.js'
import { identifyChain } from './identity.js'
import { BlockImporter } from './block-importer.js'
import { readRetiredBlock } from './retired-blocks.js'
import { createConfirmedState } from './state-overlay.js'
import { PrunedTxIds } from './pruned-tx-ids.js'
import { takeWithinBytes } from './take-within-bytes.js'
import { TipBlock } from './tip-block.js'
import type { HeaderBranchContext } from './header-branch.js'
import type { BlockLink, ChainEvents, Head, Verdict } from '@chainmesh/core'
import type { ConfirmedState } from '../state.js'
import type { BranchDelta } from './best-branch.js'
import type { TxLocation } from './database.js'
import type { ChainSettings } from './chain-settings.js'
import type { ChainIdentity } from './identity.js'
import type { StagedTable } from './staged-table.js'
import type { ChainInit, ChainRules, ConfirmedTx, StoreChain } from './types.js'

const MIB = 1024 * 1024

/**
 * For transactions whose byte range is not stored. Clients query many transactions of the same few blocks, which are
 * then decoded once.
 */
const BLOCK_TXS_CACHE_LIMITS = { max: 64, maxSize: 64 * MIB }

/** A persistent error is reported once, however often peers trigger it. This bounds the set of reported messages. */
const MAX_REPORTED_CONDITIONS = 1024

/** Called before `head` is emitted. It returns the keys that the connected transactions provide, and never throws. */
export type HeadSubscriber = (delta: BranchDelta) => Uint8Array[]

interface LmdbChainComponents extends ChainIdentity {
  db: ChainDatabase
  verifier: StatelessVerifier
  settings: ChainSettings
}

export class LmdbChain extends EventEmitter<ChainEvents> implements StoreChain {
  readonly genesis: Uint8Array
  readonly network: Uint8Array
  readonly state: ConfirmedState
  readonly rules: ChainRules
  readonly onError: (error: Error) => void
  readonly decoder: BlockDecoder
  readonly compact: CompactBlockCodec | undefined
  readonly headers: StoreHeaders | undefined
  readonly minimumWeight: bigint | undefined
  snapshots: LmdbSnapshots | undefined
  readonly verifier: StatelessVerifier
  readonly headSubscribers: HeadSubscriber[] = []
  readonly #db: ChainDatabase
  readonly #reader: BlockReader
  readonly #context: HeaderBranchContext
  readonly #prunedTxIds: PrunedTxIds
  readonly #importer: BlockImporter
  readonly #reportedMessages = new Set<string>()
  readonly #blockTxsCache = new LRUCache<string, Uint8Array[]>(BLOCK_TXS_CACHE_LIMITS)
  #head!: Head
  #closePromise: Promise<void> | undefined

  static async open(init: ChainInit): Promise<LmdbChain> {
    const settings = resolveSettings(init)
    const db = await ChainDatabase.open(init.directory)
    try {
      const isNew = db.meta.getPublishedValue('height') === undefined
      const identity = identifyChain(init, db)
      const verifier = await StatelessVerifier.open(identity.rules.verify, identity.rules)
      const chain = new LmdbChain(init, { ...identity, db, verifier, settings })
      // A genesis without a checksum can be verified only after the rules are loaded.
      if (!isNew) chain.#reader.readPublishedBlock(0)
      await chain.#start(init)
      return chain
    } catch (error) {
      await db.close()
      throw error
    }
  }

  private constructor(init: ChainInit, { db, verifier, genesis, network, rules, settings }: LmdbChainComponents) {
    super()
    this.#db = db
    this.verifier = verifier
    this.genesis = genesis
    this.network = network
    this.rules = rules
    this.minimumWeight = settings.minimumWeight
    this.onError = guardErrorReporter(
      init.onError?.bind(init) ??
        (error => {
          console.error(error)
        })
    )
    this.state = createConfirmedState(db.state)
    const decoder = (this.decoder = new BlockDecoder(rules))
    this.compact = rules.compact && new CompactBlockCodec(rules.compact, decoder)
    const reader = (this.#reader = new BlockReader(db, decoder, verifier, error => {
      this.#reportOnce(error)
    }))
    const context = (this.#context = {
      db,
      decoder,
      reader,
      headerReader: new HeaderReader({ db, decoder, reader }),
      verifier,
      rules,
      settings
    })
    const headers = (this.headers = rules.header && new StoreHeaders(context, () => this.#head))
    // Without `verifyBlock`, a valid header says nothing about its block's body.
    const defaultRules = headers && verifier.hasBlockCheck ? { precheckBlock: headers.precheckBlock.bind(headers) } : {}
    Object.assign(this, defaultRules, bindForwardingRules(rules))
    const prunedTxIds = (this.#prunedTxIds = new PrunedTxIds(db.prunedTxIds, settings.maxPrunedTxIds))
    const pruner = new BlockPruner({
      ...context,
      prunedTxIds,
      getHead: () => this.#head,
      getLowestSnapshotHeight: () => this.snapshots?.taker.getLowestNeededHeight() ?? Infinity,
      onPruned: lowest => {
        this.#head = { ...this.#head, lowest }
        this.snapshots?.taker.onPruned()
      }
    })
    this.#importer = new BlockImporter(
      {
        ...context,
        externalState: rules.externalState && new ExternalStateDriver(context, rules.externalState),
        // While it opens, the chain keeps every undo record that a snapshot could need.
        getPendingSnapshotHeight: head => this.snapshots?.taker.getPendingHeight(head) ?? getDueHeight(head, settings),
        onPublish: this.#publishHead.bind(this),
        onError: this.onError,
        onSideLimit: () => {
          this.#reportOnce(createSideLimitError(settings))
        }
      },
      pruner
    )
  }

  async #start(init: ChainInit): Promise<void> {
    const { rules, settings } = this.#context
    if (rules.externalState !== undefined && settings.snapshotInterval > 0)
      throw new ChainmeshError(
        'BAD_OPTION',
        'snapshotInterval needs the whole state in the store, without externalState'
      )
    this.#head = await this.#importer.start(this.genesis)
    if (rules.externalState === undefined) {
      this.snapshots = await LmdbSnapshots.open({
        ...this.#context,
        directory: init.directory,
        chain: this,
        runExclusive: async task => this.#importer.runExclusive(task),
        onRestored: (head, block) => {
          const connected = [new TipBlock(block, head.height, this.#context)]
          this.#publishHead(head, { ...createDelta(), connected, isStateReplaced: true })
        },
        onSnapshot: snapshot => {
          this.#importer.schedulePruning()
          Promise.try(() => init.onSnapshot?.(snapshot)).catch((error: unknown) => this.onError(asError(error)))
        },
        onError: this.onError
      })
      this.snapshots.taker.onHeadChanged()
    }
    this.#importer.schedulePruning()
  }

  get [STORE_CHAIN_BRAND](): true {
    return true
  }

  status(): Head {
    return this.#head
  }

  link(block: Uint8Array): BlockLink | undefined {
    return this.decoder.decodeLink(block)
  }

  hashAt(height: number): Uint8Array | undefined {
    const position = this.#hasHeight(height) ? this.#db.findPosition(height) : undefined
    return position && fromKey(getPositionKey(position))
  }

  heightOf(hash: Uint8Array): number | undefined {
    return findByHash(this.#db.heights, hash)
  }

  get(hash: Uint8Array): Uint8Array | undefined {
    const height = this.heightOf(hash)
    if (height !== undefined) return this.#isPruned(height) ? undefined : this.#reader.readPublishedBlock(height)
    return isHashLength(hash.byteLength) ? this.#reader.readSideBlock(keyOf(hash), 'getPublishedValue') : undefined
  }

  getDisconnected(hash: Uint8Array): Uint8Array | undefined {
    return isHashLength(hash.byteLength) ? readRetiredBlock(this.#db, keyOf(hash)) : undefined
  }

  read(from: number, count: number, maxBytes: number): Uint8Array[] {
    if (!this.#hasHeight(from) || from < this.#head.lowest) return []
    return takeWithinBytes(
      this.#reader.readRange(from, Math.min(from + Math.ceil(count) - 1, this.#head.height)),
      maxBytes
    )
  }

  isConfirmed(key: string): boolean {
    return this.#db.txs.getPublishedValue(key) !== undefined || this.#prunedTxIds.has(key)
  }

  findTx(id: Uint8Array): ConfirmedTx | undefined {
    const location = findByHash(this.#db.txs, id)
    if (location === undefined || this.#isPruned(location[0])) return undefined
    const [height, index] = location
    const hash = this.hashAt(height)
    const tx = hash && this.#readTx(hash, location)
    // A transaction id covers every byte of the transaction, and is cheaper to compute than the block's checksum.
    if (tx === undefined || !equalBytes(this.decoder.getTxId(tx), id)) {
      return this.#reader.throwDamageError(`transaction ${index} at height ${height} does not match its id`)
    }
    return { tx, block: hash!, height, index }
  }

  async import(blocks: Uint8Array[], links?: BlockLink[], options?: { signal?: AbortSignal }): Promise<Verdict[]> {
    return this.#importer.import(blocks, links, options?.signal)
  }

  async finalize(hash: Uint8Array): Promise<void> {
    await this.#importer.finalize(hash)
  }

  async setHead(hash: Uint8Array): Promise<void> {
    await this.#importer.applyDecision(setHead, hash)
  }

  async invalidate(hash: Uint8Array): Promise<void> {
    await this.#importer.applyDecision(invalidateBlock, hash)
  }

  async reconsider(hash: Uint8Array): Promise<void> {
    await this.#importer.applyDecision(reconsiderBlock, hash)
  }

  async flush(): Promise<void> {
    await this.#db.flush()
  }

  async close(): Promise<void> {
    await (this.#closePromise ??= Promise.all([this.#importer.stop(), this.snapshots?.close()]).then(async () => {
      await Promise.all([this.verifier.close(), this.#db.close()])
    }))
  }

  #readTx(hash: Uint8Array, [height, index, start, end]: TxLocation): Uint8Array | undefined {
    if (start !== undefined) {
      const [block] = this.#db.blocks.borrowPublishedFrom(height)
      return block && copyBytes(block.subarray(start, end))
    }
    let txs = this.#blockTxsCache.get(keyOf(hash))
    if (txs === undefined) {
      const block = this.#reader.readPublishedBlock(height)
      txs = this.decoder.decodeStoredTxs(block)
      this.#blockTxsCache.set(keyOf(hash), txs, { size: block.byteLength })
    }
    return txs[index] && copyBytes(txs[index])
  }

  #reportOnce(error: Error): void {
    if (this.#reportedMessages.has(error.message) || this.#reportedMessages.size >= MAX_REPORTED_CONDITIONS) return
    this.#reportedMessages.add(error.message)
    this.onError(error)
  }

  /** LMDB would coerce a negative or fractional number to a valid uint32 key. */
  #hasHeight(height: number): boolean {
    return Number.isInteger(height) && height >= 0 && height <= this.#head.height
  }

  #isPruned(height: number): boolean {
    return height > 0 && height < this.#head.lowest
  }

  #publishHead(head: Head, delta: BranchDelta): void {
    this.#head = head
    const { connected, disconnected, stateKeys } = delta
    this.snapshots?.taker.onHeadChanged((disconnected.at(-1)?.height ?? Infinity) - 1)
    if (connected.length === 0 && disconnected.length === 0) return
    // A block may be reconnected with different bytes under the same hash.
    if (disconnected.length > 0) this.#blockTxsCache.clear()
    this.compact?.cacheBlocks(connected)
    let provides = Array.from(stateKeys, fromKey)
    for (const subscriber of this.headSubscribers) provides = provides.concat(subscriber(delta))
    const headChange = { head, connected, disconnected, provides }
    emitGuarded<ChainEvents, 'head'>(this, 'head', [headChange], error => {
      this.onError(asError(error))
    })
  }
}

function createSideLimitError({ maxSideBlocks, maxSideBytes }: ChainSettings): ChainmeshError {
  return new ChainmeshError(
    'SIDE_BRANCH_TOO_LARGE',
    `a side branch that is lighter than the best branch exceeds maxSideBlocks (${maxSideBlocks}) or maxSideBytes ` +
      `(${maxSideBytes}), so this node cannot follow it. If it is the network's best chain, ` +
      'restart with higher limits, or sync into a new directory'
  )
}

function findByHash<Value>(
  table: Pick<StagedTable<string, Value>, 'getPublishedValue'>,
  hash: Uint8Array
): Value | undefined {
  return isHashLength(hash.byteLength) ? table.getPublishedValue(keyOf(hash)) : undefined
}
