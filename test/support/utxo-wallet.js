/** The wallet of examples/utxo as a child process. It calls the methods that its parent requests, and reports events. */
import { createPrivateKey } from 'node:crypto'
import { once } from 'node:events'
import { join } from 'node:path'
import { until } from '@chainmesh/testkit'
import { startNode } from '../../examples/dist/utxo/chain.js'
import { Wallet } from '../../examples/dist/utxo/wallet.js'

process.on('disconnect', () => process.exit())
process.send({ name: 'loaded' })
const [{ directory, genesis, bootstrap, pem, minHeight = 0, crashEvent }] = await once(process, 'message')
const host = await startNode(directory, genesis, bootstrap)
await until(host.chain, 'head', () => host.chain.status().height >= minHeight)

const report = (name, txid, replacedBy) => process.send({ name, txid, replacedBy })
const wallet = new Wallet(host, {
  path: join(directory, 'queue'),
  privateKey: createPrivateKey(pem),
  rollback: ({ txid }, { replacedBy }) => report('rollback', txid, replacedBy)
})
for (const name of ['confirmed', 'unconfirmed', 'final', 'needsAttention'])
  wallet.queue.on(name, ({ txid }) => (name === crashEvent ? process.kill(process.pid, 'SIGKILL') : report(name, txid)))

process.on('message', async ({ method, args }) => {
  const result = await (method in wallet ? wallet : wallet.queue)[method](...args)
  process.send({ name: 'result', result })
})
process.send({ name: 'ready' })
