/**
 * The store's anchor: a packed list of the block, the proof, and the packed headers that `checkHeader` may read, from
 * the parent down. Each is checked against the manifest's hashes.
 */
import { equalBytes, invalid, keyOf, packItems, unpackItems } from '@chainmesh/core'
import { checkCheckpoint } from '../chain/header-checks.js'
import { MAX_ANCESTORS } from '../chain/header-reader.js'
import type { DecodedBlock } from '../chain/block-decoder.js'
import type { HeaderBranchContext } from '../chain/header-branch.js'
import type { BlockPosition } from '../chain/position-record.js'
import type { Invalid, SnapshotManifest } from '@chainmesh/core'

export interface Anchor {
  block: Uint8Array
  proof: Uint8Array
  headers: Uint8Array[]
}

export interface CheckedAnchor {
  block: DecodedBlock
  proof: Uint8Array
  /** From the parent down. Without a header, an ancestor's weight is unknown, and 0. */
  ancestors: Array<BlockPosition & { header?: Uint8Array }>
}

export function encodeAnchor({ block, proof, headers }: Anchor): Uint8Array {
  return packItems([block, proof, packItems(headers)])
}

export function decodeAnchor(encoding: Uint8Array): Anchor | undefined {
  try {
    const [block, proof, headers] = unpackItems(encoding, 3)
    return headers && { block: block!, proof: proof!, headers: unpackItems(headers, MAX_ANCESTORS) }
  } catch {
    return undefined
  }
}

export async function checkAnchor(
  context: HeaderBranchContext,
  manifest: SnapshotManifest,
  encoding: Uint8Array
): Promise<CheckedAnchor | Invalid> {
  const { decoder, verifier, rules, settings } = context
  const { height, hash, weight, network } = manifest
  const anchor = decodeAnchor(encoding)
  if (anchor === undefined) return createVerdict('the anchor does not decode')
  const block = decoder.decode(anchor.block)
  if ('outcome' in block) return block
  if (!equalBytes(block.hash, hash) || !equalBytes(block.parent, manifest.ancestors[0] ?? network))
    return createVerdict("the anchor's block does not have the manifest's hash and parent")
  if (rules.weight === undefined ? weight !== BigInt(height + 1) : weight <= BigInt(height))
    return createVerdict(`the weight ${weight} is impossible at height ${height}`)
  const [blockFailure] = await verifier.verifyBlocks([anchor.block])
  if (blockFailure !== undefined) return blockFailure[1]

  const ancestors =
    rules.header === undefined
      ? manifest.ancestors.map((ancestor, index) => ({ key: keyOf(ancestor), height: height - 1 - index, weight: 0n }))
      : linkHeaders(context, manifest, block, anchor.headers)
  if (!Array.isArray(ancestors)) return ancestors
  for (const position of [{ key: block.key, height }, ...ancestors]) {
    const mismatch = checkCheckpoint(settings.checkpoints, position.height, position.key)
    if (mismatch !== undefined) return mismatch
  }
  return { block, proof: anchor.proof, ancestors }
}

function linkHeaders(
  { decoder }: HeaderBranchContext,
  manifest: SnapshotManifest,
  block: DecodedBlock,
  headers: Uint8Array[]
): CheckedAnchor['ancestors'] | Invalid {
  const expectedCount = Math.min(manifest.height - 1, MAX_ANCESTORS)
  if (headers.length !== expectedCount) return createVerdict(`expected ${expectedCount} headers, got ${headers.length}`)
  const ancestors: CheckedAnchor['ancestors'] = []
  let [expectedHash, weight] = [block.parent, manifest.weight - decoder.getWeight(block.block, manifest.height)]
  for (const [index, header] of headers.entries()) {
    const height = manifest.height - 1 - index
    const link = decoder.decodeLink(header)
    const isLinked = link !== undefined && equalBytes(link.hash, expectedHash) && weight > 0n
    if (!isLinked || !equalBytes(manifest.ancestors[index] ?? expectedHash, expectedHash))
      return createVerdict(`the header at height ${height} does not match the manifest`)
    ancestors.push({ key: keyOf(link.hash), height, weight, header })
    ;[expectedHash, weight] = [link.parent, weight - decoder.getWeight(header, height)]
  }
  return ancestors
}

function createVerdict(reason: string): Invalid {
  return invalid('BAD_SNAPSHOT', reason)
}
