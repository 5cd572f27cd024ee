/** The services of the option `mempools`: an intake, a relay and a sync for each named pool. */
import { ChainmeshError } from '@chainmesh/core'
import { toPlainOptions } from '@chainmesh/core/internal'
import { intake } from '@chainmesh/intake'
import { mempoolSync } from '@chainmesh/mempool-sync'
import { txRelay } from '@chainmesh/relay'
import { requireMempool } from './require-ports.js'
import type { Mempool } from '@chainmesh/core'
import type { IntakeInit, PoolIntake } from '@chainmesh/intake'
import type { MempoolSync, MempoolSyncInit } from '@chainmesh/mempool-sync'
import type { RelaySettings, TxRelay } from '@chainmesh/relay'

/** A pool with its own settings. Each one that is omitted has the value of the node's option of that name. */
export interface MessageTypeInit {
  mempool: Mempool
  /** @default 1 MiB */
  maxTxBytes?: number
  intake?: Pick<IntakeInit, 'earlyTxs'>
  txRelay?: Partial<RelaySettings>
  mempoolSync?: Omit<MempoolSyncInit, 'name'>
}

export type NamedMempools<Name extends string = string> = Record<Name, Mempool | MessageTypeInit>

export interface MessageType {
  readonly intake: PoolIntake
  readonly txRelay: TxRelay
  readonly mempoolSync: MempoolSync
}

/** The service that the option `mempools` adds. */
export type MessageTypeServices<Name extends string> = [Name] extends [never]
  ? {}
  : { messageTypes: Readonly<Record<Name, MessageType>> }

export type ServiceFactories = Record<string, (components: never) => unknown>

/** Throws `BAD_OPTION`. */
export function listMessageTypes(mempools: NamedMempools = {}): Array<[name: string, init: MessageTypeInit]> {
  if (typeof mempools !== 'object' || mempools === null || Symbol.iterator in mempools)
    throw new ChainmeshError('BAD_OPTION', 'mempools must be an object of pools by name, such as { votes: pool }')
  return Object.entries(mempools).map(([name, value]) => {
    const hasSettings = typeof value === 'object' && value !== null && 'mempool' in value && !('add' in value)
    const init = hasSettings ? toPlainOptions(value) : { mempool: value as Mempool }
    requireMempool(`mempools.${name}`, init.mempool)
    return [name, init]
  })
}

/** libp2p starts only top-level services, so each has a key such as `txRelay:votes`, and `messageTypes` refers to them. */
export function createMessageTypeServices(
  messageTypes: Array<[name: string, init: MessageTypeInit]>,
  defaults: Omit<MessageTypeInit, 'mempool'>
): ServiceFactories {
  const services: ServiceFactories = {}
  for (const [name, init] of messageTypes) {
    const { mempool, maxTxBytes = defaults.maxTxBytes } = init
    const earlyTxs = init.intake?.earlyTxs ?? defaults.intake?.earlyTxs
    services[`intake:${name}`] = intake({ name, mempool, maxTxBytes, earlyTxs })
    services[`txRelay:${name}`] = txRelay({
      ...toPlainOptions(defaults.txRelay),
      ...toPlainOptions(init.txRelay),
      name
    })
    services[`mempoolSync:${name}`] = mempoolSync({
      ...toPlainOptions(defaults.mempoolSync),
      ...toPlainOptions(init.mempoolSync),
      name
    })
  }
  services.messageTypes = (components: Record<string, unknown>) =>
    Object.fromEntries(
      messageTypes.map(([name]) => [
        name,
        Object.fromEntries(['intake', 'txRelay', 'mempoolSync'].map(kind => [kind, components[`${kind}:${name}`]]))
      ])
    )
  return services
}
