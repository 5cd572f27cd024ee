/**
 * @packageDocumentation
 *
 * Validates every transaction and block, whether it comes from a peer, a client or the local proposer. Intake drops
 * duplicates, calls the port for a verdict, buffers `early` items until their dependencies arrive, penalises the sender
 * of an `invalid` item, and emits the accepted ones.
 *
 * @example
 *
 * ```ts
 * const host = await createLibp2p({
 *   services: { identify: identify(), nodeManager: nodeManager({ chain }), intake: intake({ chain, mempool }) }
 * })
 * const [verdict] = await host.services.intake.txs.submit([tx], { via: 'local' })
 * ```
 */
import { toPlainOptions } from '@chainmesh/core/internal'
import { IntakeService } from './intake-service.js'
import { registerService } from './message-types.js'
import { checkSettings } from './settings.js'
import type { IntakeSettings } from './settings.js'
import type { ChainlessIntakeInit, Intake, IntakeComponents, IntakeInit, PoolIntake } from './types.js'

export type { BlockValidationQueue } from './block-validation-queue.js'
export type { DeliveryProbe, DeliveryTracker, PooledTx } from './delivery-tracker.js'
export type { WaitingLimits } from './orphan-pool.js'
export { LOCAL, type Arrival, type Source } from './source.js'
export type { ChainlessIntakeInit, Intake, IntakeComponents, IntakeEvents, IntakeInit, PoolIntake } from './types.js'
export type { ValidationQueue, ValidationQueueEvents } from './validation-queue.js'

/** Throws `BAD_OPTION`. Without a chain, it needs `nodeManager({ network })`. */
export function intake(options: ChainlessIntakeInit): (components: IntakeComponents) => PoolIntake
export function intake(options: IntakeInit): (components: IntakeComponents) => Intake
export function intake(options: IntakeSettings = {}): (components: IntakeComponents) => PoolIntake {
  const init = toPlainOptions(options)
  checkSettings(init)
  return components => registerService(components, 'intake', init.name, new IntakeService(components, init))
}
