import { createCipheriv } from 'node:crypto'
import { blockSync } from '@chainmesh/block-sync'
import { intake } from '@chainmesh/intake'
import { nodeManager } from '@chainmesh/node-manager'
import { blockRelay, txRelay } from '@chainmesh/relay'
import { badPeer, makeBlock, MemoryChain, MemoryPool, misbehave, randomLinks, simulate } from '@chainmesh/testkit'
import { createChain } from './chain.ts'
import type { Chain, ForwardingRules } from '@chainmesh/core'
import type { NodeManager } from '@chainmesh/node-manager'
import type { Relay } from '@chainmesh/relay'
import type { SimulatedHost, Simulation } from '@chainmesh/testkit'

const NODE_COUNT = 100
const PEER_COUNT = 8
const BYTES_PER_SECOND = 50e6 / 8

// A path joins two hosts' latencies, so it takes from 5 to 150 ms.
const [MIN_LATENCY_MS, MAX_LATENCY_MS] = [2.5, 75]

const TX_BYTES = 1000

// The length prefix of a transaction, and the header of a block.
const [TX_OVERHEAD_BYTES, HEADER_BYTES] = [2, 33]

// Duplicates that are still in transit at the last import are counted too.
const DRAIN_MS = 3000

export interface Scenario {
  blockBytes: number
  rules: ForwardingRules
  executionMs?: number
  /** Makes every fifth node malicious. Half of those withhold chunks, and half corrupt them. */
  hasMaliciousNodes?: boolean
}

export interface Spread {
  /** From `publish` until the last honest node has imported the block. */
  seconds: number
  /** The bytes that crossed an honest node's link inwards, over the block's size: the mean and the maximum. */
  meanCopies: number
  maxCopies: number
}

type HonestHost = SimulatedHost<{ nodeManager: NodeManager; blockRelay: Relay }>

/** The first block on a new network, so that no window is open yet and no route is known. */
export async function measureSpread(seed: number, scenario: Scenario): Promise<Spread> {
  return simulate(seed, async simulation => {
    const chains = await createNetwork(simulation, scenario)
    const [[origin, originChain], ...receivers] = [...chains] as [[HonestHost, Chain], ...Array<[HonestHost, Chain]>]
    const block = createBlock(originChain.network, scenario.blockBytes, seed)
    const bytesBefore = receivers.map(([host]) => host.down.bytes)
    const startedAt = simulation.clock.now()
    let importCount = 0
    for (const chain of chains.values()) chain.on('head', () => importCount++)
    void origin.services.blockRelay.publish([block])
    await simulation.until(() => importCount === chains.size)
    const seconds = (simulation.clock.now() - startedAt) / 1000
    await simulation.run(DRAIN_MS)
    const copyCounts = receivers.map(([host], index) => (host.down.bytes - bytesBefore[index]!) / block.length)
    return {
      seconds,
      meanCopies: copyCounts.reduce((a, b) => a + b) / copyCounts.length,
      maxCopies: Math.max(...copyCounts)
    }
  })
}

/** Returns the chain of each honest host. */
async function createNetwork(simulation: Simulation, scenario: Scenario): Promise<Map<HonestHost, Chain>> {
  const { rules, executionMs = 0, hasMaliciousNodes = false } = scenario
  const chains = new Map<HonestHost, Chain>()
  const hosts: Array<SimulatedHost<{ nodeManager: NodeManager }>> = []
  for (let index = 0; index < NODE_COUNT; index++) {
    const latencyMs = MIN_LATENCY_MS + simulation.random() * (MAX_LATENCY_MS - MIN_LATENCY_MS)
    const link = { latencyMs, bytesPerSecond: BYTES_PER_SECOND }
    if (hasMaliciousNodes && index % 5 === 4) {
      const script = index % 10 === 4 ? misbehave.withholdChunks() : misbehave.corruptChunks()
      const init = { chain: new MemoryChain(), script, minPeers: 0 }
      hosts.push(await simulation.addHost({ ...link, services: environment => badPeer({ ...environment, ...init }) }))
      continue
    }
    const chain = createChain(rules, executionMs, simulation.clock)
    const host = await simulation.addHost({
      ...link,
      services: environment => ({
        nodeManager: nodeManager({ ...environment, chain, minPeers: 0 }),
        intake: intake({ chain, mempool: new MemoryPool() }),
        txRelay: txRelay(),
        blockRelay: blockRelay(),
        blockSync: blockSync()
      })
    })
    hosts.push(host)
    chains.set(host, chain)
  }
  const links = randomLinks(NODE_COUNT, PEER_COUNT, simulation.random)
  await simulation.settle(
    Promise.all(links.map(async ([from, to]) => hosts[from]!.services.nodeManager.addPeer(hosts[to]!.address)))
  )
  await simulation.run(2000)
  return chains
}

/** A block of at most `blockBytes`, with seeded random transactions. */
function createBlock(parent: Uint8Array, blockBytes: number, seed: number): Uint8Array {
  const cipher = createCipheriv('aes-128-ctr', new Uint8Array(16).fill(seed), new Uint8Array(16))
  const txCount = Math.floor((blockBytes - HEADER_BYTES) / (TX_BYTES + TX_OVERHEAD_BYTES))
  return makeBlock(parent, { txs: Array.from({ length: txCount }, () => cipher.update(new Uint8Array(TX_BYTES))) })
}
