import { emitGuarded, EventEmitter, refused, sha256 } from '@chainmesh/core'
import {
  DEFAULT_MAX_BLOCK_BYTES,
  DEFAULT_MAX_TX_BYTES,
  guardListener,
  NODE_MANAGER_CAPABILITY
} from '@chainmesh/core/internal'
import { NodeStateService } from '@chainmesh/node-state/internal'
import { serviceCapabilities, serviceDependencies } from '@libp2p/interface'
import { BanPolicy } from './ban-policy.js'
import { BlockValidationQueue } from './block-validation-queue.js'
import { DeliveryTracker } from './delivery-tracker.js'
import { listIntakes } from './message-types.js'
import { checkNetwork } from './settings.js'
import { ValidationQueue } from './validation-queue.js'
import { resolveOrphanLimits } from './orphan-pool.js'
import type { IntakeSettings } from './settings.js'
import type { IntakeComponents, IntakeEvents, PoolIntake } from './types.js'
import type { AddedTx, Chain, HeadChange, Mempool, RemovedTx } from '@chainmesh/core'
import type { ImportPause, NodeState } from '@chainmesh/node-state'
import type { Startable } from '@libp2p/interface'

export const INTAKE_CAPABILITY = '@chainmesh/intake'

// Not `local`, as the node must not sign the manifest of a block that it did not publish.
const EVIDENCE_SOURCE = { via: 'evidence' }

const NO_MEMPOOL = refused('NO_MEMPOOL', 'no mempool is configured on this node')

/** Connects the transaction and block queues to the ports and their events. */
export class IntakeService extends EventEmitter<IntakeEvents> implements PoolIntake, Startable {
  readonly [Symbol.toStringTag]: string = INTAKE_CAPABILITY
  readonly [serviceCapabilities]: string[] = [INTAKE_CAPABILITY]
  readonly [serviceDependencies]: string[] = [NODE_MANAGER_CAPABILITY]
  readonly name: string | undefined
  readonly chain: Chain | undefined
  readonly mempool: Mempool | undefined
  readonly txs: ValidationQueue
  readonly blocks: BlockValidationQueue | undefined
  readonly deliveries: DeliveryTracker
  readonly #components: IntakeComponents
  readonly #init: IntakeSettings
  readonly #nodeState: NodeStateService
  readonly #banPolicy: BanPolicy
  #isBehind: boolean = false
  #unsubscribeProvided: (() => void) | undefined

