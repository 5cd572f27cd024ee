import { Alarm, ChainmeshError } from '@chainmesh/core'
import { guardListener } from '@chainmesh/core/internal'
import { getProtocolName, readMinPriority, readPriority, requireIntake } from '@chainmesh/intake/internal'
import { createPushProbe } from './push-probe.js'
import { RelayService } from './relay-service.js'
import type { TxRelay, TxRelayComponents } from './types.js'
import type { RelaySettings } from './settings.js'
import type { RemovedTx } from '@chainmesh/core'
import type { DeliveryProbe, PoolIntake } from '@chainmesh/intake'

// A full pool changes its minimum priority with every eviction, so peers get at most ten updates per second.
const MIN_PRIORITY_DELAY_MS = 100

// A younger transaction is still being announced and pulled, so it stays in the log even if the pool drops it.
const MIN_WITHDRAWAL_AGE_MS = 1000

/**
 * The transaction relay. It receives nothing from peers while `intake.behind` is set, and only what outranks the pool's
 * minimum priority while that is full.
 */
export class TxRelayService extends RelayService implements TxRelay {
  readonly #components: TxRelayComponents
  readonly #typeName: string | undefined
  /** Found on first use, when the host's other services exist. */
  #resolvedIntake: PoolIntake | undefined
  /** Set between start and stop. */
  #probe: DeliveryProbe | undefined
  #minPriorityTimer: Alarm | undefined

  constructor(components: TxRelayComponents, settings: RelaySettings, typeName: string | undefined) {
    super(components, {
      ...settings,
      name: getProtocolName('tx-relay', typeName),
      getQueue: () => this.#intake.txs,
      getPeerLimit: ({ limits }) => (typeName === undefined ? limits.maxTxBytes : undefined),
      getPriority: id => readPriority(this.#intake.mempool, id)
    })
    this.#components = components
    this.#typeName = typeName
    this.on('missed', peer => {
      this.#intake.reportMissed(peer)
    })
  }

  get #intake(): PoolIntake {
    return (this.#resolvedIntake ??= requireIntake(this.#components, 'txRelay', this.#typeName))
  }

  /** Fails before any service has started, if no intake has this relay's name. */
  beforeStart(): void {
    this.#resolvedIntake = requireIntake(this.#components, 'txRelay', this.#typeName)
  }

  override async start(): Promise<void> {
    const startPromise = super.start()
    // Without a session, its construction has failed, and `startPromise` rejects.
    if (this.session === undefined) return startPromise
    this.#intake.on('behind', this.#onBehind)
    this.#onBehind(this.#intake.behind)
    this.#probe = createPushProbe(this.session, this.#components.nodeManager)
    this.#intake.deliveries.addProbe(this.#probe)
    if (this.#intake.mempool?.getMinPriority !== undefined) {
      this.#minPriorityTimer = new Alarm(this.#components.nodeManager.clock, this.#updateMinPriority)
      this.#updateMinPriority()
    }
    this.#setPoolListeners('on')
    await startPromise
  }

  override async stop(): Promise<void> {
    if (this.#resolvedIntake === undefined) return
    this.#intake.off('behind', this.#onBehind)
    if (this.#probe !== undefined) this.#intake.deliveries.removeProbe(this.#probe)
    this.#probe = undefined
    this.#setPoolListeners('off')
    this.#minPriorityTimer?.clear()
    await super.stop()
  }

  async waitForDelivery(tx: Uint8Array, timeoutMs: number): Promise<boolean> {
    const id = this.#getId(tx)
    const { txs, deliveries } = this.#intake
    // A probe may push `tx`, and peers penalise an item above `maxItemBytes`.
    return deliveries.waitForDelivery({ id, item: tx }, tx.byteLength > txs.maxItemBytes ? 0 : timeoutMs)
  }

  async isPooled(tx: Uint8Array): Promise<boolean> {
    return this.#intake.txs.has(this.#getId(tx))
  }

  async withdraw(tx: Uint8Array): Promise<boolean> {
    return this.#intake.txs.withdraw(this.#getId(tx))
  }

  #getId(tx: Uint8Array): Uint8Array {
    if (this.#probe === undefined) throw new ChainmeshError('NOT_RUNNING', 'tx-relay is not running')
    if (!(tx instanceof Uint8Array)) throw new ChainmeshError('BAD_PARAMS', `tx must be a Uint8Array, got ${typeof tx}`)
    return this.#intake.txs.id(tx)
  }

  #setPoolListeners(method: 'on' | 'off'): void {
    this.#intake.mempool?.[method]('added', this.#onPoolChange)
    this.#intake.mempool?.[method]('removed', this.#onRemoved)
  }

  readonly #onPoolChange = (): void => {
    this.#minPriorityTimer?.scheduleBy(this.#components.nodeManager.clock.now() + MIN_PRIORITY_DELAY_MS)
  }

  /** In the log, a dropped transaction would count as a duplicate if its sender submits it again. */
  readonly #onRemoved = guardListener('removed', (removedTxs: RemovedTx[]): void => {
    this.#onPoolChange()
    for (const { id, cause } of removedTxs) {
      if (cause === 'evicted' || cause === 'obsolete') this.session?.withdrawItem(id, MIN_WITHDRAWAL_AGE_MS)
    }
  })

  readonly #updateMinPriority = (): void => {
    this.session?.setMinPriority(readMinPriority(this.#intake.mempool))
  }

  readonly #onBehind = (isBehind: boolean): void => {
    this.session?.setReceiving(!isBehind)
  }
}
