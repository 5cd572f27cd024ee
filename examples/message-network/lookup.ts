/** The application's own protocol, in plain libp2p: send a message's id, and get the message. */
import { lpStream } from '@libp2p/utils'
import type { Stream } from '@libp2p/interface'
import type { NodeManager } from 'chainmesh/plugins'

export const LOOKUP_PROTOCOL = '/market/lookup/1.0.0'
export const MAX_MESSAGE_BYTES = 256

const TIMEOUT_MS = 10_000

export async function serveLookup(stream: Stream, getMessage: (id: Uint8Array) => Promise<Uint8Array>): Promise<void> {
  const signal = AbortSignal.timeout(TIMEOUT_MS)
  const frames = lpStream(stream, { maxDataLength: MAX_MESSAGE_BYTES })
  await frames.write(await getMessage((await frames.read({ signal })).subarray()), { signal })
  await stream.close({ signal })
}

export async function requestLookup(stream: Stream, id: Uint8Array): Promise<Uint8Array> {
  const signal = AbortSignal.timeout(TIMEOUT_MS)
  const frames = lpStream(stream, { maxDataLength: MAX_MESSAGE_BYTES })
  try {
    await frames.write(id, { signal })
    const message = (await frames.read({ signal })).subarray()
    await stream.close({ signal })
    return message
  } catch (error) {
    stream.abort(error as Error)
    throw error
  }
}

/** Reports the outcome to the node manager, whose weight for `peer` then includes it. */
export async function lookUpAtPeer(
  manager: NodeManager,
  peer: string,
  id: Uint8Array
): Promise<Uint8Array | undefined> {
  const startedAt = manager.clock.now()
  manager.report(peer, { type: 'asked' })
  try {
    const stream = await manager.openStream(peer, LOOKUP_PROTOCOL, { signal: AbortSignal.timeout(TIMEOUT_MS) })
    const message = await requestLookup(stream, id)
    manager.report(peer, { type: 'delivered', bytes: message.length, elapsedMs: manager.clock.now() - startedAt })
    return message
  } catch (error) {
    manager.report(peer, { type: 'failure', reason: String(error) })
    return undefined
  }
}
