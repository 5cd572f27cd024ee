import { generateKeyPairSync } from 'node:crypto'
import { fileURLToPath } from 'node:url'
import { toHex } from '@chainmesh/core'
import { until } from '@chainmesh/testkit'
import test from 'ava'
import { createGenesis, startNode } from '../examples/dist/utxo/chain.js'
import { getPublicKey, signTx } from '../examples/dist/utxo/transaction.js'
import { Wallet } from '../examples/dist/utxo/wallet.js'
import { Sandbox } from './support/command.js'

const BOB = new Uint8Array(32).fill(2)

async function openWallet(t, amounts) {
  const { directory } = new Sandbox(t)
  const { privateKey } = generateKeyPairSync('ed25519')
  const host = await startNode(
    directory,
    createGenesis(amounts.map(amount => ({ owner: getPublicKey(privateKey), amount })))
  )
  t.teardown(async () => host.stop())
  const wallet = new Wallet(host, { path: `${directory}/queue`, privateKey })
  t.teardown(async () => wallet.queue.close())
  return { host, wallet, privateKey }
}

test('a UTXO wallet chains payments, raises fees, restarts and follows a reorganisation', async t => {
  const program = fileURLToPath(new URL('../examples/dist/utxo/main.js', import.meta.url))
  const { code, stdout, stderr } = await new Sandbox(t).run([], { program })
  t.deepEqual({ code, stderr }, { code: 0, stderr: '' })
  t.deepEqual(stdout.trim().split('\n'), [
    'sent rent; 69999 is spendable',
    'sent rent-child; 69000 is spendable',
    'sent tip; 63900 is spendable',
    'sent tip-replacement; 63000 is spendable',
    'reopened the wallet; 63000 is spendable',
    'confirmed: rent, rent-child, tip-replacement',
    'unconfirmed: rent, rent-child, tip-replacement',
    'confirmed: rent, rent-child, tip-replacement',
    'final: rent, rent-child, tip-replacement',
    'tip lost to tip-replacement',
    'Alice has 63000, and Bob has 35000'
  ])
})

test('concurrent payments do not conflict, and one beyond the balance is rejected', async t => {
  const { host, wallet } = await openWallet(t, [1000n])
  await Promise.all([100n, 200n, 300n].map(async amount => wallet.pay(BOB, amount, 10n)))
  await t.throwsAsync(wallet.pay(BOB, 370n, 1n), { message: 'insufficient funds: 1 more required' })
  await until(host.mempool, 'added', () => host.mempool.size === 3)
  t.is(wallet.getBalance(), 370n)
})

test('a payment that loses to a pooled conflict unlocks only the coin that the conflict does not spend', async t => {
  const { host, wallet, privateKey } = await openWallet(t, [1000n, 2000n])
  const inputs = wallet.getCoins().filter(({ amount }) => amount === 2000n)
  const conflict = signTx({ inputs, outputs: [{ owner: BOB, amount: 1000n }] }, privateKey)
  const payment = wallet.pay(BOB, 2500n, 10n)
  await host.mempool.add([conflict])
  const { status, error } = await wallet.queue.retry(await payment)
  t.deepEqual([status, error.replacedBy, wallet.getBalance()], ['failed', toHex(host.mempool.id(conflict)), 1000n])
})

test("the UTXO chain rejects another key's spend, a changed amount and a truncated transaction", async t => {
  const { host, wallet, privateKey } = await openWallet(t, [1000n])
  const transaction = { inputs: wallet.getCoins(), outputs: [{ owner: BOB, amount: 900n }] }
  const tx = signTx(transaction, privateKey)
  const verdicts = await host.mempool.add([
    signTx(transaction, generateKeyPairSync('ed25519').privateKey),
    Uint8Array.from(tx).with(-33, 0),
    tx.subarray(0, -1)
  ])
  t.deepEqual(
    verdicts.map(({ code }) => code),
    ['NOT_OWNER', 'BAD_SIGNATURE', 'BAD_TX']
  )
})
