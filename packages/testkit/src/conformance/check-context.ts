import { asError, ChainmeshError, isRejection, sleep, systemClock } from '@chainmesh/core'
import { isVerdict } from '@chainmesh/core/internal'
import { until } from '../waiting.js'
import { RuleViolation, assertRule, assertOutcome, matchesExpected, formatValue, skipRule } from './assertions.js'
import type { BlockOrder, ConformanceFixture, PoolFixture, PoolUnderTest, PortsUnderTest } from './fixture.js'
import type { AddedTx, BlockLink, Chain, HeadChange, MaybePromise, RemovedTx, TxFee, Verdict } from '@chainmesh/core'

// For an event that a conforming pool may omit, so that waiting until the check's timeout would be wrong.
const OPTIONAL_EVENT_TIMEOUT_MS = 1000

export interface ConformanceRule {
  /** The requirement, as printed after the rule's name. */
  description: string
  check(context: CheckContext): Promise<void>
}

export interface TestBlock extends BlockLink {
  height: number
  block: Uint8Array
}

export type OpenedPorts = { [Port in keyof PortsUnderTest]?: PortsUnderTest[Port] | undefined }

type BlockMaker = 'block' | 'invalidBlock' | 'unappliableBlock' | 'invalidHeaderBlock'

/** Reports a fixture's own error as `BAD_FIXTURE`, so that it is not attributed to a port. */
export async function callFixture<Result>(
  member: keyof ConformanceFixture,
  callMember: () => MaybePromise<Result>
): Promise<Result> {
  try {
    return await callMember()
  } catch (cause) {
    throw new ChainmeshError('BAD_FIXTURE', `the fixture's ${member}() failed: ${asError(cause).message}`, { cause })
  }
}

/** One check's ports, their recorded events, and the steps that many rules share. */
export class CheckContext {
  readonly headChanges: HeadChange[] = []
  readonly added: AddedTx[] = []
  readonly removed: RemovedTx[] = []
  readonly providedKeys: Uint8Array[] = []
  /** The operation to name in a timeout error. */
  pendingOperation: string = 'a port'
  readonly #fixture: Omit<PoolFixture, 'open'> & Partial<Omit<ConformanceFixture, 'open'>>
  readonly #chain: Chain | undefined
  readonly #mempool: PoolUnderTest | undefined
  readonly #openPorts: () => Promise<OpenedPorts>
  #serial: number = 0

  constructor(
    fixture: ConformanceFixture | PoolFixture,
    { chain, mempool }: OpenedPorts,
    openPorts: () => Promise<OpenedPorts>
  ) {
    this.#openPorts = openPorts
    this.#fixture = fixture
    this.#chain = chain
    this.#mempool = mempool
    chain?.on('head', change => {
      this.headChanges.push(change)
    })
    mempool?.on('added', txs => {
      this.added.push(...txs)
    })
    mempool?.on('removed', txs => {
      this.removed.push(...txs)
    })
    mempool?.subscribeProvided?.(keys => {
      this.providedKeys.push(...keys)
    })
  }

  get hasChain(): boolean {
    return this.#chain !== undefined
  }

  get chain(): Chain {
    return this.#chain ?? skipRule('open() gives no chain')
  }

  get pool(): PoolUnderTest {
    return this.#mempool ?? skipRule('open() gives no mempool')
  }

