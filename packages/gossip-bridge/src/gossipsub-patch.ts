/**
 * Everything that depends on undocumented behaviour of `@libp2p/gossipsub`, whose version is pinned for this reason.
 * `test/gossipsub-patch.test.js` checks each assumption.
 *
 * Gossipsub has no API to exclude a peer, to reopen a failed stream, or to apply backpressure to a stream. It learns of
 * peers and streams only through its registrar, so the bridge intercepts that.
 */
import { isPrivateIp } from '@libp2p/utils'
import type { Connection, PeerId, Stream, StreamHandler, Topology } from '@libp2p/interface'
import type { Registrar } from '@libp2p/interface-internal'

/** For `IPColocationFactorWhitelist`, which has no syntax for address ranges. Gossipsub calls only `has` on it. */
export const PRIVATE_IP_SET: Set<string> = Object.assign(new Set<string>(), {
  has: (ip: string): boolean => isPrivateIp(ip) === true
})

/** Receives the events that the host's registrar would have passed to gossipsub. */
export interface GossipsubPeerHooks {
  /** `handler` passes a stream on to gossipsub. */
  onStream(stream: Stream, connection: Connection, handler: StreamHandler): Promise<void>
  onConnect(connection: Connection): void
  onDisconnect(peer: PeerId): void
}

/** Adds peers to gossipsub and removes them, independently of the host's connections. */
export class GossipsubPeerControl {
  /** Replaces the host's registrar in gossipsub's components. */
  readonly registrar: Registrar
  readonly #protocols = new Set<string>()
  /** Gossipsub registers the same topology for all its protocols. */
  #topology: Topology | undefined

  constructor(hostRegistrar: Registrar, hooks: GossipsubPeerHooks) {
    const overrides: Partial<Registrar> = {
      handle: async (protocol, handler, options) => {
        this.#protocols.add(protocol)
        const handleStream: StreamHandler = async (stream, connection) => hooks.onStream(stream, connection, handler)
        await hostRegistrar.handle(protocol, handleStream, options)
      },
      register: async (protocol, topology) => {
        this.#topology = topology
        return hostRegistrar.register(protocol, {
          ...topology,
          onConnect: (_, connection) => hooks.onConnect(connection),
          onDisconnect: peer => hooks.onDisconnect(peer)
        })
      }
    }
    this.registrar = new Proxy(hostRegistrar, {
      get: (target, name: keyof Registrar) => overrides[name] ?? target[name].bind(target)
    })
  }

  hasProtocol(protocol: string): boolean {
    return this.#protocols.has(protocol)
  }

  /** Makes gossipsub add the peer if it is new, and open an outbound stream if it has none. */
  attachPeer(connection: Connection): void {
    this.#topology?.onConnect?.(connection.remotePeer, connection)
  }

  /** Makes gossipsub close its streams to `peer` and delete its subscriptions. The connection stays open. */
  detachPeer(peer: PeerId): void {
    this.#topology?.onDisconnect?.(peer)
  }
}
