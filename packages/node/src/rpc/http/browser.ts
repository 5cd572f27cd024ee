/** The export of `node.ts`, for a page or a worker. */
import { systemClock } from '@chainmesh/core/internal/clock'
import { Timeout } from '@chainmesh/core/internal/timeout'
import type { HttpRequest, HttpResponse } from './types.js'

export async function postText({ url, headers, body, timeoutMs, signal }: HttpRequest): Promise<HttpResponse> {
  const createError = (): Error => new Error(`no response within ${timeoutMs} ms`)
  using timeout = new Timeout(systemClock, timeoutMs, { signal, createError })
  const response = await fetch(url, { method: 'POST', headers, body, signal: timeout.signal }).catch(cause => {
    timeout.signal.throwIfAborted()
    // A browser does not tell a page which of the two happened.
    throw new Error(`it is down, or its rpc.allowedOrigins (--rpc-allowed-origin) lacks ${location.origin}`, { cause })
  })
  const restartOnData = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, controller) {
      timeout.restart()
      controller.enqueue(chunk)
    }
  })
  return { status: response.status, text: await new Response(response.body?.pipeThrough(restartOnData)).text() }
}
