/** The ledger, through the library, RPC and the command. */
import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { toHex } from '@chainmesh/core'
import { DurableQueue } from '@chainmesh/broadcast-queue/durable'
import { openLedger, getTransferId } from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { createMempool, openChain } from '@chainmesh/store'
import { splitIntoBatches } from '../benchmark.ts'
import { COMMAND } from '../command.ts'
import { LedgerFixture } from '../ledger-fixture.ts'
import { processBatches, createRandomTxs, createTemporaryDirectory } from './feature.ts'
import type { AddTeardown, Feature } from './feature.ts'
import type { Ledger } from '@chainmesh/ledger'

const ACCOUNT_COUNT = 1000
const BATCH_SIZE = 1000

// The accounted pool size of one transaction from `createRandomTxs`.
const POOLED_BYTES = 950

async function startLedger(
  addTeardown: AddTeardown
): Promise<{
  fixture: LedgerFixture
  ledger: Ledger
  callMethod: (method: string, params: object[]) => Promise<void>
}> {
  const fixture = new LedgerFixture(ACCOUNT_COUNT)
  const ledger = await openLedger({ path: await createTemporaryDirectory(addTeardown), genesis: fixture.genesis })
  addTeardown(async () => ledger.close())
  const node = await createNode({ ...ledger, rpc: {} })
  addTeardown(node.stop)
  const client = new RpcClient(node.rpcUrl!)
  const callMethod = async (method: string, paramsList: object[]): Promise<void> =>
    processBatches(paramsList, BATCH_SIZE, async batch => {
      for (const { error } of await client.batch(batch.map(params => ({ method, params: { ...params } }))))
        if (error !== undefined) throw error
    })
  return { fixture, ledger, callMethod }
}

/** Calls `method` on a chain of `count` transfers, ten in each block. */
function createReadFeature(
  method: string,
  createParams: (tx: Uint8Array, index: number, addresses: string[]) => object
): Feature {
  return {
    defaultCount: 5000,
    async prepare(itemCount, addTeardown) {
      const { fixture, ledger, callMethod } = await startLedger(addTeardown)
      const txs = fixture.createTransfers(itemCount)
      await ledger.chain.import(splitIntoBatches(txs, 10).map(batch => fixture.createBlock(batch)))
      const addresses = fixture.accounts.map(({ address }) => address)
      const params = txs.map((tx, index) => createParams(tx, index, addresses))
      return async () => callMethod(method, params)
    }
  }
}

export const LEDGER_FEATURES: Record<string, Feature> = {
  fullPool: {
    defaultCount: 20_000,
    async prepare(itemCount, addTeardown) {
      const chain = await openChain({
        directory: await createTemporaryDirectory(addTeardown),
        genesis: new Uint8Array(32)
      })
      addTeardown(async () => chain.close())
      let priority = 0
      const mempool = createMempool({
        chain,
        maxBytes: itemCount * POOLED_BYTES,
        rules: { describe: () => ({ priority: priority++ }) }
      })
      const [initialTxs, evictingTxs] = [createRandomTxs(itemCount), createRandomTxs(itemCount)]
      await processBatches(initialTxs, BATCH_SIZE, async batch => mempool.add(batch))
      return async () => {
        await processBatches(evictingTxs, BATCH_SIZE, async batch => mempool.add(batch))
        if (mempool.size !== itemCount || mempool.has(mempool.id(initialTxs.at(-1)!)))
          throw new Error(`expected ${itemCount} new transactions to replace the pool, got size ${mempool.size}`)
      }
    }
  },

  durableQueue: {
    defaultCount: 10_000,
    async prepare(itemCount, addTeardown) {
      const queue = new DurableQueue({ path: await createTemporaryDirectory(addTeardown), broadcast: async () => {} })
      addTeardown(async () => queue.close())
      const payloads = createRandomTxs(itemCount).map((tx, index) => ({ txid: String(index), tx }))
      return async () =>
        processBatches(payloads, BATCH_SIZE, async batch =>
          Promise.all(batch.map(async payload => queue.enqueue(payload)))
        )
    }
  },

  txSend: {
    defaultCount: 5000,
    async prepare(itemCount, addTeardown) {
      const { fixture, callMethod } = await startLedger(addTeardown)
      const params = fixture.createTransfers(itemCount).map(tx => ({ tx: toHex(tx) }))
      return async () => callMethod('tx_send', params)
    }
  },

  txStatus: createReadFeature('tx_status', tx => ({ id: toHex(getTransferId(tx)) })),
  blockGet: createReadFeature('block_get', (_tx, index) => ({ height: Math.floor(index / 10) })),
  accountGet: createReadFeature('account_get', (_tx, index, addresses) => ({
    address: addresses[index % ACCOUNT_COUNT]
  })),

  devnet: {
    defaultCount: 20_000,
    // It exits with 1 unless the network converges.
    prepare: async itemCount => async () =>
      promisify(execFile)(process.execPath, [COMMAND, 'devnet', '--txs', String(itemCount), '--json'])
  }
}
