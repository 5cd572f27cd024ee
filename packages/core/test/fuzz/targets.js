/** Fuzz targets for channel frames, length-prefixed items and snapshot manifests. */
import assert from 'node:assert/strict'
import { packItems, unpackItems } from '@chainmesh/core'
import { BEGIN, CREDIT, encodeFrameHeader, FrameDecoder, PART, WHOLE } from '../../dist/channel/frames.js'
import { decodeSnapshotManifest, encodeSnapshotManifest } from '../../dist/snapshot-manifest.js'
import { createBytes, createDecoderTarget, txs } from '../../../../test/fuzz/fixtures.js'
import { mutateBytes, mutatePackedItems } from '../../../../test/fuzz/mutators.js'

const MAX_MESSAGE_BYTES = 65_536

export async function createTargets() {
  const frames = Buffer.concat([
    encodeFrameHeader(WHOLE, 5),
    createBytes(5),
    encodeFrameHeader(BEGIN, 300),
    encodeFrameHeader(PART, 100),
    createBytes(100),
    encodeFrameHeader(CREDIT, 9000),
    encodeFrameHeader(PART, 200),
    createBytes(200)
  ])
  const hash = createBytes(32)
  const manifest = { network: hash, height: 3, hash, weight: 3n, bytes: 300_000, ancestors: [hash, hash] }
  return {
    'snapshot manifests': {
      ...createDecoderTarget(
        [encodeSnapshotManifest({ ...manifest, chunkHashes: [hash, hash] })],
        decodeSnapshotManifest,
        mutatePackedItems
      ),
      rejectionCodes: ['BAD_SNAPSHOT']
    },
    frames: createDecoderTarget(
      [frames],
      input => assert.deepEqual(decodeFrames(input, (1 + input.length) >> 2 || 1), decodeFrames(input, Infinity)),
      mutateBytes
    ),
    packing: createDecoderTarget(
      [packItems([...txs, createBytes(200), createBytes(0)])],
      input => assert.ok(input.equals(packItems(unpackItems(input, 4096)))),
      mutatePackedItems
    )
  }
}

function decodeFrames(input, chunkBytes) {
  const events = []
  const decoder = new FrameDecoder(MAX_MESSAGE_BYTES, {
    consumeCredit() {},
    onMessage: message => events.push(message.toString('latin1')),
    onCredit: credit => events.push(credit)
  })
  for (let offset = 0; offset < input.length; offset += chunkBytes)
    decoder.push(input.subarray(offset, offset + chunkBytes))
  return events
}
