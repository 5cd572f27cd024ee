/** The count and size limits of block sync's decoders. No public API sends a message that exceeds them. */
import test from 'ava'
import { packItems } from '@chainmesh/core'
import { Query, Reply } from '../dist/pb/block-sync.js'
import { parseHashesReply } from '../dist/validate-reply.js'
import { decodeQuery, decodeReply, encodeItems } from '../dist/wire.js'
import { createArray, testRejectionAbove } from '../../../test/support/limits.js'
import { QuerySchema, ReplySchema } from '../dist/pb/block-sync_pb.js'
import { checkMessageVectors } from '../../../test/support/spec-vectors.js'

const VIOLATION = { code: 'PROTOCOL_VIOLATION' }
const hash = new Uint8Array(32)
const roundTripQuery = fields => decodeQuery(Query.encode(fields))

testRejectionAbove('heights in a query', 8192, VIOLATION, heightCount =>
  roundTripQuery({ hashes: { heights: createArray(heightCount, height => height) } })
)
testRejectionAbove('range ends in a query', 256, VIOLATION, endCount =>
  roundTripQuery({ blocks: { from: 0, ends: createArray(endCount, height => ({ height, hash })) } })
)
testRejectionAbove('blocks in a range', 8192, VIOLATION, blockCount =>
  roundTripQuery({ blocks: { from: 1, ends: [{ height: blockCount, hash }] } })
)
testRejectionAbove('items in a reply', 8192, VIOLATION, itemCount =>
  decodeReply(Reply.encode({ items: packItems(createArray(itemCount, () => new Uint8Array())) }))
)
testRejectionAbove("bytes in a checkpoint's hash", 128, VIOLATION, bytes =>
  parseHashesReply(Reply.encode({ items: packItems([new Uint8Array(bytes)]) }), { heights: [1] })
)

test("queries and replies match the specification's vectors", t => {
  checkMessageVectors(t, QuerySchema, bytes => Query.encode(decodeQuery(bytes)))
  checkMessageVectors(t, ReplySchema, bytes => {
    const { status, items } = decodeReply(bytes)
    return status === Reply.Status.OK ? encodeItems(items) : Reply.encode({ status })
  })
})
