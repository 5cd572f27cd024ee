/** The time for a signed block of 2 MiB to reach all of `relay-wan`'s hosts, each on a link of 20 Mbit/s. */
import { runInterleaved } from '../benchmark.ts'
import { createGossipsubContender, startChainmeshNode } from './contenders.ts'
import { BLOCK_BYTES, measureRun } from './measure-run.ts'
import type { Benchmark } from '../benchmark.ts'
import type { GossipsubTuning } from './contenders.ts'

// Each has the settings at which it was measured fastest. IHAVE gossip is off, as it fetches messages that are already
// in transit.
const NO_GOSSIP = { Dlazy: 0, gossipFactor: 0 }
const WHOLE_BLOCK: GossipsubTuning = { messageBytes: BLOCK_BYTES, options: { D: 3, Dlo: 2, Dhi: 4, ...NO_GOSSIP } }
const CHUNKED: GossipsubTuning = { messageBytes: 32 * 1024, options: { D: 2, Dlo: 2, Dhi: 3, ...NO_GOSSIP } }

// So sparse a mesh is sometimes partitioned, and then never delivers.
const MAX_GOSSIPSUB_ATTEMPTS = 6

async function measureGossipsub(tuning: GossipsubTuning): ReturnType<typeof measureRun> {
  for (let attemptCount = 1; ; attemptCount++) {
    try {
      return await measureRun(createGossipsubContender(tuning))
    } catch (error) {
      if (attemptCount === MAX_GOSSIPSUB_ATTEMPTS) throw error
      console.error(`gossipsub failed, and is run again with a new mesh: ${String(error)}`)
    }
  }
}

export const runBenchmark: Benchmark = async ({ runs }) => {
  const { local, gossipsub, chunked } = await runInterleaved(runs, {
    local: async () => measureRun(startChainmeshNode),
    gossipsub: async () => measureGossipsub(WHOLE_BLOCK),
    chunked: async () => measureGossipsub(CHUNKED)
  })
  return {
    seconds: local.seconds,
    gossipsubSeconds: gossipsub.seconds,
    chunkedGossipsubSeconds: chunked.seconds,
    vsGossipsub: gossipsub.seconds / local.seconds,
    vsChunkedGossipsub: chunked.seconds / local.seconds,
    copiesPerNode: local.copies,
    gossipsubCopiesPerNode: gossipsub.copies,
    chunkedGossipsubCopiesPerNode: chunked.copies
  }
}
