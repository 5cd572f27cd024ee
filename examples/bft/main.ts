/** Four validators commit blocks, continue without one, halt without two, and resume. A follower then syncs. */
import { generateKeyPairSync } from 'node:crypto'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createMempool, createNode, equalBytes, fileStorage, openChain, sha256 } from 'chainmesh'
import { until } from 'chainmesh/testkit'
import { createGenesis, createRules } from './rules.js'
import { createValidatorServices } from './validator.js'
import type { ChainmeshNode, StoreChain } from 'chainmesh'

const temporaryDirectory = await mkdtemp(join(tmpdir(), 'bft-'))
const keyPairs = Array.from({ length: 4 }, () => generateKeyPairSync('ed25519'))
const genesis = createGenesis(keyPairs.map(({ publicKey }) => publicKey))
const members = new Map<number, { chain: StoreChain; node: ChainmeshNode }>()

/** A node whose `index` has no key is a follower. */
async function startNode(index: number): Promise<{ chain: StoreChain; node: ChainmeshNode }> {
  const directory = join(temporaryDirectory, String(index))
  // Only a block with a certificate is valid, so each is final at once.
  const chain = await openChain({ directory: join(directory, 'chain'), genesis, rules: createRules, finalityDepth: 0 })
  const mempool = createMempool({ chain })
  const privateKey = keyPairs[index]?.privateKey
  const storage = fileStorage(join(directory, 'consensus'))
  const services =
    privateKey && createValidatorServices({ chain, mempool, index, privateKey, storage, onError: console.error })
  const trustedPeers = [...members.values()].map(member => member.node.addresses[0]!)
  const node = await createNode({ chain, mempool, services, nodeManager: { trustedPeers } })
  members.set(index, { chain, node })
  return { chain, node }
}

async function stopNode(index: number): Promise<void> {
  const { chain, node } = members.get(index)!
  members.delete(index)
  await node.stop()
  await chain.close()
}

for (const index of keyPairs.keys()) await startNode(index)
const { chain, node } = members.get(0)!

async function commitTx(text: string): Promise<void> {
  const tx = Buffer.from(text)
  await node.services.txRelay.publish([tx])
  await until(chain, 'head', () => chain.findTx(sha256(tx)) !== undefined)
}

await commitTx('first')
console.log('four validators committed a transaction')

await stopNode(3)
await commitTx('second')
console.log('three validators committed a transaction')

await stopNode(2)
await Promise.all([commitTx('third'), startNode(3)])
console.log('two validators had no quorum, until a third restarted')

const { height, hash } = chain.status()
const follower = await startNode(4)
await until(follower.chain, 'head', () => follower.chain.status().height >= height)
console.log(
  `a follower verified the certificates, and has the same blocks: ${equalBytes(follower.chain.hashAt(height)!, hash)}`
)

await Promise.all([...members.keys()].map(stopNode))
await rm(temporaryDirectory, { recursive: true })
