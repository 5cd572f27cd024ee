import type { AbortOptions, PeerId, Stream } from '@libp2p/interface'
import type { Clock, Random } from './clock.js'
import type { Emits } from './events.js'
import type { Head } from './ports.js'

/** The libp2p capability that the node manager provides and the other services depend on. */
export const NODE_MANAGER_CAPABILITY = '@chainmesh/node-manager'

/** A connected peer that has passed the handshake. */
export interface Peer {
  /** The libp2p peer id as a string, by which every service identifies a peer. */
  readonly id: string
  /** The latest head that the peer claimed, which is unverified. Undefined for a peer without a chain. */
  readonly head: Head | undefined
  /** The optional features that the peer offered in its hello. Empty for release 0.1.0. */
  readonly capabilities: ReadonlySet<string>
  /** The size limits that the peer advertised in its hello. */
  readonly limits: PeerLimits
  /** The name and version of the peer's software, if it sent them. Safe to print. */
  readonly agent: string | undefined
  /** The chain-defined bytes in the peer's hello, if it sent any. */
  readonly forkId: Uint8Array | undefined
}

/** The largest items that a node accepts. An unknown limit is absent. */
export interface PeerLimits {
  readonly maxTxBytes?: number
  readonly maxBlockBytes?: number
}

/** An observation of a peer's behaviour, which updates its stats. */
export type Report =
  /** A request was sent to the peer. */
  | { type: 'asked' }
  /** A response of `bytes` took `elapsedMs`, excluding the time queued behind earlier requests. */
  | { type: 'delivered'; bytes: number; elapsedMs: number }
  /** The local chain accepted blocks from the peer, which marks it as proven. */
  | { type: 'progress' }
  /** A request timed out. Repeated timeouts may get the peer replaced, but never banned. */
  | { type: 'timeout'; reason: string }
  /** A request failed or was declined, which may not be the peer's fault. It counts only in the weight. */
  | { type: 'failure'; reason: string }
  /** The peer cannot take a request now. It counts in the weight for a few seconds. */
  | { type: 'busy' }
  /** The peer violated the protocol, or did not serve its claimed head. Repeated errors get it replaced. */
  | { type: 'error'; reason: string }
  /** The peer sent an item with the verdict `invalid`, and is banned. A trusted peer is only disconnected. */
  | { type: 'invalid'; reason: string; evidence?: BanEvidence }

/** The item that caused a ban. It is stored with the ban, so that newer rules can validate it again. */
export interface BanEvidence {
  kind: 'tx' | 'block'
  bytes: Uint8Array
}

/** The difference between the local wall clock and the peers'. */
export interface ClockOffset {
  /**
   * Local time minus the peers' time: positive if the local clock is ahead. It is the value nearest to zero that a
   * strict majority supports, so it is 0 if they disagree.
   */
  offsetMs: number
  /** The peers that sent their time. */
  peerCount: number
  /** The size of that majority. */
  agreeingPeerCount: number
}

export interface PickOptions {
  /** The expected response size. The default is 64 KiB. */
  bytes?: number
  /** Considers only the peers that serve this protocol: a name such as `echo`, or any full libp2p protocol id. */
  protocol?: string
  filter?: (peer: Peer) => boolean
}

export interface PeerEvents {
  join: [peer: Peer]
  leave: [peer: Peer]
  /** The peer's claimed head changed. */
  head: [peer: Peer]
}

/** The node manager's interface to the other services. */
export interface Peers extends Emits<PeerEvents> {
  readonly clock: Clock
  readonly random: Random

  /** The id of the protocol called `name` on this network: `/<prefix>/<name>/1.0.0`. */
  protocol(name: string): string
  list(): Peer[]
  get(peer: string): Peer | undefined

  /**
   * Offers an optional feature in every later hello, so a service calls this before it starts. `name` is 1 to 64
   * printable ASCII characters without spaces, and a node offers at most 64. Throws `BAD_OPTION`.
   */
  addCapability(name: string): void
  /** Whether `peer` is connected and offered the capability. Use an optional feature only if this is true. */
  supports(peer: string, name: string): boolean
  /** Sets the limits in every later hello. Intake calls this when it starts. */
  advertiseLimits?(limits: PeerLimits): void

  /** Waits for a pending handshake, which an inbound stream can overtake. Returns false if the peer is not admitted. */
  admitted(peer: string): Promise<boolean>
  /** Opens a stream to a peer that has joined. It never dials. */
  openStream(peer: string, protocol: string, options?: AbortOptions): Promise<Stream>

  /** The peer's weight: its expected time to deliver `bytes`, including penalties. Lower is better. */
  expectedMs(peer: string, bytes: number): number
  /** The peer with the lowest weight for `bytes`, among those that serve `protocol` and pass `filter`. */
  pick(options?: PickOptions): Peer | undefined
  /** Also accepts a peer that has disconnected. May disconnect the peer and emit `leave` synchronously. */
  report(peer: string, report: Report): void
  /** Closes every connection of `peer`, whether or not it runs Chainmesh, and rejects it for `durationMs`. */
  ban(peer: string | PeerId, reason: string, durationMs?: number): void
  /** Lifts the ban on `peer` and on its address, and ends its dial back-off. Returns false if it was neither banned nor dropped. */
  unban(peer: string | PeerId): boolean
  isBanned(peer: string | PeerId): boolean
  /** The evidence of the active bans, once the node manager has started. Equal items share one array. */
  listBanEvidence(): Array<BanEvidence & { peer: string }>
  /** Undefined until a peer has sent its time. */
  getClockOffset(): ClockOffset | undefined
}
