/** The standard services, without the host and the RPC server, so that this entry point loads no native module. */
import { blockSync } from '@chainmesh/block-sync'
import { ChainmeshError } from '@chainmesh/core'
import { toPlainOptions } from '@chainmesh/core/internal'
import { intake } from '@chainmesh/intake'
import { mempoolSync } from '@chainmesh/mempool-sync'
import { nodeManager } from '@chainmesh/node-manager'
import { blockRelay, txRelay } from '@chainmesh/relay'
import { snapshotSync } from '@chainmesh/snapshot-sync'
import { identify } from '@libp2p/identify'
import { createMessageTypeServices, listMessageTypes } from './message-types.js'
import { BLOCK_OPTIONS } from './plugin-types.js'
import { requireChain, requireMempool } from './require-ports.js'
import { chainmeshMetrics } from './monitoring/metrics.js'
import type { ServiceFactories } from './message-types.js'
import type {
  AnyInit,
  AnyServices,
  ChainlessInit,
  ChainlessServices,
  ChainmeshInit,
  ChainmeshServices,
  CommonServices,
  InitWithMempools,
  ServicesWithMempools
} from './plugin-types.js'
import type { Mempool } from '@chainmesh/core'
import type { IntakeInit } from '@chainmesh/intake'
import type { ServiceFactoryMap } from 'libp2p'

export { meterQueue, meterZmq } from './monitoring/metrics.js'

export type { MessageType, MessageTypeInit, MessageTypeServices, NamedMempools } from './message-types.js'
export type {
  ChainlessInit,
  ChainlessServices,
  ChainmeshInit,
  ChainmeshServices,
  ServicesWithMempools
} from './plugin-types.js'

type ServicesWithoutIdentify = Omit<ChainmeshServices, 'identify'>

type FactoryMap<Services extends AnyServices, HasIdentify extends boolean> = ServiceFactoryMap<{
  [Key in Exclude<keyof Services, HasIdentify extends false ? 'identify' : never>]: Services[Key]
}>

/**
 * The services of a full node, to spread into a host's own. With `identify: false` they include no `identify`, so the
 * host keeps its own, whether that is listed before or after them. With a `network` and no `chain` they include no block
 * service. Throws `BAD_OPTION`.
 *
 * @example
 *
 * ```ts
 * const services = { ...chainmesh({ chain, mempool, bootstrap }), ping: ping() }
 * const host = await createLibp2p({ ...options, services })
 * const [verdict] = await host.services.txRelay.publish([tx])
 * ```
 */
export function chainmesh<
  Name extends string = never,
  Pool extends Mempool | undefined = undefined,
  HasIdentify extends boolean = true
>(
  init: ChainlessInit<Name, Pool> & { identify?: HasIdentify }
): NoInfer<FactoryMap<ChainlessServices<Name, Pool>, HasIdentify>>
export function chainmesh<
  Name extends string,
  Pool extends Mempool | undefined = undefined,
  HasIdentify extends boolean = true
>(
  init: InitWithMempools<Name, Pool> & { identify?: HasIdentify }
): NoInfer<FactoryMap<ServicesWithMempools<Name, Pool>, HasIdentify>>
export function chainmesh(init: ChainmeshInit & { identify: false }): ServiceFactoryMap<ServicesWithoutIdentify>
export function chainmesh(init: ChainmeshInit & { identify?: true }): ServiceFactoryMap<ChainmeshServices>
export function chainmesh(init: AnyInit & { identify?: boolean }): object {
  if (init.identify !== undefined && typeof init.identify !== 'boolean') {
    throw new ChainmeshError(
      'BAD_OPTION',
      `identify must be a boolean, not a value of type ${typeof init.identify}: ` +
        "pass false, and list your own identify in the host's services"
    )
  }
  const services = createServices(init)
  return init.identify === false ? services : { identify: identify(), ...services }
}

function createServices(init: AnyInit): ServiceFactories {
  const { chain, network, mempool, bootstrap, maxTxBytes, maxBlockBytes, blockIntervalMs } = init
  const messageTypes = listMessageTypes(init.mempools)
  if (chain === undefined) requireChainlessOptions(init)
  else requireChain(chain)
  if (mempool !== undefined || messageTypes.length === 0) requireMempool('mempool', mempool)
  const pools = [...(mempool ? [mempool] : []), ...messageTypes.map(([, typeInit]) => typeInit.mempool)]
  if (new Set(pools).size < pools.length)
    throw new ChainmeshError('BAD_OPTION', 'mempool and each of mempools must be different pools')
  const intakeInit = {
    ...toPlainOptions(init.intake),
    chain,
    network,
    mempool,
    maxTxBytes,
    maxBlockBytes,
    blockIntervalMs
  }
  const services: ServiceFactories = {
    nodeManager: nodeManager({ ...toPlainOptions(init.nodeManager), chain, network, bootstrap }),
    intake: intake(intakeInit as IntakeInit),
    nodeState: (components: CommonServices) => components.intake.nodeState,
    ...(mempool && { txRelay: txRelay(init.txRelay) }),
    ...(chain && {
      blockRelay: blockRelay(init.blockRelay),
      blockSync: blockSync({ ...toPlainOptions(init.blockSync), maxBlockBytes })
    }),
    ...createSnapshotServices(init),
    ...(mempool && { mempoolSync: mempoolSync(init.mempoolSync) }),
    ...(init.mempools && createMessageTypeServices(messageTypes, init))
  }
  return { ...services, chainmeshMetrics: chainmeshMetrics(Object.keys(services)) }
}

function createSnapshotServices({ chain, snapshot, snapshotSync: options }: AnyInit): ServiceFactories {
  if (snapshot !== undefined && options?.id !== undefined)
    throw new ChainmeshError('BAD_OPTION', 'snapshot and snapshotSync.id are mutually exclusive')
  const id = snapshot ?? options?.id
  if (chain?.snapshots !== undefined) return { snapshotSync: snapshotSync({ ...toPlainOptions(options), id }) }
  if (id !== undefined) throw new ChainmeshError('BAD_OPTION', 'a snapshot id requires a chain that has snapshots')
  return {}
}

function requireChainlessOptions(init: AnyInit): void {
  if (init.network === undefined)
    throw new ChainmeshError('BAD_OPTION', 'chain is missing: pass it, or a network id for a node without blocks')
  const blockOption = BLOCK_OPTIONS.find(optionName => init[optionName] !== undefined)
  if (blockOption !== undefined) throw new ChainmeshError('BAD_OPTION', `${blockOption} requires a chain`)
}
