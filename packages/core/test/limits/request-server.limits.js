/** The limits on one peer's requests that are queued for a handler. */
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { RequestServer } from '../../dist/exchange/request-server.js'
import { Request } from '../../dist/pb/exchange.js'
import { createArray, MIB, padMessage, testUpperBound } from '../../../../test/support/limits.js'

/** Returns whether a server whose handler never returns continues reading after requests of `sizes` are queued. */
async function isReadingAfter(sizes) {
  const pendingPromise = new Promise(() => {})
  let isReading = false
  async function* generateRequests() {
    for (const [id, bytes] of [10, ...sizes].entries()) yield padMessage(Request.encode({ id }), bytes)
    isReading = true
  }
  void new RequestServer(Object.assign(generateRequests(), { closed: pendingPromise }), 'peer', {
    concurrency: 1,
    handler: async () => pendingPromise
  }).serve()
  await yieldToEventLoop()
  return isReading
}

testUpperBound('requests that wait for a handler', 1024, async requestCount =>
  isReadingAfter(createArray(requestCount, () => 10))
)
testUpperBound('bytes that wait for a handler', MIB - 1, async bytes =>
  isReadingAfter([...createArray(17, () => 60_000), bytes - 17 * 60_000])
)
