/** A bootstrap node and three nodes, of which one signs a block every two seconds. */
import { generateKeyPair } from '@libp2p/crypto/keys'
import { createBootstrapNode, createNode, toHex } from 'chainmesh'
import { BLOCK_INTERVAL_MS, createWall, encodeNote, MAX_BLOCK_NOTES, signBlock } from './wall.js'

// Enough history for the page to have something to sync.
const HISTORY_BLOCKS = 1000

const FIRST_NOTES = new Map([
  [1, 'The first note on the wall.'],
  [HISTORY_BLOCKS / 2, 'Your browser downloaded this note from its peers, and checked the signature of its block.'],
  [HISTORY_BLOCKS, 'Open this page in a second tab, and post a note from one to the other.']
])

/** All that a page needs in order to join. */
export interface NetworkConfig {
  genesis: string
  bootstrap: string[]
}

export async function startNetwork(host: string): Promise<NetworkConfig> {
  const key = await generateKeyPair('Ed25519')
  const getTime = (height: number): number => Date.now() - (HISTORY_BLOCKS - height) * BLOCK_INTERVAL_MS
  const genesis = await signBlock(key, new Uint8Array(32), getTime(0), [key.publicKey.raw])
  const listen = [`/ip4/${host}/tcp/0/ws`]
  const { addresses: bootstrap } = await createBootstrapNode({ listen })

  const wall = createWall(genesis)
  for (let height = 1; height <= HISTORY_BLOCKS; height++) {
    const notes = FIRST_NOTES.has(height) ? [encodeNote(FIRST_NOTES.get(height)!)] : []
    await wall.chain.import([await signBlock(key, wall.chain.status().hash, getTime(height), notes)])
  }
  const authority = await createNode({ ...wall, listen, bootstrap, nodeManager: { agent: 'Authority' } })
  for (const agent of ['Node A', 'Node B'])
    await createNode({ ...createWall(genesis), listen, bootstrap, nodeManager: { agent } })

  const proposeBlock = async (): Promise<void> => {
    const notes = wall.mempool.select({ maxCount: MAX_BLOCK_NOTES })
    await authority.services.blockRelay.publish([await signBlock(key, wall.chain.status().hash, Date.now(), notes)])
    setTimeout(proposeBlock, BLOCK_INTERVAL_MS)
  }
  setTimeout(proposeBlock, BLOCK_INTERVAL_MS)
  return { genesis: toHex(genesis), bootstrap }
}
