/** Raw request/response framing, for the fuzz targets of protocols that are built on `requestResponse`. */
import { Request, Response } from '../../dist/pb/exchange.js'

export const encodeRequest = (body, id = 2) => Request.encode({ id, body })
export const encodeCancellation = id => Request.encode({ id, cancel: true })
export const encodeResponse = body => Response.encode({ body })

/** Responds to each request with `getResponse(body)`, an encoded `Response`. An id in it overrides the request's id. */
export async function serveRawResponses(channel, getResponse) {
  for await (const message of channel) {
    const { id, body, cancel } = Request.decode(message)
    if (!cancel) await channel.write(Response.encode({ id }), getResponse(body))
  }
}
