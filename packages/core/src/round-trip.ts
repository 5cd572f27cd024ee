import { asError } from './errors.js'
import type { AbortOptions, Stream } from '@libp2p/interface'

// No host serves this protocol, so it counts against no stream limit. Its rejection takes one round trip.
const PROBE_PROTOCOL = '/chainmesh/round-trip'

/**
 * Resolves once the remote side has read all data that was passed to the connection before the call. A connection
 * delivers in order, so negotiating a new stream acknowledges data whose own protocol has no acknowledgement.
 */
export async function waitForRoundTrip(
  openStream: (protocol: string, options: AbortOptions) => Promise<Stream>,
  signal: AbortSignal
): Promise<void> {
  try {
    const stream = await openStream(PROBE_PROTOCOL, { signal })
    stream.abort(new Error('round-trip probe is complete'))
  } catch (error) {
    if (asError(error).name !== 'UnsupportedProtocolError') throw error
  }
}
