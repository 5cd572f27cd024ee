/** The responses of a node whose chain has pruned its older blocks, or started from a snapshot. */
import { DetailedError } from './error-responses.js'
import type { Chain } from '@chainmesh/core'

/** Returns `undefined` if the chain has every block. */
export function findLowest(chain: Chain | undefined): number | undefined {
  const lowest = chain?.status().lowest ?? 0
  return lowest > 0 ? lowest : undefined
}

export function createPrunedError(subject: string, lowest: number): DetailedError {
  return new DetailedError('PRUNED', `${subject} is pruned: the lowest height that this node has is ${lowest}`, {
    lowest
  })
}

/** `message` describes a failed search, which on a pruned chain covered only the blocks from `lowest`. */
export function createNotFoundError(message: string, lowest: number | undefined): DetailedError {
  const range = lowest === undefined ? '' : `; searched back to height ${lowest}, below which blocks are pruned`
  return new DetailedError('NOT_FOUND', message + range, { lowest })
}
