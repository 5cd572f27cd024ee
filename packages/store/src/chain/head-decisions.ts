/** The calls by which a chain's consensus overrides the choice by weight. */
import { ChainmeshError, fromKey, toHex } from '@chainmesh/core'
import type { Branches } from './branches.js'

/** It returns its error, as the writes that it has staged by then are valid. */
export type HeadDecision = (branches: Branches, key: string) => Promise<Error | undefined>

export async function setHead(branches: Branches, key: string): Promise<Error | undefined> {
  const { best, side, overrides } = branches
  const target = branches.findBlock(key)
  const describe = (problem: string): string => `cannot set the head to block ${toHex(fromKey(key))}: ${problem}`
  if (target === undefined) return new ChainmeshError('NOT_FOUND', describe('it is not stored'))
  if (target.height < best.finalized)
    return new ChainmeshError('CONFLICTS_WITH_FINALITY', describe(`height ${best.finalized} is final`))
  if (overrides.isInvalid(key))
    return new ChainmeshError('INVALIDATED', describe('it or an ancestor is invalidated; call reconsider first'))

  const cause = (await branches.switchBranch(target, 'apply', { isForced: true }))?.cause
  if (cause === undefined) {
    overrides.setPinnedKey(key)
    side.setParkedBlocks(block => block.weight > target.weight && overrides.getExclusion(block) !== 'pinned')
  }
  if (cause === undefined || cause instanceof Error) return cause
  return new ChainmeshError('BLOCK_REJECTED', describe(`${cause.code}: ${cause.reason}`))
}

export async function invalidateBlock(branches: Branches, key: string): Promise<Error | undefined> {
  const { best, side, overrides } = branches
  const height = best.findBlock(key)?.height
  if (height !== undefined && height <= best.finalized)
    return new ChainmeshError('CONFLICTS_WITH_FINALITY', `cannot invalidate block ${toHex(fromKey(key))}: it is final`)
  if (height !== undefined) await branches.switchBranch(best.getPosition(height - 1), 'redo', { isForced: true })
  if (overrides.pinnedKey !== undefined && best.findBlock(overrides.pinnedKey) === undefined) {
    overrides.setPinnedKey(undefined)
    side.setParkedBlocks(() => false)
  }
  overrides.setInvalid(key, true)
  return undefined
}

export async function reconsiderBlock(branches: Branches, key: string): Promise<Error | undefined> {
  const { side, overrides } = branches
  const path = side.getPathTo(key)
  for (const pathKey of [key, ...path.map(block => block.key)]) overrides.setInvalid(pathKey, false)
  const sideBlock = path.at(-1)
  if (sideBlock !== undefined && overrides.getExclusion(sideBlock) === 'pinned') overrides.setPinnedKey(undefined)
  if (sideBlock?.isParked === true || overrides.pinnedKey === undefined) side.setParkedBlocks(() => false)
  return undefined
}
