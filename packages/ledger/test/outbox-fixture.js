import { toHex } from '@chainmesh/core'
import { createGenesis, openLedger, signBlock, signTransfer, getTransferId } from '@chainmesh/ledger'
import { ManualClock } from '@chainmesh/testkit'
import { alice, authorities, bob, carol, createTempDirectory } from './fixtures.js'

export const BALANCE = 1000n

/** The accounted pool size of one transfer. */
export const POOLED_TRANSFER_BYTES = 985

export const GENESIS = createGenesis({
  authorities: [authorities[0].address],
  accounts: [alice, carol].map(({ address }) => ({ address, balance: BALANCE }))
})

export const getTxid = tx => toHex(getTransferId(tx))

/** A ledger whose relay is its own pool. `relay.gate` delays the batches that are published while it is set. */
export async function startOutbox(t, { path, queue, ...init } = {}) {
  const clock = new ManualClock()
  const ledger = await openLedger({
    path: path ?? (await createTempDirectory(t)),
    genesis: GENESIS,
    workers: 1,
    queue: { clock, ...queue },
    onEquivocation() {},
    ...init
  })
  t.teardown(() => ledger.close())
  const {
    chain: { network },
    mempool,
    outbox,
    rpcMethods
  } = ledger
  const relay = {
    gate: undefined,
    async publish(txs) {
      await this.gate?.(txs)
      return mempool.add(txs)
    }
  }
  const errors = []
  await outbox.start({ services: { txRelay: relay } }, error => errors.push(error))
  return {
    ...ledger,
    clock,
    relay,
    errors,
    signPayment: (nonce, { from = alice, amount = 5, fee = 1 } = {}) =>
      signTransfer(from, {
        network,
        to: bob.publicKey,
        amount: BigInt(amount),
        fee: BigInt(fee),
        nonce: BigInt(nonce)
      }),
    createBlock: (parent, slot, txs = []) => signBlock(authorities[0], { network, parent, slot, txs }),
    sendTxs: async (...txs) => (await outbox.submit(txs)).map(({ outcome, code }) => code ?? outcome),
    getQueueStatus: tx => outbox.find(getTxid(tx))?.view.status,
    getStatus: tx => rpcMethods.tx_status({ id: getTxid(tx) }),
    getPending: ({ address }) => rpcMethods.account_get({ address }).pending
  }
}
