import { ChainmeshError } from '@chainmesh/core'
import { NODE_MANAGER_CAPABILITY, PortGate } from '@chainmesh/core/internal'
import { INTAKE_CAPABILITY, requireIntake } from '@chainmesh/intake/internal'
import { serviceDependencies } from '@libp2p/interface'
import { MempoolSyncRunner } from './mempool-sync-runner.js'
import { PoolIndex } from './pool-index.js'
import type { MempoolSync, MempoolSyncComponents, MempoolSyncCounts, MempoolSyncSettings } from './types.js'
import type { Startable } from '@libp2p/interface'

export class MempoolSyncService implements MempoolSync, Startable {
  readonly [Symbol.toStringTag]: string = '@chainmesh/mempool-sync'
  readonly [serviceDependencies]: string[] = [NODE_MANAGER_CAPABILITY, INTAKE_CAPABILITY]
  readonly counts: MempoolSyncCounts = { rounds: 0, overheadBytes: 0, fetched: 0, accepted: 0 }
  readonly #components: MempoolSyncComponents
  readonly #settings: MempoolSyncSettings
  readonly #typeName: string | undefined
  #runner: MempoolSyncRunner | undefined

  constructor(components: MempoolSyncComponents, settings: MempoolSyncSettings, typeName: string | undefined) {
    this.#components = components
    this.#settings = settings
    this.#typeName = typeName
  }

  /** Fails before any service has started, if no intake has this service's name. */
  beforeStart(): void {
    requireIntake(this.#components, 'mempoolSync', this.#typeName)
  }

  async start(): Promise<void> {
    const peers = this.#components.nodeManager
    const intake = requireIntake(this.#components, 'mempoolSync', this.#typeName)
    const { mempool } = intake
    if (mempool === undefined)
      throw new ChainmeshError('BAD_OPTION', 'mempoolSync requires the mempool option of intake, which is undefined')
    const index = new PoolIndex(this.#settings.settleMs, peers.random)
    for (const id of mempool.ids()) index.add(id, -Infinity)
    const context = { peers, intake, mempool, index, counts: this.counts, portGate: new PortGate() }
    this.#runner = new MempoolSyncRunner(this.#components, context, this.#settings)
    await this.#runner.start()
  }

  async stop(): Promise<void> {
    const runner = this.#runner
    this.#runner = undefined
    await runner?.stop()
  }
}