  /** Opens a second node's ports, which are closed with the first. Create blocks only on the first. */
  async openOtherPorts(): Promise<CheckContext> {
    return new CheckContext(this.#fixture as ConformanceFixture, await this.#openPorts(), this.#openPorts)
  }

  async createTxs(txCount: number): Promise<Uint8Array[]> {
    return callFixture('txs', async () => requireItems(await this.#fixture.txs(txCount), txCount))
  }

  async createTx(): Promise<Uint8Array> {
    return (await this.createTxs(1))[0]!
  }

  async createInvalidTx(): Promise<Uint8Array> {
    return callFixture('invalidTx', async () => requireBytes(await this.#fixture.invalidTx()))
  }

  async createTxPair(member: 'dependentTxs' | 'conflictingTxs'): Promise<[Uint8Array, Uint8Array]> {
    this.#requireMember(member)
    return callFixture(member, async () => requireItems(await this.#fixture[member]!(), 2))
  }

  async createReplacementTxs(): Promise<[Uint8Array, Uint8Array, Uint8Array]> {
    this.#requireMember('replacementTxs')
    return callFixture('replacementTxs', async () => requireItems(await this.#fixture.replacementTxs!(), 3))
  }

  async getExpectedFee(tx: Uint8Array): Promise<TxFee> {
    this.#requireMember('getTxFee')
    return callFixture('getTxFee', async () => this.#fixture.getTxFee!(tx))
  }

  async getConflictKey(tx: Uint8Array): Promise<Uint8Array> {
    this.#requireMember('getConflictKey')
    return callFixture('getConflictKey', async () => requireBytes(await this.#fixture.getConflictKey!(tx)))
  }

  async createMutatedBlock(block: Uint8Array): Promise<Uint8Array> {
    this.#requireMember('mutatedBlock')
    return callFixture('mutatedBlock', async () => requireBytes(await this.#fixture.mutatedBlock!(block)))
  }

  async getGenesis(): Promise<TestBlock> {
    const block = await this.chain.get(this.chain.network)
    assertRule(block instanceof Uint8Array, `get(network) is ${formatValue(block)}, not the genesis`)
    return { hash: this.chain.network, parent: new Uint8Array(), height: 0, block }
  }

  /** Creates a block without importing it. */
  async createBlock(parent: TestBlock, txs: Uint8Array[] = [], maker: BlockMaker = 'block'): Promise<TestBlock> {
    this.#requireMember(maker)
    const order: BlockOrder = {
      parent: parent.block,
      parentHash: parent.hash,
      height: parent.height + 1,
      txs,
      serial: ++this.#serial
    }
    const block = await callFixture(maker, async () => requireBytes(await this.#fixture[maker]!(order)))
    const link = this.chain.link(block)
    assertRule(link?.hash instanceof Uint8Array, `link() of the fixture's ${maker} is ${formatValue(link)}`)
    return { hash: link.hash, parent: parent.hash, height: order.height, block }
  }

  /** Creates `count` blocks on `on`, by default the genesis. The first contains `txs`. */
  async createBranch(
    blockCount: number,
    { on, txs = [] }: { on?: TestBlock; txs?: Uint8Array[] } = {}
  ): Promise<TestBlock[]> {
    const blocks = [await this.createBlock(on ?? (await this.getGenesis()), txs)]
    while (blocks.length < blockCount) blocks.push(await this.createBlock(blocks.at(-1)!))
    return blocks
  }

  /** Creates and imports the best branch, from the genesis. */
  async growChain(blockCount: number, txs: Uint8Array[] = []): Promise<TestBlock[]> {
    const blocks = await this.createBranch(blockCount, { txs })
    await this.importValidBlocks(blocks)
    return blocks
  }

  async importValidBlocks(blocks: TestBlock[], links?: BlockLink[]): Promise<void> {
    const verdicts = await this.import(blocks, links)
    for (const [index, { height }] of blocks.entries())
      assertOutcome(`the valid block at height ${height}`, verdicts[index], 'accepted')
  }

  async import(blocks: Array<{ block: Uint8Array }>, links?: BlockLink[]): Promise<Verdict[]> {
    const verdicts = await this.#collectVerdicts('import()', async () =>
      this.chain.import(
        blocks.map(({ block }) => block),
        links
      )
    )
    const canStopEarly = verdicts.some(verdict => verdict.outcome === 'early' || isRejection(verdict))
    assertRule(
      verdicts.length === blocks.length || (canStopEarly && verdicts.length < blocks.length),
      `import() of ${blocks.length} gave ${formatValue(verdicts)}`
    )
    return verdicts
  }

  async add(txs: Uint8Array[], ids?: Uint8Array[]): Promise<Verdict[]> {
    const { pool } = this
    const verdicts = await this.#collectVerdicts('add()', async () => pool.add(txs, ids))
    assertRule(verdicts.length === txs.length, `add() of ${txs.length} gave ${formatValue(verdicts)}`)
    return verdicts
  }

  /** Fills the pool with valid transactions. */
  async fillPool(txCount: number): Promise<{ txs: Uint8Array[]; ids: Uint8Array[] }> {
    const txs = await this.createTxs(txCount)
    for (const verdict of await this.add(txs)) assertOutcome('a valid transaction', verdict, 'accepted')
    return { txs, ids: txs.map(tx => this.pool.id(tx)) }
  }

  /** Confirms pooled transactions, by a block or else by `confirm`, and waits for their removal. */
  async confirmTxs(txs: Uint8Array[]): Promise<void> {
    const { pool } = this
    const removalCount = this.removed.length + txs.length
    if (this.hasChain) await this.growChain(1, txs)
    else if (pool.confirm === undefined) skipRule('open() gives no chain, and the pool has no confirm()')
    else await pool.confirm(txs.map(tx => pool.id(tx)))
    await this.waitForRemovals(removalCount)
  }

  /** A pool may follow the chain asynchronously. */
  async waitForRemovals(removalCount: number): Promise<void> {
    this.pendingOperation = 'a removed event for each confirmed transaction'
    await until(this.pool, 'removed', () => this.removed.length >= removalCount)
    this.pendingOperation = 'a port'
  }

  /** Lets the pool catch up with the head. It resolves even if `condition` stays false. */
  async waitForPool(condition: () => boolean): Promise<void> {
    const { pool } = this
    const { promise, resolve } = Promise.withResolvers<void>()
    const checkCondition = (): void => {
      if (condition()) resolve()
    }
    pool.on('removed', checkCondition)
    pool.subscribeProvided?.(checkCondition)
    checkCondition()
    this.pendingOperation = 'waitForUpdates()'
    await (pool.waitForUpdates?.() ?? sleep(systemClock, OPTIONAL_EVENT_TIMEOUT_MS, promise))
    this.pendingOperation = 'a port'
  }

  async isPooled(tx: Uint8Array): Promise<boolean> {
    return matchesExpected(await this.pool.get([this.pool.id(tx)]), [tx])
  }

  /** Imports two blocks, and returns them with a heavier branch of three that is not yet imported. */
  async createFork(txs: Uint8Array[] = []): Promise<{ best: TestBlock[]; competingBranch: TestBlock[] }> {
    const bestBranch = await this.growChain(2, txs)
    if (this.chain.status().finalized > 0) skipRule('blocks are final too soon for a fork')
    return { best: bestBranch, competingBranch: await this.createBranch(3) }
  }

  #requireMember(member: Exclude<keyof ConformanceFixture, 'open'>): void {
    if (this.#fixture[member] === undefined) skipRule(`the fixture has no ${member}()`)
  }

  async #collectVerdicts(callDescription: string, callPort: () => Promise<Verdict[]>): Promise<Verdict[]> {
    this.pendingOperation = callDescription
    const verdicts = await callPort().catch((cause: unknown) => {
      throw new RuleViolation(`${callDescription} threw "${asError(cause).message}"`, { cause })
    })
    this.pendingOperation = 'a port'
    assertRule(
      Array.isArray(verdicts) && verdicts.every(isComplete),
      `${callDescription} returned ${formatValue(verdicts)}, which is not an array of complete verdicts`
    )
    return verdicts
  }
}

function isComplete(verdict: unknown): boolean {
  if (!isVerdict(verdict)) return false
  if (verdict.outcome === 'early') return verdict.needs.length > 0
  return !isRejection(verdict) || (typeof verdict.code === 'string' && typeof verdict.reason === 'string')
}

function requireBytes(value: Uint8Array): Uint8Array {
  if (!(value instanceof Uint8Array)) throw new TypeError(`expected a Uint8Array, got ${formatValue(value)}`)
  return value
}

function requireItems<Items extends Uint8Array[]>(value: Items, expectedCount: number): Items {
  if (!Array.isArray(value) || value.length !== expectedCount)
    throw new TypeError(`expected an array of ${expectedCount}, got ${formatValue(value)}`)
  value.forEach(requireBytes)
  return value
}
