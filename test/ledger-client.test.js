import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import test from 'ava'
import { createNode, toHex } from 'chainmesh'
import { createGenesis, openLedger, proposer, signBlock, signTransfer } from 'chainmesh/ledger'
import { generateKey, LedgerClient, UncertainPaymentError } from 'chainmesh/ledger-client'

const [authority, alice, bob] = [generateKey(), generateKey(), generateKey()]

async function startLedger(t, { isProposing }) {
  const path = await mkdtemp(join(tmpdir(), 'chainmesh-client-'))
  const accounts = [{ address: alice.address, balance: 1000n }]
  const genesis = createGenesis({ authorities: [authority.address], accounts, blockIntervalMs: 50 })
  const ledger = await openLedger({ path, genesis, workers: 1 })
  const services = isProposing ? { proposer: proposer({ ledger, key: authority }) } : {}
  const node = await createNode({ ...ledger, services, rpc: {} })
  t.teardown(async () =>
    node
      .stop()
      .then(ledger.close)
      .then(async () => rm(path, { recursive: true }))
  )
  return { node, chain: ledger.chain, client: new LedgerClient(node.rpcUrl) }
}

test('equal payments from two clients at once are each paid once', async t => {
  const { node, client } = await startLedger(t, { isProposing: true })
  const clients = [client, new LedgerClient(node.rpcUrl)]
  const payments = Array.from({ length: 10 }, async (_, index) =>
    clients[index % 2].pay(alice, { to: bob.address, amount: 7n })
  )
  t.deepEqual(
    (await Promise.all(payments)).map(({ status }) => status),
    Array(10).fill('confirmed')
  )
  t.deepEqual((await client.getAccount(alice.address)).confirmed, { balance: 920n, nonce: 10n })
  t.like(await client.rpc.call('account_get', [bob.address]), { confirmed: { balance: '70' } })
})

test('a payment that fails says whether it may still be paid', async t => {
  const { node, client } = await startLedger(t, { isProposing: false })
  const payment = { to: bob.address, amount: 1n }
  for (const [fields, code] of [
    [{ amount: 1000n }, 'INSUFFICIENT_FUNDS'],
    [{ amount: 1 }, 'BAD_AMOUNT'],
    [{ to: bob.address.slice(0, -1) }, 'BAD_ADDRESS'],
    [{ nonce: 1n }, 'NONCE_GAP'],
    [{ until: 'finalized' }, 'BAD_OPTION']
  ])
    t.false(
      (await t.throwsAsync(client.pay(alice, { ...payment, ...fields }), { code })) instanceof UncertainPaymentError
    )
  await t.throwsAsync(new LedgerClient(node.rpcUrl, { network: 'ab'.repeat(32) }).send(alice, payment), {
    code: 'FOREIGN_NETWORK'
  })
  t.is(node.mempool.size, 0)

  const pooled = Promise.withResolvers()
  const controller = new AbortController()
  node.mempool.once('added', pooled.resolve)
  const failure = t.throwsAsync(client.pay(alice, { ...payment, signal: controller.signal }), {
    instanceOf: UncertainPaymentError
  })
  const [{ id }] = await pooled.promise
  controller.abort()
  t.like(await failure, { code: 'INTERRUPTED', id: toHex(id) })
  t.like(await client.send(alice, { ...payment, nonce: 0n, fee: 5n }), { replaced: toHex(id) })
  await t.throwsAsync(client.waitForTransfer(toHex(id)), { code: 'REPLACED' })
})

test('an indexer undoes its blocks after finality has dropped their branch', async t => {
  const { chain, client } = await startLedger(t, { isProposing: false })
  const { network } = chain
  const importBranch = async (amount, length) => {
    let parent = chain.genesis
    for (let slot = 1; slot <= length; slot++) {
      const txs = [signTransfer(alice, { network, to: bob.publicKey, amount, fee: 2n, nonce: BigInt(slot - 1) })]
      await chain.import([(parent = signBlock(authority, { network, parent, slot: 100 * length + slot, txs }))])
    }
  }
  const balances = new Map()
  const indexToHead = async after => {
    const types = []
    for await (const { type, balanceChanges, cursor, head } of client.followChain({ after })) {
      types.push(type)
      for (const [address, change] of balanceChanges) balances.set(address, (balances.get(address) ?? 0n) + change)
      if (cursor.hash === head.hash) return { cursor, types }
    }
  }
  await importBranch(10n, 3)
  const { cursor } = await indexToHead(undefined)
  await importBranch(1n, 4)
  await chain.finalize(chain.status().hash)
  t.is(chain.get(Buffer.from(cursor.hash, 'hex')), undefined)

  const { undo } = await client.rpc.call('chain_changes', { hash: cursor.hash, limit: 2 })
  t.deepEqual(
    undo.map(({ height }) => height),
    [3, 2]
  )
  t.deepEqual((await indexToHead(cursor)).types, [...Array(3).fill('undo'), ...Array(4).fill('apply')])
  t.deepEqual(
    [alice, bob, authority].map(({ address }) => balances.get(address)),
    [988n, 4n, 8n]
  )
})

test('finality reaches a head that arrived while an earlier block was being finalised', async t => {
  const { chain } = await startLedger(t, { isProposing: false })
  let parent = chain.genesis
  const blocks = Array.from(
    { length: 1500 },
    (_, index) => (parent = signBlock(authority, { network: chain.network, parent, slot: index + 1, txs: [] }))
  )
  await Promise.all([chain.import(blocks.slice(0, 1170)), chain.import(blocks.slice(1170))])
  // Finality has no event. Each of these calls is queued behind one step of it.
  for (let step = 0; step < 3; step++) await chain.finalize(chain.network).then(async () => chain.flush())
  t.true(chain.status().finalized > 400, `finalized is ${chain.status().finalized}`)
})
