import type { Lookup } from './discovery/dns.js'
import type { Drop, PeersDescription } from './peer-descriptions.js'
import type { HelloInit } from './status/local-hello.js'
import type { HeadSource } from './status/status-protocol.js'
import type { PeerStorage } from './storage/peer-storage.js'
import type { Clock, Emits, Peer, PeerEvents, Peers, Random } from '@chainmesh/core'
import type { PeerId } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'

/** With neither `chain` nor `network`, the node is a bootstrap node: it admits any network, and serves addresses. */
export interface NodeManagerInit extends HelloInit {
  /** Provides the network and the local head. */
  chain?: HeadSource
  /** The id of the network, of 1 to 64 bytes, for a node without `chain`. A chain's is its genesis hash. */
  network?: Uint8Array
  /** The first addresses to dial, regardless of `minPeers`: bootstrap or ordinary nodes. `/p2p/<id>` is optional. */
  bootstrap?: ReadonlyArray<string | Multiaddr>
  /**
   * Peers that occupy no slot, are always admitted, are never replaced, and are banned only by `ban()`. Each is a
   * multiaddr that ends in `/p2p/<id>`, which is always redialled, or the id of an inbound peer.
   */
  trustedPeers?: ReadonlyArray<string | Multiaddr>
  /** The ids of peers whose addresses are never shared. */
  privatePeers?: ReadonlyArray<string | Multiaddr>
  /** If set, only these ids and trusted peers are dialled or admitted. This applies to bootstrap nodes too. */
  allowedPeers?: ReadonlyArray<string | Multiaddr>
  /**
   * Stores the address book and the bans across restarts, as `fileStorage(path)` does. By default, nothing is stored.
   */
  storage?: PeerStorage
  /**
   * The first segment of every protocol id.
   *
   * @default 'chainmesh'
   */
  prefix?: string
  /**
   * Below this peer count, the node requests addresses and dials. With 0, it dials only `bootstrap` and `trustedPeers`,
   * and sends no probes.
   *
   * @default 8, or 0 for a bootstrap node
   */
  minPeers?: number
  /**
   * At this peer count, a new peer is rejected, and is sent other addresses to dial.
   *
   * @default 50, or 128 for a bootstrap node
   */
  maxPeers?: number
  /**
   * The slots reserved for outbound peers. The node dials until they are full, regardless of its inbound peers.
   *
   * @default minPeers, but at most half of maxPeers
   */
  outboundPeers?: number
  /**
   * The default duration of a ban.
   *
   * @default one hour
   */
  banMs?: number
  /** The time source of every Chainmesh service on this host. */
  clock?: Clock
  /** The random source of every Chainmesh service on this host. */
  random?: Random
  /** Resolves a host name to its IP addresses. The default is the system's resolver. */
  lookup?: Lookup
}

export interface NodeManagerEvents extends PeerEvents {
  /** Either side sent a goodbye, such as for a ban, or a limited connection was skipped. */
  turnedAway: [drop: Drop]
  /** A dial of a `bootstrap` address or a trusted peer failed. It will be retried. */
  unreachable: [failure: { address: string; reason: string }]
  /** `storage.save` failed. It will be retried. */
  saveFailed: [error: Error]
  /**
   * `forkId` or `checkForkId` threw or returned an invalid value. The error's code is `FORK_ID_FAILURE`. That handshake
   * ends with `INTERNAL_ERROR`, and the peer is not penalised.
   */
  failure: [error: Error]
}

/** The progress of peer discovery. */
export interface DiscoveryStatus {
  /** There are `bootstrap` addresses or trusted peers, and none of them is connected. */
  isBootstrapUnreached: boolean
  /** An address has not been dialled yet, or the first address request to a connected node is pending. */
  isSearching: boolean
  /** The disconnected nodes in the address book, excluding `bootstrap` addresses and trusted peers. */
  knownNodeCount: number
}

export interface NodeManager extends Omit<Peers, 'on' | 'off'>, Emits<NodeManagerEvents> {
  /** The id of the network. Undefined on a bootstrap node. */
  readonly network?: Uint8Array | undefined
  /**
   * Dials `address` now, and resolves after the handshake. If no slot is free, it replaces the least useful peer.
   * Rejects with `BAD_MULTIADDR`, `DIAL_FAILED`, `STOPPED`, or the code of the goodbye, such as `FULL` or `BANNED`.
   */
  addPeer(address: string | Multiaddr): Promise<Peer>
  /**
   * Disconnects `peer`, and neither dials nor admits it for 5 minutes, unless `addPeer` or `unban` names it. Returns
   * false if it was not connected.
   */
  dropPeer(peer: string | PeerId, reason?: string): boolean
  /** Returns the peers with their weights, and the most recent drops and bans with their reasons. */
  describe(): PeersDescription
  /** Distinguishes the only node of a network from a node that has not reached its network yet. */
  getDiscoveryStatus(): DiscoveryStatus
  /** While it is set, sampled nodes that are ahead are tried as peers. Called by snapshot sync, if no peer can supply it. */
  setPeerSearch(isSearching: boolean): void
  /** Sends the local head to the peers, after a change that had no `head` event. Called by block sync. */
  announceHead(): void
}
