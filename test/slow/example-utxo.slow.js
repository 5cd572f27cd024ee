/** The wallet of examples/utxo in a process that is killed, with a miner in this process. */
import { fork } from 'node:child_process'
import { generateKeyPairSync } from 'node:crypto'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { parseHex, sha256, toHex } from '@chainmesh/core'
import { until } from '@chainmesh/testkit'
import test from 'ava'
import { createGenesis, FINALITY_DEPTH, mineBlock, startNode, utxo } from '../../examples/dist/utxo/chain.js'
import { getPublicKey, signTx } from '../../examples/dist/utxo/transaction.js'
import { waitUntil } from '../support/command.js'

const BOB = new Uint8Array(32).fill(2)

/** Alice has a coin for each of `amounts`. */
async function createFixture(t, amounts) {
  t.timeout(90_000)
  const { privateKey } = generateKeyPairSync('ed25519')
  const alice = getPublicKey(privateKey)
  const genesis = createGenesis(amounts.map(amount => ({ owner: alice, amount })))
  const directory = mkdtempSync(join(tmpdir(), 'chainmesh-utxo-'))
  t.teardown(() => rmSync(directory, { recursive: true }))
  const miner = await startNode(join(directory, 'miner'), genesis)
  t.teardown(async () => miner.stop())
  const coins = [...utxo.listOutputs(miner.chain.state, alice)]

  async function startWallet(options) {
    const child = fork(new URL('../support/utxo-wallet.js', import.meta.url), {
      serialization: 'advanced',
      execArgv: []
    })
    const exited = once(child, 'exit')
    const kill = async () => {
      child.kill('SIGKILL')
      await exited
    }
    t.teardown(kill)
    const messages = []
    child.on('message', message => messages.push(message))
    /** Waits for the first matching message, and removes it. */
    const takeMessage = async (name, txid) => {
      const findIndex = () => messages.findIndex(message => message.name === name && message.txid === txid)
      await until(child, 'message', () => findIndex() >= 0)
      return messages.splice(findIndex(), 1)[0]
    }
    const callMethod = async (method, ...args) => {
      child.send({ method, args })
      return (await takeMessage('result')).result
    }
    const waitForStatus = async (txid, status) =>
      waitUntil(async () => (await callMethod('status', txid)).status === status)
    await takeMessage('loaded')
    const pem = privateKey.export({ format: 'pem', type: 'pkcs8' })
    child.send({ directory: join(directory, 'alice'), genesis, bootstrap: miner.node.addresses, pem, ...options })
    await takeMessage('ready')
    return { callMethod, takeMessage, waitForStatus, kill, exited, messages }
  }

  /** Mines `blockCount` blocks on `parent`, of which the first has `txs`. */
  async function mineBlocks(txs, blockCount = 1, parent = miner.chain.status().hash) {
    const blocks = [mineBlock(parent, txs)]
    while (blocks.length < blockCount) blocks.push(mineBlock(sha256(blocks.at(-1)), []))
    await miner.node.services.blockRelay.publish(blocks)
    t.is(toHex(miner.chain.status().hash), toHex(sha256(blocks.at(-1))))
  }

  return {
    miner,
    genesisHash: sha256(genesis),
    startWallet,
    mineBlocks,
    waitForMiner: async txid => until(miner.mempool, 'added', () => miner.mempool.has(parseHex(txid, 'txid'))),
    /** Another holder of Alice's key spends `inputs`. */
    signConflict: (inputs, fee) =>
      signTx(
        { inputs, outputs: [{ owner: BOB, amount: inputs.reduce((sum, { amount }) => sum + amount, -fee) }] },
        privateKey
      ),
    findCoin: amount => coins.find(coin => coin.amount === amount),
    getBobBalance: () => [...utxo.listOutputs(miner.chain.state, BOB)].reduce((sum, { amount }) => sum + amount, 0n)
  }
}

test.serial('chained payments that no peer had are paid once after SIGKILL', async t => {
  const { miner, startWallet, mineBlocks, waitForMiner, getBobBalance } = await createFixture(t, [10_000n])
  const offlineWallet = await startWallet({ bootstrap: [] })
  const txids = []
  for (const amount of [1000n, 2000n, 3000n]) txids.push(await offlineWallet.callMethod('pay', BOB, amount, 10n))
  await offlineWallet.kill()

  const wallet = await startWallet()
  t.is(await wallet.callMethod('getBalance'), 3970n)
  await waitForMiner(txids[2])
  await mineBlocks(miner.mempool.select(), FINALITY_DEPTH + 1)
  for (const txid of txids) await wallet.takeMessage('final', txid)
  t.deepEqual([await wallet.callMethod('getBalance'), getBobBalance()], [3970n, 6000n])
})

