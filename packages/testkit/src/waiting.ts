import type { Peers } from '@chainmesh/core'
import type { Libp2p } from '@libp2p/interface'

interface Listenable<Name> {
  on(name: Name, listener: () => void): unknown
  off(name: Name, listener: () => void): unknown
}

/** Resolves once `condition` holds, which is checked now and at each `event`. */
export async function until<const Name extends string>(
  emitter: Listenable<NoInfer<Name>>,
  event: Name,
  condition: () => boolean
): Promise<void> {
  if (condition()) return
  await new Promise<void>(resolve => {
    const onEvent = (): void => {
      if (!condition()) return
      emitter.off(event, onEvent)
      resolve()
    }
    emitter.on(event, onEvent)
  })
}

type ManagedHost = Libp2p<{ nodeManager: Peers }>

/** Dials, and resolves once each host's node manager has admitted the other. */
export async function connect(dialer: ManagedHost, listener: ManagedHost): Promise<void> {
  const waitForJoin = async ({ services: { nodeManager } }: ManagedHost, other: ManagedHost): Promise<void> =>
    until(nodeManager, 'join', () => nodeManager.get(other.peerId.toString()) !== undefined)
  await Promise.all([
    waitForJoin(dialer, listener),
    waitForJoin(listener, dialer),
    dialer.dial(listener.getMultiaddrs())
  ])
}
