/** Adds a caller's own libp2p options to those of a node's host. */
import { ChainmeshError } from '@chainmesh/core'
import type { ServiceMap, Transport } from '@libp2p/interface'
import type { Libp2pOptions } from 'libp2p'

export interface ExtraLibp2pOptions extends Omit<Libp2pOptions, 'start' | 'services' | 'privateKey' | 'addresses'> {
  addresses?: Omit<NonNullable<Libp2pOptions['addresses']>, 'listen' | 'announce'>
}

type TransportFactory = NonNullable<Libp2pOptions['transports']>[number]

/** Lists are extended, groups of settings are merged, and the rest is passed on. Throws `BAD_OPTION`. */
export function mergeLibp2pOptions<Services extends ServiceMap>(
  defaults: Libp2pOptions<Services>,
  extra: ExtraLibp2pOptions = {}
): Libp2pOptions<Services> {
  rejectReservedOptions(extra, defaults.metrics !== undefined)
  return {
    ...defaults,
    ...extra,
    metrics: defaults.metrics ?? extra.metrics,
    addresses: { ...extra.addresses, ...defaults.addresses },
    transports: [...(extra.transports ?? []), ...defaults.transports!.map(disableIfReplaced)],
    // Of two with the same protocol, libp2p keeps the later one.
    connectionEncrypters: [...defaults.connectionEncrypters!, ...(extra.connectionEncrypters ?? [])],
    streamMuxers: [...defaults.streamMuxers!, ...(extra.streamMuxers ?? [])],
    connectionManager: { ...defaults.connectionManager, ...extra.connectionManager },
    connectionMonitor: { ...defaults.connectionMonitor, ...extra.connectionMonitor }
  }
}

function rejectReservedOptions(options: Libp2pOptions, hasOwnMetrics: boolean): void {
  const { services, privateKey, addresses, start, metrics } = options
  const reservedOptions = [
    ['services', services, 'use the option services'],
    ['privateKey', privateKey, 'use the option privateKey'],
    ['addresses.listen', addresses?.listen, 'use the option listen'],
    ['addresses.announce', addresses?.announce, 'use the option announce'],
    ['start', start, 'a node starts when it is created'],
    ['metrics', hasOwnMetrics ? metrics : undefined, 'a node with rpc has its own']
  ] as const
  for (const [name, value, advice] of reservedOptions)
    if (value !== undefined) throw new ChainmeshError('BAD_OPTION', `libp2p.${name} cannot be set: ${advice}`)
}

/** libp2p rejects two transports with one name, and a name is known only once the transport is constructed. */
function disableIfReplaced(createTransport: TransportFactory): TransportFactory {
  return components => {
    const transport: Transport = createTransport(components)
    const name = transport[Symbol.toStringTag]
    if (!components.transportManager.getTransports().some(other => other[Symbol.toStringTag] === name)) return transport
    return Object.assign(transport, {
      [Symbol.toStringTag]: `${name} (replaced)`,
      dialFilter: () => [],
      listenFilter: () => []
    })
  }
}
