import { LRUCache } from 'lru-cache'
import { LOCAL_ORIGIN } from '../address-origin.js'
import { getConnectionOrigin } from '../host/connection-origin.js'
import { toDialAddresses } from './peer-records.js'
import type { NodeManagerComponents, PeerConnection } from '../components.js'
import type { AddressOrigin } from '../address-origin.js'
import type { AddressBook } from './address-book.js'
import type { Peer as StoredPeer, PeerUpdate } from '@libp2p/interface'

// Far above the connection limit of a host.
const MAX_CACHED_ORIGINS = 4096

// For a peer store entry that was received over a connection whose origin is not cached.
const UNKNOWN_ORIGIN: AddressOrigin = { isLocal: false, subnet: 'unseen' }

// Matches `/ipfs/kad/1.0.0`, with any network's prefix.
const DHT_PROTOCOL = /\/kad(\/|$)/

export interface PeerStoreImporterInit {
  addressBook: AddressBook
  /** The status protocol's id. */
  protocol: string
  onImported(): void
}

/** Copies addresses from the host's peer store to the address book. */
export class PeerStoreImporter {
  readonly #components: NodeManagerComponents
  readonly #init: PeerStoreImporterInit
  readonly #origins = new LRUCache<string, AddressOrigin>({ max: MAX_CACHED_ORIGINS })
  /** A DHT writes unverified third-party addresses to the peer store. */
  #hasSeenPublicDht: boolean = false

  constructor(components: NodeManagerComponents, init: PeerStoreImporterInit) {
    this.#components = components
    this.#init = init
  }

  async start(): Promise<void> {
    for (const connection of this.#components.connectionManager.getConnections()) this.#cacheOrigin(connection)
    this.#components.events.addEventListener('connection:open', this.#onConnection)
    this.#components.events.addEventListener('peer:update', this.#onPeerUpdate)
    const storedPeers = await this.#components.peerStore.all()
    for (const peer of storedPeers) this.#detectPublicDht(peer)
    for (const peer of storedPeers) this.#importStoredPeer(peer)
  }

  stop(): void {
    this.#components.events.removeEventListener('connection:open', this.#onConnection)
    this.#components.events.removeEventListener('peer:update', this.#onPeerUpdate)
  }

  readonly #onConnection = ({ detail }: CustomEvent<PeerConnection>): void => {
    this.#cacheOrigin(detail)
  }

  #cacheOrigin(connection: PeerConnection): void {
    this.#origins.set(connection.remotePeer.toString(), getConnectionOrigin(connection, this.#components))
  }

  readonly #onPeerUpdate = ({ detail }: CustomEvent<PeerUpdate>): void => {
    this.#detectPublicDht(detail.peer)
    this.#importStoredPeer(detail.peer)
  }

  #detectPublicDht({ id, protocols }: StoredPeer): void {
    if (id.equals(this.#components.peerId) || !protocols.some(protocol => DHT_PROTOCOL.test(protocol))) return
    this.#hasSeenPublicDht ||= this.#origins.get(id.toString())?.isLocal !== true
  }

  /** A peer with no protocols has not been identified yet, so it is a candidate too. */
  #importStoredPeer({ id, addresses, protocols }: StoredPeer): void {
    const { addressBook, protocol } = this.#init
    if (id.equals(this.#components.peerId) || addresses.length === 0) return
    if (protocols.length > 0 && !protocols.includes(protocol)) return
    const peer = id.toString()
    // Identify stores any address that a peer claims. Only an entry from neither a connection nor a DHT was added by
    // the application.
    const origin =
      this.#origins.get(peer) ?? (protocols.length === 0 && !this.#hasSeenPublicDht ? LOCAL_ORIGIN : UNKNOWN_ORIGIN)
    addressBook.addUnsignedAddresses(
      peer,
      toDialAddresses(
        peer,
        addresses.map(address => address.multiaddr)
      ),
      origin
    )
    this.#init.onImported()
  }
}
