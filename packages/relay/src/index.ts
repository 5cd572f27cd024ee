/**
 * @packageDocumentation
 *
 * Validates items, then forwards them. Each node receives about one copy of each item, by the fastest path that it has
 * found. Its other peers announce short ids, and a late body is pulled from one of them.
 *
 * @example Transactions, blocks and a chain's own votes
 *
 * ```ts
 * const host = await createLibp2p({
 *   services: {
 *     identify: identify(),
 *     nodeManager: nodeManager({ chain }),
 *     intake: intake({ chain, mempool }),
 *     txRelay: txRelay(),
 *     blockRelay: blockRelay(),
 *     votes: relay({ name: 'votes', validate: votes => votes.map(validateVote) })
 *   }
 * })
 * const [verdict] = await host.services.txRelay.publish([tx])
 * host.services.votes.on('accepted', arrivals => { ... })
 * ```
 */
import { NODE_MANAGER_CAPABILITY, toPlainOptions } from '@chainmesh/core/internal'
import { checkTypeName, getProtocolName, INTAKE_CAPABILITY, registerService } from '@chainmesh/intake/internal'
import { serviceDependencies } from '@libp2p/interface'
import { BlockRelayService } from './block-relay-service.js'
import { MessageRelayService } from './message-relay-service.js'
import { BLOCK_DEFAULTS, ITEM_DEFAULTS, resolveRelaySettings } from './settings.js'
import { TxRelayService } from './tx-relay-service.js'
import type { RelaySettings } from './settings.js'
import type {
  ChainRelayComponents,
  MessageRelay,
  Relay,
  RelayInit,
  TxRelay,
  TxRelayComponents,
  TxRelayInit
} from './types.js'
import type { ProtocolComponents } from '@chainmesh/core'

export type { RelaySettings } from './settings.js'
export type {
  ChainRelayComponents,
  MessageRelay,
  Relay,
  RelayCounts,
  RelayEvents,
  RelayInit,
  RetentionKey,
  RetentionLimits,
  TxRelay,
  TxRelayComponents,
  TxRelayInit
} from './types.js'

/** A relay for a chain's own messages, such as votes. */
export function relay(options: RelayInit): (components: ProtocolComponents) => MessageRelay {
  const init = toPlainOptions(options)
  const settings = resolveRelaySettings(ITEM_DEFAULTS, init)
  return components =>
    declareService(init.name, [NODE_MANAGER_CAPABILITY], new MessageRelayService(components, { ...init, ...settings }))
}

/** The relay for the transactions of a mempool: that of the `intake` with the same `name`. */
export function txRelay(init: TxRelayInit = {}): (components: TxRelayComponents) => TxRelay {
  const { name } = init
  const settings = resolveRelaySettings(ITEM_DEFAULTS, init)
  checkTypeName(name)
  return components =>
    declareService(
      getProtocolName('tx-relay', name),
      [NODE_MANAGER_CAPABILITY, INTAKE_CAPABILITY],
      registerService(components, 'txRelay', name, new TxRelayService(components, settings, name))
    )
}

/** The relay for the blocks of `intake`'s chain. A proposer publishes its blocks here, which also imports them. */
export function blockRelay(init: Partial<RelaySettings> = {}): (components: ChainRelayComponents) => Relay {
  const settings = resolveRelaySettings(BLOCK_DEFAULTS, init)
  return components =>
    declareService(
      'block-relay',
      [NODE_MANAGER_CAPABILITY, INTAKE_CAPABILITY],
      new BlockRelayService(components, settings)
    )
}

function declareService<Service extends Relay>(name: string, dependencies: string[], service: Service): Service {
  return Object.assign(service, { [Symbol.toStringTag]: `@chainmesh/${name}`, [serviceDependencies]: dependencies })
}
