import { formatDuration } from './format.js'
import type { NodeWarning } from './types.js'
import type { ClockOffset } from '@chainmesh/core'

// Above the error of a measurement over a slow link, and far above the skew of synchronised clocks.
const MAX_CLOCK_OFFSET_MS = 2000

/** `rulesSuspicion` describes the block that most peers sent and the local rules reject, if there is one. */
export function listWarnings(clockOffset: ClockOffset | undefined, rulesSuspicion: string | undefined): NodeWarning[] {
  const warnings: NodeWarning[] = []
  if (clockOffset !== undefined && Math.abs(clockOffset.offsetMs) > MAX_CLOCK_OFFSET_MS) {
    const { offsetMs, peerCount } = clockOffset
    const difference = `${formatDuration(Math.abs(offsetMs))} ${offsetMs < 0 ? 'behind' : 'ahead of'}`
    const remedy =
      peerCount === 1 ? "its only peer's: check both system times" : "most peers' clocks: set the system time"
    warnings.push({
      code: offsetMs < 0 ? 'CLOCK_BEHIND' : 'CLOCK_AHEAD',
      message: `this node's clock is ${difference} ${remedy}`
    })
  }
  if (rulesSuspicion !== undefined) {
    const message = `this node may be the one at fault, and need an upgrade of its rules: ${rulesSuspicion}`
    warnings.push({ code: 'RULES_SUSPECT', message })
  }
  return warnings
}
