import { toHex } from '@chainmesh/core'
import { createNode } from '@chainmesh/node'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { createMempool } from '@chainmesh/store'
import test from 'ava'
import { createBlock, createBranch, toBytes, GENESIS, openTempChain } from '../packages/store/test/fixtures/chains.js'

test('tx_status follows a transaction into the store, through a reorganisation, and to finality', async t => {
  const chain = await openTempChain(t)
  const node = await createNode({ chain, mempool: createMempool({ chain }), rpc: {} })
  t.teardown(node.stop)
  const client = new RpcClient(node.rpcUrl)
  const { id } = await client.call('tx_send', { tx: toHex(toBytes('payment')) })
  const getStatus = async () => client.call('tx_status', { id })
  t.deepEqual(await getStatus(), { id, status: 'pending' })

  await chain.import([createBlock(GENESIS, 'payment')])
  const block = toHex(chain.hashAt(1))
  t.deepEqual(await getStatus(), { id, status: 'confirmed', block, height: 1, confirmations: 1, final: false })
  t.like(await client.call('block_get', { hash: block }), { height: 1 })

  await chain.import(createBranch(GENESIS, ['other', 'payment', 'last']))
  t.like(await getStatus(), { block: toHex(chain.hashAt(2)), height: 2, confirmations: 2, final: false })
  t.false('height' in (await client.call('block_get', { hash: block })))
  await chain.finalize(chain.hashAt(2))
  t.like(await getStatus(), { final: true })
  t.like(await client.call('tx_status', { id: 'ab'.repeat(5000) }), { status: 'unknown' })
})
