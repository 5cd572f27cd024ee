/** Fuzz targets for offers, demands, block envelopes and requests for the parts of a compact block. */
import { packItems, sha256 } from '@chainmesh/core'
import { makeBlock, seededRandom } from '@chainmesh/testkit'
import {
  BlockManifest,
  ChunkQuery,
  decodeChunkQuery,
  decodeMessageQuery,
  decodeMessageReply,
  decodeUpload,
  MessageQuery,
  MessageReply,
  Upload
} from '@chainmesh/relay/internal'
import { decodeEnvelope, encodeCompactEnvelope, encodeFullEnvelope } from '../../dist/block-envelope.js'
import { PartsQuery } from '../../dist/pb/compact.js'
import { Demand, Offer } from '../../dist/pb/relay.js'
import { decodeDemand, decodeOffer } from '../../dist/wire.js'
import { encodeRequest } from '../../../core/test/fuzz/exchange-messages.js'
import { blocks, createBytes, createDecoderTarget, txIds, txs } from '../../../../test/fuzz/fixtures.js'
import { createServiceTarget, runPeerSession } from '../../../../test/fuzz/service-targets.js'

const nextBlock = makeBlock(sha256(blocks.at(-1)), { txs })
const blockParts = { id: sha256(nextBlock), size: nextBlock.length, shell: nextBlock.subarray(0, 33), txs, txIds }

const envelopes = [
  encodeFullEnvelope(nextBlock),
  ...[1, 3, 99].map(stride =>
    encodeCompactEnvelope(
      blockParts,
      txs.map((_, index) => index % stride === 0),
      createBytes(8)
    )
  )
]
const partsRequests = [{ id: blockParts.id }, { id: blockParts.id, wanted: createBytes(2) }].map(query =>
  encodeRequest(PartsQuery.encode(query))
)
const demands = [{ routes: createBytes(32, 255) }, { pulls: createBytes(16) }, { settled: 1 }].map(demand =>
  Demand.encode(demand)
)

const manifest = BlockManifest.create(envelopes[0], blockParts.id, nextBlock.length)
const announcement = { manifestId: manifest.id, chunks: Uint8Array.of(1), isValidated: true }
const uploads = [
  { announcement: { ...announcement, manifest: manifest.bytes, signature: createBytes(64) } },
  { announcement },
  { chunk: envelopes[0] }
].map(upload => Upload.encode(upload))
const chunkQueries = [{ manifestId: manifest.id, indexes: [0, 300], isFinished: true }, { blockId: blockParts.id }].map(
  query => ChunkQuery.encode(query)
)

const messageQueries = [{ offered: packItems(txIds) }, { retained: packItems(txs) }, { direct: txs[0] }].map(query =>
  MessageQuery.encode(query)
)
const messageReplies = [MessageReply.encode({ statuses: Uint8Array.of(0, 7), maxItemBytes: 1000 })]

const createOffers = bodies =>
  [
    { pushed: packItems(bodies), labels: createBytes(bodies.length) },
    { announced: createBytes(30), announcedLarge: createBytes(28, 0).fill(1, 12, 13).fill(1, 26, 27), last: true },
    { salt: 1, pulled: packItems(bodies), missing: createBytes(16) }
  ].map(offer => Offer.encode(offer))

const createOfferTarget = (protocolName, samples) =>
  createServiceTarget(samples, async input =>
    runPeerSession(protocolName, { messages: [Offer.encode({ salt: 1 }), input] })
  )

export async function createTargets() {
  return {
    'relay offers': createDecoderTarget(createOffers(txs), decodeOffer),
    'relay demands': createDecoderTarget(demands, decodeDemand),
    'block envelopes': createDecoderTarget(envelopes, reconstructBlock),
    'chunk uploads': createDecoderTarget(uploads, decodeUploadAndManifest),
    'chunk queries': createDecoderTarget(chunkQueries, decodeChunkQuery),
    'message queries': createDecoderTarget(messageQueries, decodeMessageQuery),
    'message replies': createDecoderTarget(messageReplies, input => decodeMessageReply(input, 2)),
    'served chunk uploads': createServiceTarget(uploads, async input =>
      runPeerSession('block-chunks', { messages: [uploads[0], input] })
    ),
    'served tx offers': createOfferTarget('tx-relay', createOffers([createBytes(20), txs[0]]).slice(0, 2)),
    'served block offers': createOfferTarget(
      'block-relay',
      envelopes.map(envelope => createOffers([envelope])[0])
    ),
    'served demands': createServiceTarget(demands.slice(0, 2), async input =>
      runPeerSession('tx-relay', {
        async serveChannel(channel) {
          await channel.write(input)
          for await (const _ of channel);
        }
      })
    ),
    'served parts requests': createServiceTarget(partsRequests, async input =>
      runPeerSession('block-parts', { publishedBlock: nextBlock, messages: [input] })
    )
  }
}

function decodeUploadAndManifest(input) {
  const manifestBytes = decodeUpload(input)?.manifest
  return manifestBytes?.length > 0 ? new BlockManifest(manifestBytes) : undefined
}

function reconstructBlock(input) {
  const partialBlock = decodeEnvelope(input)
  if (partialBlock instanceof Uint8Array) return
  for (const [index, txId] of partialBlock.matchTxIds(txIds, seededRandom(1)))
    partialBlock.txs[index] = txs[txIds.indexOf(txId)]
  if (partialBlock.missingBitmap !== undefined) partialBlock.fillMissingTxs(txs)
}