test.serial('a replacement stays in force after SIGKILL, and rollback names it', async t => {
  const { miner, startWallet, mineBlocks, waitForMiner, getBobBalance } = await createFixture(t, [10_000n])
  const offlineWallet = await startWallet({ bootstrap: [] })
  const original = await offlineWallet.callMethod('pay', BOB, 1000n, 10n)
  const replacement = await offlineWallet.callMethod('raiseFeeByReplacement', original, 990n)
  t.is(await offlineWallet.callMethod('getBalance'), 8000n)
  await offlineWallet.waitForStatus(original, 'replaced')
  await offlineWallet.callMethod('flush')
  await offlineWallet.kill()

  const addedIds = []
  miner.mempool.on('added', txs => addedIds.push(...txs.map(({ id }) => toHex(id))))
  const wallet = await startWallet()
  await waitForMiner(replacement)
  await mineBlocks(miner.mempool.select(), FINALITY_DEPTH + 1)
  t.like(await wallet.takeMessage('rollback', original), { replacedBy: replacement })
  t.deepEqual([addedIds, await wallet.callMethod('getBalance'), getBobBalance()], [[replacement], 8000n, 1000n])
})

test.serial('a listener that is killed gets its event again, and then that of a reorganisation', async t => {
  const { miner, genesisHash, startWallet, mineBlocks, waitForMiner } = await createFixture(t, [10_000n])
  const crashingWallet = await startWallet({ crashEvent: 'confirmed' })
  const txid = await crashingWallet.callMethod('pay', BOB, 1000n, 10n)
  await waitForMiner(txid)
  await mineBlocks(miner.mempool.select())
  await crashingWallet.exited
  await mineBlocks([], 2, genesisHash)

  const wallet = await startWallet({ minHeight: 2 })
  await wallet.takeMessage('unconfirmed', txid)
  t.like(wallet.messages, [{ name: 'confirmed', txid }])
  t.is(await wallet.callMethod('getBalance'), 8990n)
})

for (const isSyncedFirst of [false, true]) {
  const timing = isSyncedFirst ? 'after' : 'before'
  test.serial(`a conflict confirms while the wallet is down, which opens ${timing} its node has synced`, async t => {
    const fixture = await createFixture(t, [1000n, 2000n])
    const { startWallet, mineBlocks, waitForMiner, signConflict, findCoin } = fixture
    const firstWallet = await startWallet()
    const parent = await firstWallet.callMethod('pay', BOB, 2500n, 10n)
    const child = await firstWallet.callMethod('raiseFeeByChild', parent, 90n)
    await waitForMiner(child)
    await firstWallet.kill()
    const conflict = signConflict([findCoin(1000n)], 1n)
    await mineBlocks([conflict])

    const wallet = await startWallet({ minHeight: isSyncedFirst ? 1 : 0 })
    await wallet.waitForStatus(parent, 'replaced')
    t.is(await wallet.callMethod('getBalance'), 0n)
    await mineBlocks([], FINALITY_DEPTH)
    for (const txid of [parent, child])
      t.like(await wallet.takeMessage('rollback', txid), { replacedBy: toHex(sha256(conflict)) })
    await waitUntil(async () => (await wallet.callMethod('status', parent)).finished)
    t.is(await wallet.callMethod('getBalance'), 2000n)
  })
}

test.serial('a reorganisation confirms a conflict, and only the coin that it does not spend is unlocked', async t => {
  const fixture = await createFixture(t, [1000n, 2000n])
  const { miner, genesisHash, startWallet, mineBlocks, waitForMiner, signConflict, findCoin } = fixture
  const wallet = await startWallet()
  const txid = await wallet.callMethod('pay', BOB, 2500n, 10n)
  await waitForMiner(txid)
  await mineBlocks(miner.mempool.select())
  await wallet.takeMessage('confirmed', txid)
  const conflict = signConflict([findCoin(2000n)], 1n)
  await mineBlocks([conflict], 2, genesisHash)
  await wallet.takeMessage('unconfirmed', txid)
  await wallet.waitForStatus(txid, 'replaced')
  t.is(await wallet.callMethod('getBalance'), 0n)
  await mineBlocks([], FINALITY_DEPTH)
  t.like(await wallet.takeMessage('rollback', txid), { replacedBy: toHex(sha256(conflict)) })
  await waitUntil(async () => (await wallet.callMethod('status', txid)).finished)
  t.is(await wallet.callMethod('getBalance'), 1000n)
})
