import { randomBytes } from 'node:crypto'
import { setTimeout as delay } from 'node:timers/promises'
import { sha256 } from '@chainmesh/core'
import { makeBlock, makeGenesis, seededRandom } from '@chainmesh/testkit'
import { getPercentile } from '../benchmark.ts'
import { drawLinkDelayMs, NODE_COUNT, withNetwork } from '../relay/network.ts'
import { TX_BYTES } from '../relay/traffic.ts'
import type { Contender } from '../relay/contenders.ts'
import type { Network } from '../relay/network.ts'

export const BLOCK_BYTES: number = 2 * 1024 * 1024
const LINK_BYTES_PER_SECOND = 20e6 / 8

// A packed transaction has a length prefix of 2 bytes, and a block a header of 33.
const TX_COUNT = Math.floor((BLOCK_BYTES - 33) / (TX_BYTES + 2))

// The first block warms up the code and the windows, and is not counted.
const ORIGINS = [8, 0, 3, 6, 9, 12]

// Longer than any round trip, and more bytes than pings and heartbeats take in that time.
const IDLE_MS = 500
const IDLE_BYTES = 64 * 1024

/** Waits until the duplicates of a block have arrived too. */
async function waitUntilIdle({ getSocketBytes }: Network): Promise<void> {
  let previousBytes: number
  do {
    previousBytes = getSocketBytes()
    await delay(IDLE_MS)
  } while (getSocketBytes() - previousBytes > IDLE_BYTES)
}

/** Returns the median time until the last host has a block, and the socket bytes per receiver over the block's size. */
export async function measureRun(contender: Contender): Promise<{ seconds: number; copies: number }> {
  // The seed of `relay-wan`, so that each link has the same delay.
  const random = seededRandom(2)
  return withNetwork(
    contender,
    async network => {
      const { nodes, traffic, getSocketBytes } = network
      const samples: Array<{ seconds: number; copies: number }> = []
      let parent = sha256(makeGenesis())
      await waitUntilIdle(network)
      for (const origin of ORIGINS) {
        // `traffic` tracks a block by its last transaction.
        const txs = [...Array.from({ length: TX_COUNT - 1 }, () => randomBytes(TX_BYTES)), traffic.createTx()]
        const block = makeBlock(parent, { txs })
        parent = sha256(block)
        const initialBytes = getSocketBytes()
        const startedAt = performance.now()
        await Promise.all([nodes[origin]!.publish([block]), traffic.waitForInFlight(0)])
        const seconds = (performance.now() - startedAt) / 1000
        await waitUntilIdle(network)
        samples.push({ seconds, copies: (getSocketBytes() - initialBytes) / (block.length * (NODE_COUNT - 1)) })
      }
      const getMedian = (figure: 'seconds' | 'copies'): number =>
        getPercentile(
          samples.slice(1).map(sample => sample[figure]),
          0.5
        )
      return { seconds: getMedian('seconds'), copies: getMedian('copies') }
    },
    () => drawLinkDelayMs(random),
    LINK_BYTES_PER_SECOND
  )
}
