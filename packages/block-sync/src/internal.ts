/** The wire protocol without the scheduler, for testkit's malicious peers and for benchmarks. */
export { BLOCK_HEADERS, serveHeaders } from './headers/headers-wire.js'
export { HeadersQuery, Query, Reply } from './pb/block-sync.js'
export { serveQuery } from './serve.js'
export { decodeQuery, decodeReply, encodeItems, getExchangeLimits, NOT_HELD } from './wire.js'
