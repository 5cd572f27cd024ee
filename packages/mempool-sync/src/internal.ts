/** The wire protocol and the set reconciliation codec, for benchmarks and mock peers. They are not public API. */
export { joinNames, getTxName, splitNames, wordsToBytes, bytesToWords } from './tx-names.js'
export { Query, Reply } from './pb/mempool-sync.js'
export { PoolIndex } from './pool-index.js'
export { SymbolDecoder, SymbolEncoder, SYMBOL_BYTES } from './rateless-iblt.js'
export { decodeQuery, decodeReply, getExchangeLimits, getMinSymbolTotal, MAX_SYMBOLS } from './wire.js'
