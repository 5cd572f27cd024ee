/** Seeded UTXO transactions of 250 bytes, and the three sets of pool rules that read them. */
import { early, packItems, sha256, unpackItems } from '@chainmesh/core'
import { createUtxoRules } from '@chainmesh/store'
import { seededRandom } from '@chainmesh/testkit'
import type { ChainRules, PoolRules } from '@chainmesh/store'

export const TX_BYTES = 250

// The layout: the input count, whether the inputs are unconfirmed, the fee, each output's amount, and the outpoints.
const [UNCONFIRMED_OFFSET, FEE_OFFSET, AMOUNT_OFFSET, INPUTS_OFFSET] = [1, 2, 6, 12]
const AMOUNT_BYTES = 6
const HASH_BYTES = 32
const OUTPOINT_BYTES = HASH_BYTES + 4
const OUTPUT_COUNT = 2

// Each generation halves an amount, and this covers the fees of the deepest.
const GENESIS_AMOUNT = 2 ** 46
const MAX_DEPTH = 24

// Fee rates are log-uniform from 1 to this.
const MAX_FEE_RATE = 1000

// Of the transactions with an unconfirmed parent, so that the graph is not only trees.
const TWO_INPUT_SHARE = 0.2

export type RulesName = 'priority' | 'fee' | 'utxo'

export interface Workload {
  genesis: Uint8Array
  txs: Uint8Array[]
  ids: Uint8Array[]
}

interface Coin {
  txId: Uint8Array
  index: number
  amount: number
  depth: number
}

const asBuffer = (bytes: Uint8Array): Buffer => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength)

export const encodeBlock = (parentHash: Uint8Array, txs: Uint8Array[]): Uint8Array =>
  Buffer.concat([parentHash, packItems(txs)])

function encodeTx(inputs: Coin[], fee: number, amount: number): Uint8Array {
  const tx = Buffer.alloc(TX_BYTES)
  tx[0] = inputs.length
  tx[UNCONFIRMED_OFFSET] = Number(inputs.some(({ depth }) => depth > 0))
  tx.writeUInt32BE(fee, FEE_OFFSET)
  tx.writeUIntBE(amount, AMOUNT_OFFSET, AMOUNT_BYTES)
  for (const [inputIndex, { txId, index }] of inputs.entries()) {
    tx.set(txId, INPUTS_OFFSET + inputIndex * OUTPOINT_BYTES)
    tx.writeUInt32BE(index, INPUTS_OFFSET + inputIndex * OUTPOINT_BYTES + HASH_BYTES)
  }
  return tx
}

/**
 * Every third of the first `dependentRange` transactions spends outputs of random earlier ones, so each prefix has the
 * same shape. The others spend outputs of the genesis, whose transaction has the output count instead of a fee.
 */
export function createWorkload(txCount: number, dependentRange: number): Workload {
  const rng = seededRandom(1)
  const genesisTx = encodeTx([], txCount, GENESIS_AMOUNT)
  const genesisTxId = sha256(genesisTx)
  const coins: Coin[] = []
  const takeCoin = (): Coin => {
    const index = Math.floor(rng() * coins.length)
    const coin = coins[index]!
    coins[index] = coins.at(-1)!
    coins.pop()
    return coin
  }
  const [txs, ids]: [Uint8Array[], Uint8Array[]] = [[], []]
  for (let index = 0; index < txCount; index++) {
    const inputs =
      index % 3 === 2 && index < dependentRange
        ? Array.from({ length: rng() < TWO_INPUT_SHARE ? 2 : 1 }, takeCoin)
        : [{ txId: genesisTxId, index, amount: GENESIS_AMOUNT, depth: 0 }]
    const inputAmount = inputs.reduce((sum, { amount }) => sum + amount, 0)
    const amount = Math.floor((inputAmount - TX_BYTES * MAX_FEE_RATE ** rng()) / OUTPUT_COUNT)
    const tx = encodeTx(inputs, inputAmount - OUTPUT_COUNT * amount, amount)
    const txId = sha256(tx)
    const depth = 1 + Math.max(...inputs.map(input => input.depth))
    if (depth < MAX_DEPTH) coins.push({ txId, index: 0, amount, depth }, { txId, index: 1, amount, depth })
    txs.push(tx)
    ids.push(txId)
  }
  return { genesis: encodeBlock(new Uint8Array(HASH_BYTES), [genesisTx]), txs, ids }
}

function readOutpoints(tx: Uint8Array): Uint8Array[] {
  const outpoints: Uint8Array[] = []
  for (let offset = INPUTS_OFFSET; outpoints.length < tx[0]!; offset += OUTPOINT_BYTES)
    outpoints.push(tx.subarray(offset, offset + OUTPOINT_BYTES))
  return outpoints
}

/** They read no state, so that the pool's own cost is nearly all that is measured. */
function createMinimalRules(term: 'priority' | 'fee'): PoolRules {
  return {
    describe(tx, id) {
      const [fee, spends, provides] = [asBuffer(tx).readUInt32BE(FEE_OFFSET), readOutpoints(tx), [id]]
      return term === 'fee' ? { fee, spends, provides } : { priority: fee, spends, provides }
    },
    check(tx, _state, pool) {
      if (tx[UNCONFIRMED_OFFSET] === 0) return undefined
      const parentIds = readOutpoints(tx).map(outpoint => outpoint.subarray(0, HASH_BYTES))
      const missingIds = parentIds.filter(id => pool.provider(id) === undefined && !pool.isConfirmed(id))
      return missingIds.length > 0 ? early(...missingIds) : undefined
    }
  }
}

export function createRules(name: RulesName): { chain: ChainRules; pool: PoolRules } {
  const txs = (block: Uint8Array): Uint8Array[] => unpackItems(block.subarray(HASH_BYTES), Infinity)
  if (name !== 'utxo') return { chain: { txs }, pool: createMinimalRules(name) }
  const utxo = createUtxoRules({
    authorize: () => undefined,
    decodeTx(tx) {
      const bytes = asBuffer(tx)
      const output = { amount: BigInt(bytes.readUIntBE(AMOUNT_OFFSET, AMOUNT_BYTES)), owner: tx.subarray(-HASH_BYTES) }
      return {
        inputs: readOutpoints(tx).map(outpoint => ({
          txId: outpoint.subarray(0, HASH_BYTES),
          index: asBuffer(outpoint).readUInt32BE(HASH_BYTES)
        })),
        outputs: Array.from({ length: tx[0] === 0 ? bytes.readUInt32BE(FEE_OFFSET) : OUTPUT_COUNT }, () => output)
      }
    }
  })
  return { chain: { txs, apply: utxo.apply }, pool: utxo.pool }
}