  constructor(components: IntakeComponents, init: IntakeSettings) {
    super()
    const { name, chain, mempool, maxTxBytes = DEFAULT_MAX_TX_BYTES, maxBlockBytes = DEFAULT_MAX_BLOCK_BYTES } = init
    const log = components.logger.forComponent('chainmesh:intake')
    this.#components = components
    this.#init = init
    this.name = name
    this.chain = chain
    this.mempool = mempool
    this.deliveries = new DeliveryTracker(components)
    const banPolicy = (this.#banPolicy = new BanPolicy(components, chain))
    this.#nodeState = new NodeStateService(components, {
      chain,
      blockIntervalMs: init.blockIntervalMs,
      getRulesSuspicion: () => banPolicy.rulesSuspicion
    })
    this.blocks =
      chain &&
      new BlockValidationQueue(components, {
        chain,
        maxBlockBytes,
        banPolicy,
        orphanLimits: resolveOrphanLimits(maxBlockBytes, init.earlyBlocks)
      })
    this.txs = new ValidationQueue(components, {
      itemName: name === undefined ? 'transaction' : `${name} message`,
      id: mempool === undefined ? sha256 : tx => mempool.id(tx),
      port: {
        validate: arrivals =>
          mempool === undefined
            ? arrivals.map(() => NO_MEMPOOL)
            : mempool.add(
                arrivals.map(({ item }) => item),
                arrivals.map(({ id }) => id)
              )
      },
      hasItem: async id => (await mempool?.get([id]))?.[0] !== undefined,
      maxItemBytes: maxTxBytes,
      orphanLimits: resolveOrphanLimits(maxTxBytes, init.earlyTxs),
      priorityQueue: this.#mainIntake?.blocks ?? this.blocks,
      // Evidence has no type name, so after a restart the unnamed pool would validate a named type's.
      onInvalid: (peer, reason, bytes) =>
        banPolicy.reportInvalid(peer, reason, name === undefined ? bytes && { kind: 'tx', bytes } : undefined),
      onReceived: arrivals => {
        if (this.deliveries.isWatching) this.deliveries.confirm(arrivals)
      }
    })
    for (const queue of [this.txs, this.blocks])
      queue?.on('failure', error => {
        log.error('%e', error)
      })
  }

  get nodeState(): NodeState {
    return (this.#mainIntake ?? this).#nodeState
  }

  /** The host's unnamed intake, or else its first. */
  get #mainIntake(): IntakeService | undefined {
    const intakes = listIntakes(this.#components) as IntakeService[]
    return intakes.find(({ name }) => name === undefined) ?? intakes[0]
  }

  get behind(): boolean {
    return this.#isBehind
  }

  setBehind(isBehind: boolean): void {
    if (isBehind === this.#isBehind) return
    this.#isBehind = isBehind
    emitGuarded<IntakeEvents, 'behind'>(this, 'behind', [isBehind])
  }

  setImportPause(pause: ImportPause | undefined): void {
    const { blocks } = this
    const isPaused = pause !== undefined
    const mainIntake = this.#mainIntake ?? this
    mainIntake.#nodeState.setImportPause(pause)
    if (blocks === undefined || blocks.isPaused === isPaused) return
    blocks.isPaused = isPaused
    emitGuarded<IntakeEvents, 'importPause'>(this, 'importPause', [isPaused])
  }

  reportMissed(peer: string): void {
    emitGuarded<IntakeEvents, 'missed'>(this, 'missed', [peer])
  }

  beforeStart(): void {
    checkNetwork(this.#init, this.#components.nodeManager)
  }

  start(): void {
    // A named type sends its limit in its own protocols.
    if (this.name === undefined) {
      const limits = { maxTxBytes: this.txs.maxItemBytes, maxBlockBytes: this.blocks?.maxItemBytes }
      this.#components.nodeManager.advertiseLimits?.(limits)
    }
    this.txs.start()
    this.blocks?.start()
    this.#setListeners('on')
    this.#unsubscribeProvided = this.mempool?.subscribeProvided?.(
      guardListener('provided', keys => this.#provideKeys(keys))
    )
    this.deliveries.start()
    if (this.#mainIntake === this) this.#nodeState.startTracking()
  }

  /** The node manager has loaded its bans by now. */
  afterStart(): void {
    if (this.name !== undefined) return
    void this.#banPolicy.revalidateBans(async ({ kind, bytes }) => {
      // A port's exception is emitted as `failure`, and leaves the ban in place.
      const verdicts = await (kind === 'block' ? this.blocks : this.txs)
        ?.submit([bytes], EVIDENCE_SOURCE)
        .catch(() => [])
      return verdicts?.[0]
    })
  }

  async stop(): Promise<void> {
    this.#setListeners('off')
    this.#unsubscribeProvided?.()
    this.deliveries.stop()
    this.#nodeState.stopTracking()
    await Promise.all([this.txs.stop(), this.blocks?.stop()])
  }

  #setListeners(method: 'on' | 'off'): void {
    this.chain?.[method]('head', this.#onHead)
    this.mempool?.[method]('added', this.#onAdded)
    this.mempool?.[method]('removed', this.#onRemoved)
  }

  #provideKeys(keys: readonly Uint8Array[]): void {
    this.txs.provide(keys)
    this.blocks?.provide(keys)
  }

  readonly #onHead = guardListener('head', (change: HeadChange): void => {
    const { connected, provides = [] } = change
    const hashes = connected.map(({ hash }) => hash)
    // A named pool may depend on the chain, although its intake has none.
    for (const intake of listIntakes(this.#components) as IntakeService[]) {
      if (intake !== this && intake.chain !== undefined) continue
      intake.#provideKeys(hashes)
      intake.#provideKeys(provides)
    }
    this.blocks?.relay?.handleHead(change)
  })

  readonly #onAdded = guardListener('added', (addedTxs: AddedTx[]): void => {
    const keys: Uint8Array[] = []
    for (const { provides = [] } of addedTxs) {
      for (const key of provides) keys.push(key)
    }
    this.txs.provide(keys)
    this.txs.promote(addedTxs.map(({ id, tx }) => ({ id, item: tx })))
  })

  readonly #onRemoved = guardListener('removed', (removedTxs: RemovedTx[]): void => {
    if (this.deliveries.isWatching) this.deliveries.confirm(removedTxs.filter(({ cause }) => cause === 'confirmed'))
  })
}
