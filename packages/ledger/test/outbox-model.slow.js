import { decodeTransfer } from '@chainmesh/ledger'
import test from 'ava'
import * as fc from 'fast-check'
import { alice, bob, carol } from './fixtures.js'
import { BALANCE, getTxid, POOLED_TRANSFER_BYTES, startOutbox } from './outbox-fixture.js'

const SENDERS = [alice, carol]
const LEDGER_INIT = { maxPoolBytes: 3 * POOLED_TRANSFER_BYTES }

const paymentArbitrary = fc.record({
  sender: fc.nat(1),
  nonceOffset: fc.constantFrom(0, 0, 0, -1, -2, 1),
  amount: fc.nat(200),
  fee: fc.integer({ min: 1, max: 9 })
})
const stepArbitrary = fc.oneof(
  {
    weight: 6,
    arbitrary: fc.record({
      type: fc.constant('send'),
      payments: fc.array(paymentArbitrary, { minLength: 1, maxLength: 3 })
    })
  },
  { weight: 4, arbitrary: fc.record({ type: fc.constantFrom('block', 'reorganise', 'reopen', 'wait') }) }
)

test('through any payments, evictions, reorganisations and restarts, each nonce goes to the last transfer acknowledged', async t => {
  await fc.assert(
    fc.property(fc.array(stepArbitrary, { minLength: 5, maxLength: 25, size: 'max' }), async steps => {
      let ledger = await startOutbox(t, LEDGER_INIT)
      let slot = 0
      /** For each sender, by nonce: the transfer that must be paid. */
      const model = SENDERS.map(() => new Map())
      const getNextNonce = sender => {
        let nonce = 0
        while (model[sender].has(nonce)) nonce++
        return nonce
      }
      const sumTransfers = (txs, getValue) => txs.reduce((sum, tx) => sum + getValue(decodeTransfer(tx)), 0n)
      const extendChain = async (parent, txs) => {
        const block = ledger.createBlock(parent, ++slot, txs)
        await ledger.chain.import([block])
        return block
      }
      const confirmPool = async () => extendChain(ledger.chain.get(ledger.chain.status().hash), ledger.mempool.select())
      const actions = {
        async send({ payments }) {
          const txs = payments.map(({ sender, nonceOffset, amount, fee }) =>
            ledger.signPayment(Math.max(getNextNonce(sender) + nonceOffset, 0), { from: SENDERS[sender], amount, fee })
          )
          const outcomes = await ledger.sendTxs(...txs)
          txs.forEach((tx, index) => {
            if (!['accepted', 'early', 'stored'].includes(outcomes[index])) return
            model[payments[index].sender].set(Number(decodeTransfer(tx).nonce), tx)
          })
        },
        block: confirmPool,
        async reorganise() {
          const { chain } = ledger
          await extendChain(await extendChain(chain.get(chain.hashAt(Math.max(chain.status().height - 1, 0)))))
        },
        async reopen() {
          await ledger.close()
          ledger = await startOutbox(t, { ...LEDGER_INIT, path: ledger.path })
        },
        wait: async () => ledger.clock.run(60_000)
      }

      for (const action of steps) {
        await actions[action.type](action)
        SENDERS.forEach((key, sender) => {
          const cost = sumTransfers([...model[sender].values()], ({ amount, fee }) => amount + fee)
          t.deepEqual(ledger.getPending(key), { nonce: String(getNextNonce(sender)), balance: String(BALANCE - cost) })
        })
        t.is(
          ledger.getPending(bob).balance,
          String(
            sumTransfers(
              model.flatMap(txs => [...txs.values()]),
              ({ amount }) => amount
            )
          )
        )
      }

      const expectedTxs = model.flatMap((txs, sender) =>
        [...txs].filter(([nonce]) => nonce < getNextNonce(sender)).map(([, tx]) => tx)
      )
      for (let round = 0; round < expectedTxs.length + 1; round++) {
        await actions.wait()
        await confirmPool()
      }
      t.deepEqual(expectedTxs.filter(tx => ledger.getStatus(tx).status !== 'confirmed').map(getTxid), [])
      t.deepEqual(ledger.errors, [])
      await ledger.close()
    }),
    { seed: 1, numRuns: 40 }
  )
})
