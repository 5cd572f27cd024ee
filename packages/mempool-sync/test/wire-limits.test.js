/** The count limits of mempool sync's query decoder. No public API sends a query that exceeds them. */
import { Query } from '../dist/pb/mempool-sync.js'
import { decodeQuery } from '../dist/wire.js'
import { testRejectionAbove } from '../../../test/support/limits.js'

const VIOLATION = { code: 'PROTOCOL_VIOLATION' }
const roundTripQuery = fields => decodeQuery(Query.encode(fields))

testRejectionAbove('symbols in a round', 65_536, VIOLATION, symbols => roundTripQuery({ symbols }))
testRejectionAbove('names in an order query', 65_536, VIOLATION, nameCount =>
  roundTripQuery({ order: new Uint8Array(12 * nameCount) })
)
testRejectionAbove('names in a fetch query', 1024, VIOLATION, nameCount =>
  roundTripQuery({ fetch: new Uint8Array(12 * nameCount) })
)
