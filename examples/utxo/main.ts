/** A miner, and a wallet that chains payments, raises fees, restarts and follows a reorganisation. */
import { generateKeyPairSync } from 'node:crypto'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { parseHex, sha256 } from 'chainmesh'
import { until } from 'chainmesh/testkit'
import { createGenesis, FINALITY_DEPTH, MAX_BLOCK_TXS, mineBlock, startNode, utxo } from './chain.js'
import { getPublicKey } from './transaction.js'
import { Wallet } from './wallet.js'

const directory = await mkdtemp(join(tmpdir(), 'utxo-'))
const { privateKey } = generateKeyPairSync('ed25519')
const bob = getPublicKey(generateKeyPairSync('ed25519').privateKey)
const genesis = createGenesis([{ owner: getPublicKey(privateKey), amount: 100_000n }])
const miner = await startNode(join(directory, 'miner'), genesis)
const host = await startNode(join(directory, 'alice'), genesis, miner.node.addresses)
await until(host.node.services.nodeManager, 'join', () => host.node.services.nodeManager.list().length > 0)

const names = new Map<string | undefined, string>()
const { promise: rollbackMessage, resolve: reportRollback } = Promise.withResolvers<string>()
const openWallet = (): Wallet =>
  new Wallet(host, {
    path: join(directory, 'queue'),
    privateKey,
    rollback: ({ txid }, { replacedBy }) => reportRollback(`${names.get(txid)} lost to ${names.get(replacedBy)}`)
  })
let wallet = openWallet()

async function waitForMiner(name: string, payment: Promise<string>): Promise<string> {
  const txid = await payment
  names.set(txid, name)
  await until(miner.mempool, 'added', () => miner.mempool.has(parseHex(txid, 'txid')))
  console.log(`sent ${name}; ${wallet.getBalance()} is spendable`)
  return txid
}

/** Publishes `blocks`, and prints the payments for which the wallet emits `event`, once there are `count`. */
async function publishBlocks(
  blocks: Uint8Array[],
  event: 'confirmed' | 'unconfirmed' | 'final',
  count: number
): Promise<void> {
  const txids = new Set<string>()
  wallet.queue.on(event, ({ txid }) => txids.add(txid))
  await miner.node.services.blockRelay.publish(blocks)
  await until(wallet.queue, event, () => txids.size === count)
  console.log(
    `${event}: ${[...txids]
      .map(txid => names.get(txid)!)
      .sort()
      .join(', ')}`
  )
}

function mineEmptyBlocks(parent: Uint8Array, count: number): Uint8Array[] {
  const blocks = [mineBlock(parent, [])]
  while (blocks.length < count) blocks.push(mineBlock(sha256(blocks.at(-1)!), []))
  return blocks
}

const mineFromPool = (): Uint8Array =>
  mineBlock(miner.chain.status().hash, miner.mempool.select({ maxCount: MAX_BLOCK_TXS }))

// There is one coin, so each payment spends the unconfirmed change of the previous one.
const rent = await waitForMiner('rent', wallet.pay(bob, 30_000n, 1n))
await waitForMiner('rent-child', wallet.raiseFeeByChild(rent, 999n))
const tip = await waitForMiner('tip', wallet.pay(bob, 5000n, 100n))
await waitForMiner('tip-replacement', wallet.raiseFeeByReplacement(tip, 900n))

await wallet.queue.close()
wallet = openWallet()
console.log(`reopened the wallet; ${wallet.getBalance()} is spendable`)

await publishBlocks([mineFromPool()], 'confirmed', 3)
await publishBlocks(mineEmptyBlocks(sha256(genesis), 2), 'unconfirmed', 3)
await publishBlocks([mineFromPool()], 'confirmed', 3)
await publishBlocks(mineEmptyBlocks(miner.chain.status().hash, FINALITY_DEPTH), 'final', 3)
console.log(await rollbackMessage)
const received = [...utxo.listOutputs(host.chain.state, bob)].reduce((sum, { amount }) => sum + amount, 0n)
console.log(`Alice has ${wallet.getBalance()}, and Bob has ${received}`)

await wallet.queue.close()
await Promise.all([host.stop(), miner.stop()])
await rm(directory, { recursive: true })
