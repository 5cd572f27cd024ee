/** The parts of intake that other Chainmesh packages use. They are not public API. */
export { INTAKE_CAPABILITY, IntakeService } from './intake-service.js'
export { PORT_BACKOFF_MS } from './item-validator.js'
export { checkTypeName, getProtocolName, registerService, requireChain, requireIntake } from './message-types.js'
export { resolveOrphanLimits } from './orphan-pool.js'
export { readMinPriority, readPriority } from './priority-filter.js'
export { ValidationQueue } from './validation-queue.js'
export type { BlockRelayHooks } from './block-validation-queue.js'
