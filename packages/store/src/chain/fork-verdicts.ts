/** The verdicts on a branch that this node may not follow, for its blocks and its headers alike. */
import { obsolete, refused } from '@chainmesh/core'
import type { Obsolete, Refused } from '@chainmesh/core'

export const INVALIDATED: Refused = refused(
  'INVALIDATED',
  'the block or one of its ancestors was invalidated on this node'
)

export function createFinalityConflict(forkHeight: number, finalized: number): Obsolete {
  return obsolete(
    'CONFLICTS_WITH_FINALITY',
    `the block's branch forks after height ${forkHeight}, below the finalized height ${finalized}`
  )
}
