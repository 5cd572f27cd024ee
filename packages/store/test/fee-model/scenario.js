// Random additions, blocks and reorganisations, with the pool's invariants checked after each.
import assert from 'node:assert/strict'
import { sha256, toHex } from '@chainmesh/core'
import { seededRandom } from '@chainmesh/testkit'
import { createRng } from '../../../../test/simulation/rng.js'
import { toBytes } from '../fixtures/chains.js'
import {
  applyTx,
  decodeTx,
  encodeTx,
  findAncestors,
  listOutputs,
  replayBlocks,
  selectByAncestorFeeRate,
  sumBy,
  sumFees
} from './ledger.js'

const DEFAULT_LIMITS = { maxAncestors: 100, maxDescendants: 100, maxReplacedTxs: 200, incrementalFeeRate: 1 }

const formatNames = txs =>
  txs
    .map(({ name }) => name)
    .sort()
    .join()
const getId = tx => toHex(sha256(encodeTx(tx)))

/** The most ancestors and the most descendants of any of `txs`, itself included. */
function measureGraph(txs) {
  const ancestorSets = [...findAncestors(txs).values()]
  const groups = Map.groupBy(
    ancestorSets.flatMap(ancestors => [...ancestors]),
    ({ name }) => name
  )
  return {
    ancestorCount: Math.max(...ancestorSets.map(({ size }) => size)),
    descendantCount: Math.max(...groups.values().map(({ length }) => length))
  }
}

/** Returns the options of the pool, and the weights of the generator. */
function chooseShape(rng, seed) {
  // Its graph grows to the default limits.
  if (seed % 6 === 0)
    return {
      init: {},
      kinds: [seed % 12 === 0 ? 'deep' : 'wide'],
      stepCount: 12,
      batchSize: 15,
      conflictShare: 0.02,
      blockShare: 0.1,
      maxFee: 100_000
    }
  const init = {
    maxAncestors: rng.nextInt(2, 12),
    maxDescendants: rng.nextInt(2, 12),
    maxReplacedTxs: rng.nextInt(1, 12),
    incrementalFeeRate: rng.pickElement([0.01, 1, 5]),
    ...(rng.nextBoolean(0.4) && { maxBytes: rng.nextInt(10_000, 40_000) })
  }
  const kinds = [
    'root',
    'deep',
    'wide',
    'diamond',
    'diamond',
    ...(rng.nextBoolean(0.4) ? ['nonce', 'nonce', 'nonce'] : [])
  ]
  // A low `maxFee` makes ties frequent.
  return {
    init,
    kinds,
    stepCount: 60,
    batchSize: 3,
    conflictShare: 0.2,
    blockShare: 0.12,
    maxFee: rng.pickElement([3, 100_000, 100_000])
  }
}

export class FeeScenario {
  /** The transactions of each block of the best branch, and the encoded blocks. */
  #branch = []
  #encodedBlocks = []
  #mirroredIds = new Set()
  #removals = []
  #errors = []
  #serial = 0
  /** By name. Ties go to the lowest: a disconnected transaction is older than all others. */
  #arrivalOrder = new Map()
  #oldestArrival = 0
  #rng
  #shape
  #limits
  #ports
  #counts

