/** The client's HTTP on Node. It does not use `fetch`, whose loading would slow the start of every command. */
import { text } from 'node:stream/consumers'
import type { HttpRequest, HttpResponse } from './types.js'
import type { IncomingMessage } from 'node:http'

export async function postText({
  url,
  headers,
  body,
  timeoutMs,
  signal,
  isDirect
}: HttpRequest): Promise<HttpResponse> {
  // An `import` would read every export, and so load Node's large WebSocket client.
  const { request } = process.getBuiltinModule(
    url.protocol === 'https:' ? 'node:https' : 'node:http'
  ) as typeof import('node:http')
  const options = { method: 'POST', headers, signal, timeout: timeoutMs, agent: isDirect ? false : undefined }
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    const httpRequest = request(url, options, resolve)
    httpRequest
      .on('timeout', () => httpRequest.destroy(new Error(`no response within ${timeoutMs} ms`)))
      .on('error', reject)
      .end(body)
  })
  return { status: response.statusCode!, text: await text(response) }
}
