/** A new chain on `createNode()` and the store. Its rules are in names.ts. */
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createMempool, createNode, openChain } from 'chainmesh'
import { until } from 'chainmesh/testkit'
import { chainRules, genesis, MAX_CLAIMS, mineBlock, poolRules, toText } from './names.js'
import type { ChainmeshNode, StoreChain, StoreMempool } from 'chainmesh'

const temporaryDirectory = await mkdtemp(join(tmpdir(), 'new-chain-'))

async function startNode(
  name: string,
  bootstrap: string[] = []
): Promise<{ chain: StoreChain; mempool: StoreMempool; node: ChainmeshNode }> {
  const chain = await openChain({ directory: join(temporaryDirectory, name), genesis, rules: chainRules })
  const mempool = createMempool({ chain, rules: poolRules })
  const node = await createNode({ chain, mempool, bootstrap })
  const { nodeManager } = node.services
  await until(nodeManager, 'join', () => nodeManager.list().length >= bootstrap.length)
  return { chain, mempool, node }
}

const miner = await startNode('miner')
const wallet = await startNode('wallet', miner.node.addresses)

for (const claim of ['moon=alice', 'sun=bob', 'moon=carol', 'no owner']) {
  const verdict = (await wallet.node.services.txRelay.publish([Buffer.from(claim)]))[0]!
  console.log(`"${claim}" is ${verdict.outcome}${'reason' in verdict ? `: ${verdict.reason}` : ''}`)
  if (verdict.outcome !== 'accepted') continue
  await until(miner.mempool, 'added', () => miner.mempool.size > 0)
  await miner.node.services.blockRelay.publish([
    mineBlock(miner.chain.status().hash, miner.mempool.select({ maxCount: MAX_CLAIMS }))
  ])
  await until(wallet.chain, 'head', () => wallet.mempool.size === 0)
}

const lateNode = await startNode('late', wallet.node.addresses)
await until(lateNode.chain, 'head', () => lateNode.chain.status().height === miner.chain.status().height)
const claims = Array.from(lateNode.chain.state.entries(), ([, claim]) => toText(claim))
console.log(`a late node synced to height ${lateNode.chain.status().height}, and holds ${claims.join(', ')}`)

for (const { node, chain } of [lateNode, wallet, miner]) await node.stop().then(async () => chain.close())
await rm(temporaryDirectory, { recursive: true })
