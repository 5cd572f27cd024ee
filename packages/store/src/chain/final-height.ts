import type { BlockPosition } from './position-record.js'
import type { ChainSettings } from './chain-settings.js'

/**
 * The height that `checkpoints` and `finalityDepth` make final on the branch that ends at `tip`. Depth counts only on a
 * branch that has passed the last checkpoint and `minimumWeight`: any other may yet turn out to be a forgery.
 */
export function getFinalHeight(tip: BlockPosition, settings: ChainSettings): number {
  const { checkpoints, finalityDepth, minimumWeight = 0n } = settings
  let isProven = tip.weight >= minimumWeight
  let checkpointHeight = 0
  for (const height of checkpoints.keys()) {
    if (height <= tip.height) {
      checkpointHeight = height
      break
    }
    isProven = false
  }
  return Math.min(tip.height, Math.max(checkpointHeight, isProven ? tip.height - finalityDepth : 0))
}
