import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createNode, toHex } from 'chainmesh'
import { createGenesis, KeyPair, openLedger, proposer, signTransfer } from 'chainmesh/ledger'
import { openProgram, publishFromPage, startNetwork, waitForPageHeight } from './browser/fixtures.js'
import { testPage } from './support/browser.js'

const listPenalties = ({ peers }) => peers.flatMap(({ changes }) => changes)

testPage('a page finds a node, syncs, has a transaction confirmed, and recovers from its restart', async (t, page) => {
  const network = await startNetwork(t, 10_000)
  await openProgram(t, page)
  const pageId = await page.evaluate(async bootstrap => startPeer(bootstrap), network.bootstrap)
  await waitForPageHeight(page, 10_000)

  t.is(await publishFromPage(page, 'from the page'), 'accepted')
  await network.waitForTx('from the page')
  await network.proposeBlock()
  await waitForPageHeight(page, 10_001)
  await page.evaluate(async () => until(mempool, 'removed', () => mempool.size === 0))
  t.true(await page.evaluate(() => mempool.isConfirmed(plugins.sha256(new TextEncoder().encode('from the page')))))

  await network.node.stop()
  await page.evaluate(async () => until(services.nodeManager, 'leave', () => services.nodeManager.list().length === 0))
  await publishFromPage(page, 'while the node is down')
  await network.startNode()
  await network.proposeBlock([])
  await Promise.all([waitForPageHeight(page, 10_002), network.waitForTx('while the node is down')])
  // The page's pool lacks this block's transaction, so the block arrives in chunks.
  await network.proposeBlock([crypto.getRandomValues(new Uint8Array(65_536)), new Uint8Array(500_000)])
  await waitForPageHeight(page, 10_003)

  t.is(await page.evaluate(() => plugins.toHex(chain.status().hash)), toHex(network.chain.status().hash))
  const description = network.node.services.nodeManager.describe()
  t.true(description.peers.some(({ id }) => id === pageId))
  t.deepEqual(listPenalties(description), [])
  t.deepEqual(listPenalties(await page.evaluate(() => services.nodeManager.describe())), [])
})

testPage("a page's wallet signs as Node does, and pays through a node that allows its origin", async (t, page) => {
  const origin = await openProgram(t, page)
  const [authority, alice] = [1, 2].map(byte => new KeyPair(new Uint8Array(32).fill(byte)))
  const path = await mkdtemp(join(tmpdir(), 'chainmesh-browser-'))
  const accounts = [{ address: alice.address, balance: 100n }]
  const genesis = createGenesis({ authorities: [authority.address], accounts, blockIntervalMs: 100 })
  const ledger = await openLedger({ path, genesis, workers: 1 })
  const services = { proposer: proposer({ ledger, key: authority }) }
  const node = await createNode({ ...ledger, services, rpc: { allowedOrigins: [origin], token: 'secret' } })
  t.teardown(async () =>
    node
      .stop()
      .then(ledger.close)
      .then(async () => rm(path, { recursive: true }))
  )

  const { id, status, balance } = await page.evaluate(
    async ([url, to]) => {
      const key = new wallet.KeyPair(new Uint8Array(32).fill(2))
      const client = new wallet.LedgerClient(url, { token: 'secret' })
      const payment = await client.pay(key, { to, amount: 25n })
      let indexedBalance = 0n
      for await (const { balanceChanges, cursor } of client.followChain()) {
        indexedBalance += balanceChanges.get(key.address) ?? 0n
        if (cursor.hash === payment.block) break
      }
      return { ...payment, balance: indexedBalance }
    },
    [node.rpcUrl, authority.address]
  )
  const transfer = { network: ledger.chain.network, to: authority.publicKey, amount: 25n, fee: 1n, nonce: 0n }
  t.deepEqual([id, status, balance], [toHex(ledger.mempool.id(signTransfer(alice, transfer))), 'confirmed', 74n])

  const readError = async () =>
    page.evaluate(async url => new RpcClient(url).call('node_status').catch(({ message }) => message), node.rpcUrl)
  t.regex(await readError(), /missing or invalid token/)
  await page.goto(origin.replace('127.0.0.1', 'localhost'))
  t.regex(await readError(), /allowedOrigins .* lacks http:\/\/localhost:\d+$/)
})
