import type { StateFields } from '../rpc/messages.js'
import type { NodeStateReport } from '@chainmesh/node-state'

/** A node without a chain has warnings of its own. */
export type StateReport = Omit<NodeStateReport, 'warnings'> & Pick<StateFields, 'warnings'>

export function toStateFields(report: StateReport): StateFields {
  const { state, reason, since, blocksBehind, headAgeMs, clockOffsetMs, warnings } = report
  return { state, stateReason: reason, stateSince: since, blocksBehind, headAgeMs, clockOffsetMs, warnings }
}
