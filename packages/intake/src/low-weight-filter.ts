import { equalBytes, refused } from '@chainmesh/core'
import type { BlockLink, Chain, Refused } from '@chainmesh/core'

// A relayed block may be lighter than the head by this many of the best branch's blocks, as in Bitcoin Core.
const MAX_DEPTH = 144

/** Whether a child of `parent` is the heaviest block, and so needs no `refuseLowWeight`. */
export function extendsSufficientHead(chain: Chain, parent: Uint8Array): boolean {
  const { hash, weight } = chain.status()
  return equalBytes(hash, parent) && weight >= (chain.minimumWeight ?? 0n)
}

/**
 * Refuses a new block whose branch is cheap to produce, for a chain with `headers`. If that branch ever becomes the
 * heaviest, block sync proves and fetches it. A block that cannot be weighed is left to `chain.import`.
 */
export async function refuseLowWeight(chain: Chain, block: Uint8Array, link: BlockLink): Promise<Refused | undefined> {
  const headers = chain.headers!
  const header = headers.getHeader(block)
  const branch = header && (await headers.openBranch(link.parent))
  if (branch === undefined || (await branch.extend([header!], [link])) !== undefined) return undefined
  const { height, lowest } = chain.status()
  // On a short chain the depth is smaller, so that a child of the genesis is refused too.
  const referenceHash = await chain.hashAt(Math.max(height - MAX_DEPTH, Math.floor(height / 2), lowest))
  const referenceWeight = (referenceHash && (await headers.openBranch(referenceHash)))?.tip.weight ?? 0n
  const { minimumWeight = 0n } = chain
  const requiredWeight = referenceWeight > minimumWeight ? referenceWeight : minimumWeight
  const { weight } = branch.tip
  if (weight >= requiredWeight || (await chain.get(link.hash)) !== undefined) return undefined
  return refused(
    'LOW_WEIGHT',
    `the block's branch has the weight ${weight}, and a relayed block needs ${requiredWeight}`
  )
}
