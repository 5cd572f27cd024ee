/** Fuzz targets for the queries and replies of block sync. */
import { sha256 } from '@chainmesh/core'
import { MemoryChain } from '@chainmesh/testkit'
import { parseBlockReply, serveBlock } from '../../dist/fetch/fetch-wire.js'
import { parseHeadersReply, serveHeaders } from '../../dist/headers/headers-wire.js'
import { HeadersQuery, Query } from '../../dist/pb/block-sync.js'
import { serveQuery } from '../../dist/serve.js'
import { parseBlocksReply, parseHashesReply } from '../../dist/validate-reply.js'
import { encodeItems, NOT_HELD, TOO_LARGE } from '../../dist/wire.js'
import { encodeCancellation, encodeRequest } from '../../../core/test/fuzz/exchange-messages.js'
import { blocks, createDecoderTarget, txIds } from '../../../../test/fuzz/fixtures.js'
import { createServiceTarget, runPeerSession } from '../../../../test/fuzz/service-targets.js'

/** An unknown `Reply.status` may come from a newer peer, so it is a `REMOTE_FAILURE`. */
const REPLY_REJECTION_CODES = ['PROTOCOL_VIOLATION', 'REMOTE_FAILURE']

const blocksQuery = {
  from: 2,
  ends: [4, 8].map(height => ({ height, hash: sha256(blocks[height - 1]) })),
  maxBytes: 10_000
}
const queries = [{ hashes: { heights: [0, 3, 8, 100] } }, { blocks: blocksQuery }, { genesis: true }].map(query =>
  Query.encode(query)
)

const encodeReply = items => Buffer.concat(encodeItems(items))

export async function createTargets() {
  const chain = new MemoryChain({ blocks, hasHeaders: true })
  const headersQuery = { from: 1, count: 8, maxBytes: 10_000 }
  return {
    'block-fetch requests': createDecoderTarget([sha256(blocks[0])], async input => serveBlock(chain, input, Infinity)),
    'block-fetch replies': {
      ...createDecoderTarget([encodeReply(blocks.slice(0, 1)), NOT_HELD], input =>
        parseBlockReply(input, sha256(blocks[0]), chain, Infinity)
      ),
      rejectionCodes: [...REPLY_REJECTION_CODES, 'WRONG_BLOCKS']
    },
    'block-headers queries': createDecoderTarget([HeadersQuery.encode(headersQuery)], async input =>
      serveHeaders(chain, chain.headers, input)
    ),
    'block-headers replies': {
      ...createDecoderTarget([encodeReply(blocks.slice(0, 8)), NOT_HELD], input =>
        parseHeadersReply(input, headersQuery, chain.headers)
      ),
      rejectionCodes: [...REPLY_REJECTION_CODES, 'WRONG_BLOCKS']
    },
    'block-sync queries': {
      ...createDecoderTarget(queries, async input => serveQuery(chain, input)),
      // A query of an unknown kind may come from a newer peer, so it is not a violation.
      rejectionCodes: ['PROTOCOL_VIOLATION', 'UNSUPPORTED']
    },
    'block-sync hashes': {
      ...createDecoderTarget([encodeReply(txIds.slice(0, 3))], input =>
        parseHashesReply(input, { heights: [1, 2, 3] })
      ),
      rejectionCodes: REPLY_REJECTION_CODES
    },
    'block-sync blocks': {
      ...createDecoderTarget([encodeReply(blocks.slice(1)), NOT_HELD, TOO_LARGE], input =>
        parseBlocksReply(input, blocksQuery, chain)
      ),
      rejectionCodes: [...REPLY_REJECTION_CODES, 'WRONG_BLOCKS']
    },
    'served block-sync requests': createServiceTarget(
      [...queries.map(query => encodeRequest(query)), encodeCancellation(1)],
      async input => runPeerSession('block-sync', { messages: [input] })
    )
  }
}
