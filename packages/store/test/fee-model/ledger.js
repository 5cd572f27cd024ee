// A chain of coins and nonces, its pool rules, and a reference for selection. Nothing here uses the pool's own code.
import { setImmediate } from 'node:timers/promises'
import { early, invalid, sha256 } from '@chainmesh/core'
import { createMempool } from '@chainmesh/store'
import { makeBlock, MemoryChain } from '@chainmesh/testkit'
import { createBlock, GENESIS, openTempChain, toBytes, toText } from '../fixtures/chains.js'

// A transaction is the JSON of `{ name, inputs, outputCount, fee, size, sender?, nonce? }`. A coin is `name.index`.
export const encodeTx = tx => toBytes(JSON.stringify(tx))
export const decodeTx = bytes => JSON.parse(toText(bytes))
export const listOutputs = ({ name, outputCount }) =>
  Array.from({ length: outputCount }, (_, index) => `${name}.${index}`)
export const sumBy = (txs, getValue) => txs.reduce((sum, tx) => sum + getValue(tx), 0)
export const sumFees = txs => sumBy(txs, ({ fee }) => fee)

/** `state` maps a coin to `unspent` or `spent`, and a sender to its next nonce. Every `genesis` coin starts unspent. */
const isUnspent = (coin, status) => (status ?? (coin.startsWith('genesis') && 'unspent')) === 'unspent'

/** Returns false, and changes nothing, if `tx` is not valid on `state`. */
export function applyTx(state, tx) {
  if (!tx.inputs.every(coin => isUnspent(coin, state.get(coin)))) return false
  if (tx.sender !== undefined && tx.nonce !== Number(state.get(tx.sender) ?? 0)) return false
  for (const coin of tx.inputs) state.set(coin, 'spent')
  for (const coin of listOutputs(tx)) state.set(coin, 'unspent')
  if (tx.sender !== undefined) state.set(tx.sender, String(tx.nonce + 1))
  return true
}

export function replayBlocks(blocks) {
  const state = new Map()
  for (const tx of blocks.flat()) applyTx(state, tx)
  return state
}

const POOL_RULES = {
  describe(bytes) {
    if (bytes[0] !== '{'.charCodeAt(0)) return undefined
    const tx = decodeTx(bytes)
    const sender = tx.sender && { account: toBytes(tx.sender), nonce: BigInt(tx.nonce) }
    return {
      fee: tx.fee,
      size: tx.size,
      spends: tx.inputs.map(toBytes),
      provides: listOutputs(tx).map(toBytes),
      sender
    }
  },
  account: (account, state) => ({ nonce: BigInt(toText(state.get(account)) ?? 0) }),
  check(bytes, state, pool) {
    const missingCoins = decodeTx(bytes).inputs.filter(
      coin => !isUnspent(coin, toText(state.get(toBytes(coin)))) && pool.provider(toBytes(coin)) === undefined
    )
    return missingCoins.length > 0 ? early(...missingCoins.map(toBytes)) : undefined
  }
}

const decodeBlockTxs = txs => txs.slice(1).map(decodeTx)

/** Each opener returns a pool, its chain, and a function that encodes a block, whose first item makes it unique. */
export async function openStorePool(t, init) {
  const apply = ({ txs }, writer) => {
    const state = {
      get: key => toText(writer.get(toBytes(key))),
      set: (key, value) => writer.put(toBytes(key), toBytes(value))
    }
    return decodeBlockTxs(txs).every(tx => applyTx(state, tx))
      ? undefined
      : invalid('BAD_TX', 'a transaction does not apply')
  }
  const chain = await openTempChain(t, { rules: { apply } })
  const encodeBlock = (parent, items) => createBlock(parent ?? GENESIS, ...items)
  return { chain, pool: createMempool({ chain, rules: POOL_RULES, ...init }), encodeBlock }
}

export async function openAsyncPool(_t, init) {
  const chain = new MemoryChain()
  const blocks = []
  let state = new Map()
  chain.on('head', ({ disconnected, connected }) => {
    blocks.splice(blocks.length - disconnected.length, Infinity, ...connected.map(({ txs }) => decodeBlockTxs(txs)))
    state = replayBlocks(blocks)
  })
  let callCount = 0
  const makeAsync =
    rule =>
    async (...args) => {
      if (++callCount % 7 === 0) await setImmediate()
      return rule(...args)
    }
  const rules = Object.fromEntries(Object.entries(POOL_RULES).map(([name, rule]) => [name, makeAsync(rule)]))
  const reader = { get: key => (state.has(toText(key)) ? toBytes(state.get(toText(key))) : undefined) }
  const encodeBlock = (parent, txs) => makeBlock(parent === undefined ? chain.network : sha256(parent), { txs })
  return { chain, pool: createMempool({ chain, state: reader, rules, ...init }), encodeBlock }
}

/** Maps each of `txs` to the set of itself and its ancestors among them. */
export function findAncestors(txs) {
  const txsByName = new Map(txs.map(tx => [tx.name, tx]))
  const ancestorsByTx = new Map()
  const visitTx = tx =>
    ancestorsByTx.getOrInsertComputed(tx, () => {
      const previousTx = tx.sender && txs.find(({ sender, nonce }) => sender === tx.sender && nonce === tx.nonce - 1)
      const parents = [...tx.inputs.map(coin => txsByName.get(coin.split('.')[0])), previousTx].filter(Boolean)
      return new Set([...parents.flatMap(parent => [...visitTx(parent)]), tx])
    })
  txs.forEach(visitTx)
  return ancestorsByTx
}

/** Repeatedly takes the package with the best fee rate that fits. Among equals it takes the first of `txs`. */
export function selectByAncestorFeeRate(txs, { maxCount = Infinity, maxSize = Infinity, maxBytes = Infinity }) {
  const ancestorsByTx = findAncestors(txs)
  const byteLengths = new Map(txs.map(tx => [tx, encodeTx(tx).length]))
  const selectedTxs = new Set()
  for (;;) {
    let best
    for (const tx of txs.filter(candidate => !selectedTxs.has(candidate))) {
      const members = [...ancestorsByTx.get(tx)].filter(member => !selectedTxs.has(member))
      const [fee, size, bytes] = [
        sumFees(members),
        sumBy(members, member => member.size),
        sumBy(members, member => byteLengths.get(member))
      ]
      const isFitting = members.length <= maxCount && size <= maxSize && bytes <= maxBytes
      if (isFitting && (best === undefined || fee * best.size > best.fee * size)) best = { members, fee, size, bytes }
    }
    if (best === undefined) return [...selectedTxs]
    for (const member of best.members) selectedTxs.add(member)
    maxCount -= best.members.length
    maxSize -= best.size
    maxBytes -= best.bytes
  }
}
