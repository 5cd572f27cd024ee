// The conformance suite on `createMempool` with fees: over the store, over another chain, and without a chain.
import { setImmediate } from 'node:timers/promises'
import test from 'ava'
import { createMempool } from 'chainmesh'
import { early, invalid } from 'chainmesh/core'
import { conformanceChecks, makeBlock, MemoryChain } from 'chainmesh/testkit'
import { createBlock, openTempChain, toBytes, toText } from '../packages/store/test/fixtures/chains.js'
import { COIN_FIXTURE, decodeCoinTx } from '../packages/testkit/test/fixtures/coin-pool.js'

const CONFIRM_RULES = ['pool-confirm', 'pool-confirm-known']

const listCoinTxs = txs => txs.map(decodeCoinTx).filter(Boolean)
const isUnspent = (coin, status) => (status ?? (/[A-Z]/.test(coin) && 'unspent')) === 'unspent'

function applyTxs(txs, setStatus) {
  for (const { input, output } of listCoinTxs(txs)) {
    setStatus(input, 'spent')
    setStatus(output, 'unspent')
  }
}

const verifyTx = tx => (decodeCoinTx(tx) === undefined ? invalid('MALFORMED', 'expected input>output fee') : undefined)

function describe(tx) {
  const terms = decodeCoinTx(tx)
  return (
    terms && { fee: terms.fee, size: terms.size, spends: [toBytes(terms.input)], provides: [toBytes(terms.output)] }
  )
}

function checkInput(tx, getStatus, pool) {
  const { input } = decodeCoinTx(tx)
  return isUnspent(input, getStatus(input)) || pool.provider(toBytes(input)) ? undefined : early(toBytes(input))
}

function createAsyncRules(getStatus) {
  return {
    verifyTx,
    describe,
    check: async (tx, _state, pool) => setImmediate().then(() => checkInput(tx, getStatus, pool))
  }
}

/** Asserts the list of skipped rules too, so that no rule is skipped unnoticed. */
async function checkPoolRules(t, fixture, expectedSkippedRules) {
  const skippedRules = []
  for (const { rule, run } of conformanceChecks({ ...COIN_FIXTURE, ...fixture })) {
    if (!rule.startsWith('pool-')) continue
    await t.notThrowsAsync(async () => {
      if ((await run()).skipped !== undefined) skippedRules.push(rule)
    })
  }
  t.deepEqual(skippedRules, expectedSkippedRules)
}

test.serial('the pool conforms over the store', async t => {
  const apply = ({ txs }, state) => applyTxs(txs, (coin, status) => state.put(toBytes(coin), toBytes(status)))
  const check = (tx, state, pool) => checkInput(tx, coin => toText(state.get(toBytes(coin))), pool)
  const fixture = {
    async open() {
      const chain = await openTempChain(t, { rules: { apply } })
      return { chain, mempool: createMempool({ chain, rules: { describe, check } }) }
    },
    block: ({ parent, serial, txs }) => createBlock(parent, `block ${serial}`, ...txs),
    invalidBlock: ({ parent }) => createBlock(parent, 'truncated').subarray(0, -1)
  }
  // The store's head event has the provided keys.
  await checkPoolRules(t, fixture, ['pool-provided', ...CONFIRM_RULES])
})

test.serial('the pool conforms over another chain, with asynchronous rules', async t => {
  const fixture = {
    open() {
      const chain = new MemoryChain()
      const [blocks, statuses] = [[], new Map()]
      chain.on('head', ({ disconnected, connected }) => {
        blocks.splice(blocks.length - disconnected.length, Infinity, ...connected)
        statuses.clear()
        for (const { txs } of blocks) applyTxs(txs, (coin, status) => statuses.set(coin, status))
      })
      return { chain, mempool: createMempool({ chain, rules: createAsyncRules(coin => statuses.get(coin)) }) }
    },
    block: ({ parentHash, serial, txs }) => makeBlock(parentHash, { txs: [toBytes(`block ${serial}`), ...txs] }),
    invalidBlock: ({ parentHash }) => makeBlock(parentHash, { invalid: true })
  }
  await checkPoolRules(t, fixture, ['pool-head-ids', ...CONFIRM_RULES])
})

test.serial('the pool conforms without a chain', async t => {
  await checkPoolRules(t, { open: () => ({ mempool: createMempool({ rules: createAsyncRules(() => undefined) }) }) }, [
    'pool-early-confirmed',
    'pool-head-ids',
    'pool-taken-back',
    'pool-fee-confirmed',
    'pool-fee-unpooled',
    'pool-replaced-by-block',
    'pool-provided'
  ])
})
