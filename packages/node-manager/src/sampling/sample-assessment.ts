/** Decides whether a probed node can supply what the present peers cannot. */
import { equalBytes } from '@chainmesh/core'
import { isBlockSource } from '../admission/displacement.js'
import type { ConnectedPeer } from '../connected-peers.js'
import type { Head } from '@chainmesh/core'

/** A head is assessed this long after its probe, by when a block that was merely in flight has arrived. */
export const ASSESSMENT_DELAY_MS = 10_000

export interface LocalView {
  head: Head | undefined
  peers: ReadonlyArray<Pick<ConnectedPeer, 'peer' | 'stats'>>
  now: number
}

/**
 * `needed`: no peer claims to have what the node has. `fallback`: some do, but deliver nothing, which may be their
 * fault or a local one.
 */
export type SampleValue = 'needed' | 'fallback' | 'redundant'

export function assessSample(
  sampledHead: Head,
  isOnOtherBranch: boolean,
  { head, peers, now }: LocalView
): SampleValue {
  if (head === undefined) return 'redundant'
  if (sampledHead.weight <= head.weight) {
    const isBranchKnown = peers.some(
      ({ peer }) => peer.head !== undefined && equalBytes(peer.head.hash, sampledHead.hash)
    )
    return isOnOtherBranch && !isBranchKnown ? 'needed' : 'redundant'
  }
  if (!canServeNextBlock(sampledHead, head)) return 'redundant'
  const sources = peers.filter(
    ({ peer }) =>
      peer.head !== undefined && peer.head.weight >= sampledHead.weight && canServeNextBlock(peer.head, head)
  )
  if (sources.some(source => isBlockSource(source, now))) return 'redundant'
  // After a fork, the blocks that are needed start below the local height.
  return sources.every(({ peer }) => peer.head!.lowest > sampledHead.lowest) ? 'needed' : 'fallback'
}

export function canServeNextBlock(sourceHead: Head, head: Head): boolean {
  return sourceHead.lowest <= head.height + 1
}
