import type {
  ComponentLogger,
  Connection,
  Libp2pEvents,
  PeerId,
  PeerStore,
  PrivateKey,
  TypedEventTarget
} from '@libp2p/interface'
import type { AddressManager, ConnectionManager, Registrar, TransportManager } from '@libp2p/interface-internal'

/** The member of libp2p's DNS client that the node manager uses. */
export interface TxtResolver {
  query(name: string, options: { types: number[]; signal: AbortSignal }): Promise<{ Answer: Array<{ data: string }> }>
}

/** The members of a libp2p connection that the node manager uses. */
export type PeerConnection = Pick<
  Connection,
  'remotePeer' | 'remoteAddr' | 'direction' | 'status' | 'limits' | 'streams' | 'newStream' | 'close' | 'abort'
>

/** The libp2p components that the node manager uses. */
export interface NodeManagerComponents {
  peerId: PeerId
  privateKey: PrivateKey
  logger: ComponentLogger
  /** For `connection:open`, `connection:close`, `peer:identify`, `peer:update` and `self:peer:update`. */
  events: Pick<TypedEventTarget<Libp2pEvents>, 'addEventListener' | 'removeEventListener'>
  registrar: Pick<Registrar, 'handle' | 'unhandle' | 'register' | 'unregister' | 'getProtocols'>
  connectionManager: Pick<ConnectionManager, 'openConnection' | 'getConnections' | 'getMaxConnections'>
  addressManager: Pick<AddressManager, 'getAddresses'> & Partial<Pick<AddressManager, 'getAddressesWithMetadata'>>
  transportManager?: Pick<TransportManager, 'dialTransportForMultiaddr'>
  peerStore: Pick<PeerStore, 'all'>
  /** The host's `dns` option, which resolves `/dnsaddr` names. */
  dns?: TxtResolver
}
