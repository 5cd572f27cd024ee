import test from 'ava'
import {
  createGenesis,
  encodeGenesis,
  generateKey,
  MAX_AMOUNT,
  openLedger,
  signBlock,
  signTransfer,
  getTransferId
} from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import { zmqSubscriber } from '@chainmesh/zmq'
import { Sandbox } from './support/command.js'

test('the ledger announces a transfer first seen in a block, and its backlog, with 64-bit fees intact', async t => {
  const [authority, alice] = [generateKey(), generateKey()]
  const genesis = createGenesis({
    authorities: [authority.address],
    accounts: [{ address: alice.address, balance: MAX_AMOUNT }]
  })
  const ledger = await openLedger({ path: new Sandbox(t).resolvePath('chain'), genesis, workers: 1 })
  const node = await createNode({ ...ledger, zmq: { bind: 'tcp://127.0.0.1:0' } })
  const subscriber = zmqSubscriber({ endpoint: node.status().zmq[0] })
  t.teardown(async () => {
    subscriber.close()
    await node.stop()
    await ledger.close()
  })

  const { network } = ledger.chain
  const fee = 2n ** 62n + 1n
  const [unpooledTx, pendingTx] = [0n, 1n].map(nonce =>
    signTransfer(alice, { network, to: authority.publicKey, amount: 1n, fee, nonce })
  )
  const blocks = [signBlock(authority, { network, parent: encodeGenesis(genesis), slot: 1, txs: [unpooledTx] })]
  blocks.push(signBlock(authority, { network, parent: blocks[0], slot: 2, txs: [] }))
  const production = new Promise(resolve => node.zmq.on('wanted', resolve)).then(async () => {
    await ledger.chain.import([blocks[0]])
    await ledger.mempool.add([pendingTx])
    await ledger.chain.import([blocks[1]])
  })

  const messages = []
  for await (const message of subscriber) {
    if (messages.push(message) === 10) break
  }
  await production
  const topicOrder = [
    'full-txpool_add',
    'minimal-txpool_add',
    'full-miner_data',
    'full-chain_main',
    'minimal-chain_main'
  ].map(name => `json-${name}`)
  const getId = tx => Buffer.from(getTransferId(tx)).toString('hex')
  t.deepEqual(
    messages.map(({ topic }) => topic),
    [...topicOrder, ...topicOrder]
  )
  t.deepEqual(messages[1].body, [{ id: getId(unpooledTx), blob_size: 153n, weight: 153n, fee }])
  t.like(messages[7].body, { height: 3n, prev_slot: 2n, tx_backlog: [{ id: getId(pendingTx), weight: 153n, fee }] })

  await node.stop()
  t.deepEqual(node.zmq.endpoints, [])
})
