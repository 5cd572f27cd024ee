/** Fuzz targets for the queries and responses of snapshot sync. */
import { systemClock, toHex } from '@chainmesh/core'
import { MemoryChain } from '@chainmesh/testkit'
import { SnapshotServer } from '../../dist/snapshot-server.js'
import { decodeOffers, decodeResponse, encodeOffers, encodeQuery, encodeResponse } from '../../dist/wire.js'
import { blocks, createDecoderTarget } from '../../../../test/fuzz/fixtures.js'

const KINDS = ['offers', 'manifest', 'anchor', 'chunk']

export async function createTargets() {
  const { snapshots } = new MemoryChain({ blocks, snapshots: {} })
  const snapshot = await snapshots.create()
  const server = new SnapshotServer({ snapshots, clock: systemClock, bytesPerSecond: 1e15 })
  const context = { peer: 'peer', signal: new AbortController().signal }
  const offers = encodeOffers([snapshot, snapshot])
  return {
    'snapshot-sync queries': {
      ...createDecoderTarget(
        KINDS.map(kind => encodeQuery({ kind, id: toHex(snapshot.id), index: 1 })),
        async input => server.serveQuery(input, KINDS, context)
      ),
      rejectionCodes: ['PROTOCOL_VIOLATION', 'UNSUPPORTED']
    },
    'snapshot-sync responses': createDecoderTarget(
      [Buffer.concat(encodeResponse(offers)), encodeResponse(undefined)],
      decodeResponse
    ),
    'snapshot-sync offers': createDecoderTarget([offers], decodeOffers)
  }
}