  /** Counts in `counts` each verdict, removal cause and kind of step that occurred. */
  static async run(t, openPool, seed, counts) {
    const scenario = new FeeScenario()
    scenario.#rng = createRng({ random: seededRandom(seed) })
    scenario.#shape = chooseShape(scenario.#rng, seed)
    scenario.#limits = { ...DEFAULT_LIMITS, ...scenario.#shape.init }
    scenario.#counts = counts
    scenario.#ports = await openPool(t, { ...scenario.#shape.init, onError: error => scenario.#errors.push(error) })
    await scenario.#runSteps().catch(error => {
      throw new Error(`seed ${seed}: ${error.message}`, { cause: error })
    })
  }

  async #runSteps() {
    const [{ pool }, rng] = [this.#ports, this.#rng]
    pool.on('added', txs => {
      for (const { id } of txs)
        assert.ok(!this.#mirroredIds.has(toHex(id)) && this.#mirroredIds.add(toHex(id)), 'added twice')
    })
    pool.on('removed', txs => {
      for (const removal of txs) {
        assert.ok(this.#mirroredIds.delete(toHex(removal.id)), 'removed, but not added')
        this.#removals.push(removal)
        this.#countCase(removal.cause)
      }
    })
    for (let step = 0; step < this.#shape.stepCount; step++) {
      this.#removals = []
      if (!rng.nextBoolean(this.#shape.blockShare))
        await (rng.nextBoolean(0.8) ? this.#addOneByOne() : this.#addBatch())
      else if (this.#branch.length > 0 && rng.nextBoolean(0.5)) await this.#reorganiseChain()
      else await this.#connectBlock()
      this.#checkContents()
      this.#checkSelections()
    }
  }

  #countCase(name) {
    this.#counts[name] = (this.#counts[name] ?? 0) + 1
  }

  #readPool() {
    const { pool } = this.#ports
    return pool.get([...pool.ids()]).map(decodeTx)
  }

  /** Creates a transaction on the confirmed state and `pendingTxs`. A conflict spends what one of those spends. */
  #createTx(pendingTxs, isConflict = this.#rng.nextBoolean(this.#shape.conflictShare)) {
    const rng = this.#rng
    const state = replayBlocks(this.#branch)
    const kind = rng.pickElement(this.#shape.kinds)
    const name = `tx${++this.#serial}`
    this.#arrivalOrder.set(name, this.#serial)
    const spentCoins = new Set(pendingTxs.flatMap(({ inputs }) => inputs))
    const coins = [...this.#branch.flat().slice(-5), ...pendingTxs]
      .flatMap(listOutputs)
      .filter(coin => !spentCoins.has(coin) && state.get(coin) !== 'spent')
    const inputs = {
      root: [],
      deep: coins.slice(-1),
      wide: coins.slice(0, 1),
      diamond: rng.shuffleElements(coins.slice(-10)).slice(0, rng.nextInt(2, 3)),
      nonce: rng.nextBoolean(0.2) ? coins.slice(-1) : []
    }[kind]
    if (isConflict)
      inputs.splice(rng.nextInt(0, 1), Infinity, ...rng.shuffleElements([...spentCoins]).slice(0, rng.nextInt(1, 2)))
    const tx = {
      name,
      inputs: inputs.length > 0 || kind === 'nonce' ? inputs : [`genesis${name}.0`],
      outputCount: kind === 'wide' ? rng.nextInt(2, 12) : rng.nextInt(1, 3),
      fee: 100 * (rng.nextLogUniform(1, this.#shape.maxFee) - 1) * (isConflict ? rng.nextInt(1, 20) : 1),
      size: this.#shape.maxFee < 10 ? 100 : rng.nextLogUniform(50, 1000)
    }
    if (kind !== 'nonce') return tx
    const sender = rng.pickElement(['alice', 'bob'])
    const queueLength = pendingTxs.filter(pendingTx => pendingTx.sender === sender).length
    return {
      ...tx,
      sender,
      nonce: Number(state.get(sender) ?? 0) + (isConflict ? rng.nextInt(0, queueLength) : queueLength)
    }
  }

  async #addOneByOne() {
    let before = this.#readPool()
    for (let index = 0; index < this.#shape.batchSize; index++) {
      const tx = this.#createTx(before)
      this.#removals = []
      const [verdict] = await this.#ports.pool.add([encodeTx(tx)])
      this.#countCase(verdict.code ?? verdict.outcome)
      const after = this.#readPool()
      if (verdict.outcome !== 'accepted')
        assert.equal(formatNames(after), formatNames(before), `${verdict.code} changed the pool`)
      if (verdict.code === 'TOO_MANY_ANCESTORS')
        assert.ok(
          findAncestors([...before, tx]).get(tx).size > this.#limits.maxAncestors,
          'refused within maxAncestors'
        )
      const replacedTxs = this.#removals.filter(({ cause }) => cause === 'replaced')
      if (replacedTxs.length > 0) {
        const increment = this.#limits.incrementalFeeRate * tx.size
        assert.ok(
          sumFees(after) >= sumFees(before) + increment,
          `replacement ${tx.name} took the total fee from ${sumFees(before)} to ${sumFees(after)}`
        )
        assert.ok(replacedTxs.length <= this.#limits.maxReplacedTxs, `${tx.name} replaced ${replacedTxs.length}`)
        for (const { replacedBy } of replacedTxs) assert.equal(toHex(replacedBy), getId(tx))
      }
      before = after
    }
  }

  async #addBatch() {
    const txs = this.#readPool()
    for (let index = 0; index < 2 * this.#shape.batchSize; index++) txs.push(this.#createTx(txs))
    const batch = txs.slice(-2 * this.#shape.batchSize)
    const verdicts = await this.#ports.pool.add(batch.map(encodeTx))
    for (const [index, { outcome }] of verdicts.entries())
      assert.equal(this.#mirroredIds.has(getId(batch[index])), outcome === 'accepted')
  }

  /**
   * Replaces the top `depth` blocks with `blockCount` new ones, of a few unpooled conflicts and some of `candidateTxs`.
   */
  async #importBranch(depth, blockCount, candidateTxs) {
    const [{ chain, pool, encodeBlock }, rng] = [this.#ports, this.#rng]
    const concurrentTx = this.#createTx(this.#readPool(), false)
    for (const blocks of [this.#branch, this.#encodedBlocks]) blocks.length -= depth
    for (let index = 0; index < blockCount; index++) {
      const state = replayBlocks(this.#branch)
      const conflicts = Array.from({ length: rng.nextInt(0, 2) }, () => this.#createTx(candidateTxs, true))
      const txs = [...conflicts, ...candidateTxs.filter(() => rng.nextBoolean(0.5 / blockCount)), ...conflicts].filter(
        tx => applyTx(state, tx)
      )
      this.#branch.push(txs)
      this.#encodedBlocks.push(
        encodeBlock(this.#encodedBlocks.at(-1), [toBytes(`block ${++this.#serial}`), ...txs.map(encodeTx)])
      )
    }
    // An admission that is in progress when the head changes must not survive on stale state.
    const concurrentAdd = depth > 0 ? pool.add([encodeTx(concurrentTx)]) : undefined
    await chain.import(this.#encodedBlocks.slice(-blockCount))
    await Promise.all([concurrentAdd, pool.waitForUpdates()])
    assert.equal(chain.status().height, this.#branch.length)
  }

  async #connectBlock() {
    const pooledTxs = this.#ports.pool.select().map(decodeTx)
    await this.#importBranch(0, 1, pooledTxs)
    const state = replayBlocks(this.#branch)
    const remainingTxs = this.#readPool()
    // A block may also release the orphans of an earlier reorganisation, which may replace or evict others.
    if (!remainingTxs.every(tx => pooledTxs.some(({ name }) => name === tx.name))) return
    assert.equal(
      formatNames(remainingTxs),
      formatNames(pooledTxs.filter(tx => applyTx(state, tx))),
      'the block did not remove exactly what it invalidated'
    )
    const confirmedIds = this.#branch.at(-1).map(getId)
    for (const { id, cause, replacedBy } of this.#removals) {
      assert.equal(cause === 'confirmed', confirmedIds.includes(toHex(id)))
      assert.ok(
        cause === 'confirmed' || (replacedBy && confirmedIds.includes(toHex(replacedBy))),
        `a removal as ${cause} names no transaction of the block`
      )
      if (cause !== 'confirmed') this.#countCase('blockConflict')
    }
  }

  async #reorganiseChain() {
    const depth = this.#rng.nextInt(1, Math.min(3, this.#branch.length))
    const disconnectedTxs = this.#branch.slice(-depth).flat()
    for (const { name } of disconnectedTxs.toReversed()) this.#arrivalOrder.set(name, --this.#oldestArrival)
    await this.#importBranch(depth, depth + 1, [...disconnectedTxs, ...this.#ports.pool.select().map(decodeTx)])
    if (disconnectedTxs.some(tx => this.#mirroredIds.has(getId(tx)))) this.#countCase('readmission')
  }

  #checkContents() {
    const { pool } = this.#ports
    const { maxAncestors, maxDescendants, maxBytes = Infinity } = this.#limits
    const txs = this.#readPool()
    assert.deepEqual(this.#errors, [])
    assert.equal(
      [...this.#mirroredIds].sort().join(),
      txs.map(getId).sort().join(),
      'the events do not mirror the pool'
    )
    assert.ok(pool.bytes <= maxBytes, `${pool.bytes} bytes exceed maxBytes`)
    for (const tx of txs)
      for (const coin of tx.inputs) assert.equal(decodeTx(pool.getSpender(toBytes(coin))).name, tx.name)

    // The limits do not count a sender's earlier nonces.
    const { ancestorCount, descendantCount } = measureGraph(txs.map(({ name, inputs }) => ({ name, inputs })))
    assert.ok(ancestorCount <= maxAncestors, `${ancestorCount} ancestors exceed ${maxAncestors}`)
    assert.ok(descendantCount <= maxDescendants, `${descendantCount} descendants exceed ${maxDescendants}`)
    if (ancestorCount === DEFAULT_LIMITS.maxAncestors) this.#countCase('defaultAncestorLimit')
    if (descendantCount === DEFAULT_LIMITS.maxDescendants) this.#countCase('defaultDescendantLimit')
  }

  #checkSelections() {
    const txs = this.#readPool().sort(
      (left, right) => this.#arrivalOrder.get(left.name) - this.#arrivalOrder.get(right.name)
    )
    const select = limits => {
      const selectedTxs = this.#ports.pool.select(limits).map(decodeTx)
      const state = replayBlocks(this.#branch)
      for (const tx of selectedTxs)
        assert.ok(applyTx(state, tx), `${tx.name} is not valid at its index in the selection`)
      return selectedTxs
    }
    assert.equal(formatNames(select()), formatNames(txs), 'a selection without limits is not the whole pool')
    const measures = { maxCount: () => 1, maxSize: ({ size }) => size, maxBytes: tx => encodeTx(tx).length }
    const limitNames = this.#rng.shuffleElements(Object.keys(measures)).slice(0, this.#rng.nextInt(1, 2))
    const limits = Object.fromEntries(limitNames.map(name => [name, this.#rng.nextInt(1, sumBy(txs, measures[name]))]))
    const selectedTxs = select(limits)
    for (const name of limitNames)
      assert.ok(sumBy(selectedTxs, measures[name]) <= limits[name], `the selection exceeds ${name}`)
    // Only a sender's queue can exceed the limit, and its later nonces then rank alone.
    if (measureGraph(txs).ancestorCount > this.#limits.maxAncestors) return this.#countCase('longQueue')
    if (txs.some(({ sender }) => sender !== undefined)) this.#countCase('packagedQueue')
    const [fee, referenceFee] = [sumFees(selectedTxs), sumFees(selectByAncestorFeeRate(txs, limits))]
    assert.ok(
      fee >= referenceFee,
      `with ${JSON.stringify(limits)} the selection pays ${fee}, and the reference ${referenceFee}`
    )
  }
}
