/**
 * @packageDocumentation
 *
 * The types that every Chainmesh package shares: the `Chain` and `Mempool` ports, their verdicts, and the framing
 * of every protocol.
 *
 * @example A chain's own query
 *
 * ```ts
 * const host = await createLibp2p({
 *   services: {
 *     ...chainmesh({ chain, mempool }),
 *     echo: requestResponse({ name: 'echo', handler: request => request })
 *   }
 * })
 * const peer = host.services.nodeManager.pick()
 * const response = await host.services.echo.request(peer.id, Uint8Array.of(1, 2, 3))
 * ```
 */
export { asBuffer, equalBytes, EventEmitter, toHex } from '#platform'
export { fromKey, keyOf, parseHex, sha256 } from './bytes.js'
export { Channel, type ChannelOptions } from './channel/channel.js'
export { PeerChannels, type PeerChannelsInit, type ProtocolComponents } from './channel/peer-channels.js'
export { Alarm, sleep, systemClock, type Cancel, type Clock, type Random } from './clock.js'
export { asError, ChainmeshError, hasCode, protocolViolation } from './errors.js'
export { emitGuarded, type Emits } from './events.js'
export type { RequestHandler } from './exchange/request-server.js'
export type { Body } from './exchange/envelope.js'
export * from './exchange/exchange.js'
export * from './exchange/request-response.js'
export { packItems, unpackItems } from './packing.js'
export type { BanEvidence, ClockOffset, Peer, PeerEvents, PeerLimits, Peers, PickOptions, Report } from './peers.js'
export type * from './ports.js'
export type * from './snapshot-port.js'
export type * from './rpc.js'
export { printable } from './text.js'
export { TokenBucket } from './token-bucket.js'
export { ACCEPTED, early, invalid, isRejection, KNOWN, obsolete, refused, STORED } from './verdict.js'
export type { Accepted, Early, Invalid, Known, Obsolete, Refused, Rejection, Stored, Verdict } from './verdict.js'
