/**
 * @packageDocumentation
 *
 * A node's state, with its cause and the time at which it began. Intake holds it as `intake.nodeState`, and
 * `chainmesh()` also names it `nodeState`.
 *
 * @example
 *
 * ```ts
 * host.services.nodeState.on('change', ({ state, reason }) => { console.log(state, reason) })
 * const isReady = host.services.nodeState.get().state === 'in-sync'
 * ```
 */
export { NODE_STATES } from './types.js'
export type {
  ImportPause,
  NodeState,
  NodeStateEvents,
  NodeStateName,
  NodeStateReport,
  NodeWarning,
  SyncReport
} from './types.js'
