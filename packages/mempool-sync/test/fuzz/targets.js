/** Fuzz targets for the queries, replies and coded symbols of mempool sync. */
import { packItems } from '@chainmesh/core'
import { Query, Reply } from '../../dist/pb/mempool-sync.js'
import { SYMBOL_BYTES, SymbolDecoder, SymbolEncoder } from '../../dist/rateless-iblt.js'
import { bytesToWords, getTxName, joinNames, wordsToBytes } from '../../dist/tx-names.js'
import { decodeQuery, decodeReply } from '../../dist/wire.js'
import { encodeRequest, encodeResponse, serveRawResponses } from '../../../core/test/fuzz/exchange-messages.js'
import { createBytes, createDecoderTarget, txIds, txs } from '../../../../test/fuzz/fixtures.js'
import { mutateBytes } from '../../../../test/fuzz/mutators.js'
import { createServiceTarget, runPeerSession } from '../../../../test/fuzz/service-targets.js'

const txNames = joinNames(txIds.map(getTxName))
const queries = [
  { open: { key: createBytes(8), digest: createBytes(16), head: new Uint8Array() } },
  { digest: createBytes(16), missed: true },
  { symbols: 48 },
  { list: 0 },
  { order: txNames },
  { fetch: txNames }
].map(query => Query.encode(query))

const encodeDataResponse = data => encodeResponse(Reply.encode({ data }))

export async function createTargets() {
  return {
    'mempool-sync queries': createDecoderTarget(queries, decodeQuery),
    'mempool-sync replies': createDecoderTarget(
      [Reply.encode({ data: packItems(txs), more: true }), Reply.encode({ data: txNames, cursor: 9 })],
      decodeReply
    ),
    'mempool-sync symbols': {
      samples: [wordsToBytes(runToCompletion(createEncoder(txNames).produceSymbols(48)))],
      mutateInput: mutateBytes,
      runInput: decodeSymbols
    },
    'served mempool-sync requests': createServiceTarget(
      queries.map(query => encodeRequest(query)),
      async input => runPeerSession('mempool-sync', { messages: [encodeRequest(queries[0], 1), input] })
    ),
    'served mempool-sync lists': createResponseTarget('list', txNames),
    'served mempool-sync bodies': createResponseTarget('fetch', packItems(txs.slice(0, 4)))
  }
}

/** The mock peer advertises 12 transactions. It responds to `queryKind` with the input, and correctly otherwise. */
function createResponseTarget(queryKind, sampleData) {
  const digest = createBytes(16, 0).fill(txs.length, 0, 1)
  return createServiceTarget([encodeDataResponse(sampleData)], async input => {
    let hasReceivedQuery = false
    const getResponse = body => {
      const query = Query.decode(body)
      if (query[queryKind] === undefined)
        return encodeDataResponse(query.open !== undefined ? digest : query.list !== undefined ? txNames : undefined)
      hasReceivedQuery = true
      return input
    }
    const isAccepted = await runPeerSession('mempool-sync', {
      messages: [encodeRequest(Query.encode({ digest }))],
      serveChannel: async channel => serveRawResponses(channel, getResponse)
    })
    if (!hasReceivedQuery) throw new Error(`the node sent no query of kind "${queryKind}"`)
    return isAccepted
  })
}

function createEncoder(names) {
  const encoder = new SymbolEncoder(createBytes(8), 1)
  const words = bytesToWords(names)
  for (let offset = 0; offset < words.length; offset += 3) encoder.add(...words.subarray(offset, offset + 3))
  return encoder
}

/** Truncates `input` to a multiple of `SYMBOL_BYTES`, because the service checks the length before it decodes. */
function decodeSymbols(input) {
  const decoder = new SymbolDecoder(createEncoder(txNames.subarray(0, 48)))
  const symbols = input.subarray(0, input.length - (input.length % SYMBOL_BYTES))
  return runToCompletion(decoder.addSymbols(symbols)) !== undefined
}

function runToCompletion(generator) {
  for (;;) {
    const { done, value } = generator.next()
    if (done) return value
  }
}
