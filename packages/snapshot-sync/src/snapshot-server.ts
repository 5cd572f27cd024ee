import { asError, ChainmeshError, sleep, toHex } from '@chainmesh/core'
import { PeerRateLimiter } from '@chainmesh/core/internal'
import { decodeQuery, encodeOffers, encodeResponse, MAX_OFFERS } from './wire.js'
import type { Query } from './wire.js'
import type { Body, ChainSnapshots, Clock } from '@chainmesh/core'

// The cost of the smallest query, in equivalent bytes sent.
const MIN_COST_BYTES = 16 * 1024

// Half the default request timeout. A response that the rate limit would delay for longer is `BUSY` instead.
const MAX_DELAY_MS = 5000

export const READ_METHODS = ['list', 'readManifest', 'readAnchor', 'readChunk'] as const

export type SnapshotReader = Pick<ChainSnapshots, (typeof READ_METHODS)[number]>

export interface SnapshotServerInit {
  snapshots: SnapshotReader
  clock: Clock
  bytesPerSecond: number
}

/** Serves the local snapshots, within a rate limit for each peer that outlasts its connection. */
export class SnapshotServer {
  readonly #init: SnapshotServerInit
  readonly #limiter: PeerRateLimiter

  constructor(init: SnapshotServerInit) {
    this.#init = init
    this.#limiter = new PeerRateLimiter(init.clock, { perSecond: init.bytesPerSecond, burst: init.bytesPerSecond })
  }

  /** `kinds` are those of the protocol on which `request` arrived. */
  async serveQuery(
    request: Uint8Array,
    kinds: ReadonlyArray<Query['kind']>,
    { peer, signal }: { peer: string; signal: AbortSignal }
  ): Promise<Body> {
    const delayMs = this.#limiter.getDelayMs(peer)
    if (delayMs > MAX_DELAY_MS) throw new ChainmeshError('BUSY', `peer ${peer} exceeds maxServeBytesPerSecond`)
    if (delayMs > 0) await sleep(this.#init.clock, delayMs, signal)
    this.#limiter.charge(peer, MIN_COST_BYTES)
    const query = decodeQuery(request)
    if (!kinds.includes(query.kind)) throw new ChainmeshError('UNSUPPORTED', `this protocol has no ${query.kind} query`)
    // The port's own error codes must not penalise the requester.
    const payload = await this.#readPayload(query).catch((cause: unknown) => {
      throw new ChainmeshError('PORT_FAILURE', `snapshot read failed: ${asError(cause).message}`, { cause })
    })
    this.#limiter.charge(peer, Math.max((payload?.byteLength ?? 0) - MIN_COST_BYTES, 0))
    return encodeResponse(payload)
  }

  async #readPayload(query: Query): Promise<Uint8Array | undefined> {
    const { snapshots } = this.#init
    if (query.kind === 'offers') {
      const localSnapshots = snapshots.list()
      const requested = localSnapshots.filter(({ id }) => toHex(id) === query.id)
      return encodeOffers([...new Set([...requested, ...localSnapshots])].slice(0, MAX_OFFERS))
    }
    const id = Uint8Array.fromHex(query.id)
    if (query.kind === 'chunk') return snapshots.readChunk(id, query.index)
    return query.kind === 'manifest' ? snapshots.readManifest(id) : snapshots.readAnchor(id)
  }
}
