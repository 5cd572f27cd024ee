/**
 * One node loads an Ethereum chain, and a second syncs and executes it. Then transfers are relayed, mined and
 * reorganised. The argument is a directory with `genesis.json` and `chain.rlp`; without it the first node mines a chain.
 */
import { randomBytes } from 'node:crypto'
import { mkdtempDisposable } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createFeeMarket1559Tx } from '@ethereumjs/tx'
import { Address, createAddressFromPrivateKey, createAddressFromString } from '@ethereumjs/util'
import { createNode, equalBytes, isRejection } from 'chainmesh'
import { until } from 'chainmesh/testkit'
import { DEVNET, readNetwork } from './network.js'
import { mineBlock, openPorts } from './node.js'
import { readAccount, readHead } from './vm.js'
import type { Verdict } from 'chainmesh'
import type { EvmPorts } from './node.js'

const GWEI = 10n ** 9n
const DEVNET_BLOCK_COUNT = 5
const aliceKey = randomBytes(32)
const alice = createAddressFromPrivateKey(aliceKey)
const bob = createAddressFromString(`0x${'b0'.repeat(20)}`)
/** A withdrawal, whose amount is in gwei, gives Alice one ether. */
const ALICE_FUNDING = { withdrawals: [{ index: 0, validatorIndex: 0, address: alice, amount: GWEI }] }

/** Returns transfers of 100 wei from Alice, with her next nonces. */
async function signTransfers({ common, mempool }: EvmPorts, to: Address, count: number): Promise<Uint8Array[]> {
  const { nonce } = await mempool.pending(alice.bytes)
  const fields = { to, value: 100n, gasLimit: 21_000n, maxFeePerGas: 100n * GWEI, maxPriorityFeePerGas: GWEI }
  return Array.from({ length: count }, (_, index) =>
    createFeeMarket1559Tx({ ...fields, nonce: nonce + BigInt(index) }, { common })
      .sign(aliceKey)
      .serialize()
  )
}

async function mineOwnChain(ports: EvmPorts): Promise<void> {
  requireSuccess(await ports.chain.import([await mineBlock(ports, ALICE_FUNDING)]))
  while (ports.chain.status().height < DEVNET_BLOCK_COUNT) {
    requireSuccess(await ports.mempool.add(await signTransfers(ports, new Address(randomBytes(20)), 2)))
    requireSuccess(await ports.chain.import([await mineBlock(ports)]))
  }
}

function requireSuccess(verdicts: Verdict[]): void {
  for (const verdict of verdicts) if (isRejection(verdict)) throw new Error(`${verdict.code}: ${verdict.reason}`)
}

function describeHead({ chain, common }: EvmPorts): string {
  const { height, hash } = chain.status()
  return `height ${height}, hash 0x${hash.toHex()}, state root 0x${readHead(chain.state, common).stateRoot.toHex()}`
}

async function waitForSync(follower: EvmPorts, leader: EvmPorts): Promise<void> {
  await until(follower.chain, 'head', () => equalBytes(follower.chain.status().hash, leader.chain.status().hash))
}

const getBobBalance = async ({ chain, common }: EvmPorts): Promise<bigint> =>
  (await readAccount(chain.state, common, bob.bytes)).balance

const dataDirectory = process.argv[2]
const data = dataDirectory === undefined ? undefined : readNetwork(dataDirectory)
if (dataDirectory !== undefined && data === undefined)
  console.error(`${dataDirectory} lacks genesis.json or chain.rlp, so the first node mines a chain of its own`)

await using temporaryDirectory = await mkdtempDisposable(join(tmpdir(), 'evm-'))
const first = await openPorts(join(temporaryDirectory.path, 'first'), data?.network ?? DEVNET)
const second = await openPorts(join(temporaryDirectory.path, 'second'), data?.network ?? DEVNET)

if (data !== undefined) requireSuccess(await first.chain.import(data.blocks))
else await mineOwnChain(first)
console.log(`the first node is at ${describeHead(first)}`)

const firstNode = await createNode({ chain: first.chain, mempool: first.mempool })
const secondInit = { chain: second.chain, mempool: second.mempool, bootstrap: firstNode.addresses }
let secondNode = await createNode(secondInit)
await waitForSync(second, first)
console.log(`the second synced to ${describeHead(second)}`)

async function publishBlock(options?: Parameters<typeof mineBlock>[1]): Promise<void> {
  requireSuccess(await firstNode.services.blockRelay.publish([await mineBlock(first, options)]))
}

await publishBlock(ALICE_FUNDING)
await waitForSync(second, first)

const transfers = await signTransfers(second, bob, 3)
const [earlyVerdict] = await second.mempool.add([transfers[2]!])
console.log(`the third transfer alone is ${earlyVerdict!.outcome}`)
requireSuccess(await secondNode.services.txRelay.publish(transfers))
await until(first.mempool, 'added', () => first.mempool.size === transfers.length)
console.log(`the first node pooled ${first.mempool.size} transfers from the second`)

// While they are apart, the first node mines the transfers, and the second a longer branch without them.
await secondNode.stop()
await publishBlock()
console.log(`mined: Bob has ${await getBobBalance(first)} wei`)
for (let count = 0; count < 2; count++) await second.chain.import([await mineBlock(second, { maxCount: 0 })])
secondNode = await createNode(secondInit)
await waitForSync(first, second)
await first.mempool.waitForUpdates()
console.log(`reorganised: Bob has ${await getBobBalance(first)} wei, and ${first.mempool.size} transfers are pooled`)

await publishBlock()
await waitForSync(second, first)
console.log(`mined again: Bob has ${await getBobBalance(second)} wei at the second node`)

await Promise.all([firstNode.stop(), secondNode.stop()])
await Promise.all([first.chain.close(), second.chain.close()])
