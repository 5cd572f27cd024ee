/** Scripts for `badPeer`. */
import { Buffer } from 'node:buffer'
import { sha256 } from '@chainmesh/core'
import { corruptBlock, makeBlock, makeBranch } from '../blocks.js'
import type { PeerScript } from './bad-peer.js'
import type { RelayScript } from './bad-relay.js'
import type { Head } from '@chainmesh/core'

const createFakeHash = (height: number): Uint8Array => sha256(Buffer.from(`fake at ${height}`))

/** Scales the weight with the height, for chains whose blocks weigh more than 1. */
function inflateHead(head: Head, height: number): Head {
  const blockWeight = head.weight / BigInt(Math.max(head.height, 1)) + 1n
  return {
    ...head,
    height,
    hash: createFakeHash(height),
    weight: head.weight + blockWeight * BigInt(Math.max(height - head.height, 1))
  }
}

/** Claims a head that it lacks, and serves its real chain. */
export function falseClaim({ height = 1e9 }: { height?: number } = {}): PeerScript {
  return { claim: head => inflateHead(head, height) }
}

/** Repeatedly claims a new head, from 1 to `maxLead` blocks above its real one. */
export function changingClaims({
  everyMs = 1000,
  maxLead = 1e6
}: { everyMs?: number; maxLead?: number } = {}): PeerScript {
  return {
    claim: (head, random) => inflateHead(head, head.height + Math.ceil(maxLead ** random())),
    claimEveryMs: everyMs
  }
}

/** Claims a lead, and sends fake hashes from the height `from` up and beyond the end of its chain. */
export function falseCheckpoints({ from = 1, lead = 10_000 }: { from?: number; lead?: number } = {}): PeerScript {
  return {
    claim: head => inflateHead(head, head.height + lead),
    hash: (hash, height) => (height >= from || hash.byteLength === 0 ? createFakeHash(height) : hash)
  }
}

/** Responds with the status OK and no blocks. */
export function emptyAnswers(): PeerScript {
  return { blocks: () => [] }
}

/** Sends blocks at `bytesPerSecond`, after the first `afterBytes`. */
export function drip({
  bytesPerSecond = 10,
  afterBytes = 0
}: { bytesPerSecond?: number; afterBytes?: number } = {}): PeerScript {
  return { throttle: { afterBytes, bytesPerSecond } }
}

/** Stops sending within a response after `afterBytes`. It still responds to pings. */
export function stall({ afterBytes = 0 }: { afterBytes?: number } = {}): PeerScript {
  return drip({ afterBytes, bytesPerSecond: 0 })
}

export interface CorruptBodiesOptions {
  /** The first height to corrupt. */
  from?: number
  /** Makes an invalid copy with the same hash. The default suits the blocks of `makeBlock`. */
  corrupt?: (block: Uint8Array) => Uint8Array
}

/** Sends invalid blocks that have the requested hashes. */
export function corruptBodies({ from = 1, corrupt = corruptBlock }: CorruptBodiesOptions = {}): PeerScript {
  return {
    blocks: (blocks, firstHeight) =>
      blocks.map((block, index) => (firstHeight + index >= from ? corrupt(block) : block))
  }
}

/** Sends blocks with every bit inverted, which match the requested hashes on no chain. */
export function wrongBlocks({ from = 1 }: { from?: number } = {}): PeerScript {
  return corruptBodies({ from, corrupt: block => block.map(byte => ~byte) })
}

/** Announces transactions and blocks first, and sends no body. */
export function withhold(options: Omit<RelayScript, 'forge'> = {}): PeerScript {
  return { relay: options }
}

/** Claims every chunk of each large block first, and sends none. With `denies`, it responds that it lacks them. */
export function withholdChunks({ denies = false }: { denies?: boolean } = {}): PeerScript {
  return { chunks: denies ? 'deny' : 'withhold' }
}

/** Claims every chunk of each large block first, and sends wrong bytes. */
export function corruptChunks(): PeerScript {
  return { chunks: 'corrupt' }
}

/** Withholds each transaction, and pushes the result of `forge` instead. */
export function forgeTxs(options: RelayScript & Required<Pick<RelayScript, 'forge'>>): PeerScript {
  return { relay: options }
}

/**
 * Returns `count` blocks for a `gullible` `MemoryChain`: an invalid child of `parent`, then valid descendants. A peer
 * with that chain needs no script, as its claim, hashes and blocks are consistent.
 */
export function invalidBranch(parent: Uint8Array, count: number): Uint8Array[] {
  const invalidBlock = makeBlock(parent, { invalid: true })
  return [invalidBlock, ...makeBranch(sha256(invalidBlock), count - 1)]
}
