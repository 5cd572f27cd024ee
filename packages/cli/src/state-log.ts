/** Logs the changes of the node's state, and its warnings. */
import type { NodeState, NodeStateName } from '@chainmesh/node-state'
import type { Level, Logger } from 'pino'

/** A start-up and a recovery each pass through up to five states. More changes in a minute are flapping. */
const MAX_REPORTS_PER_WINDOW = 12
const WINDOW_MS = 60_000

/** No event signals the end of a warning, so the report is polled while there is one. */
const WARNING_POLL_MS = 5000

/** A node may stay behind until its operator acts, and the cause may change meanwhile. This is 1,440 lines a day. */
const BEHIND_REPEAT_MS = 60_000

const LEVEL_BY_STATE: Record<NodeStateName, Level> = {
  starting: 'info',
  'no-peers': 'warn',
  syncing: 'info',
  behind: 'warn',
  'in-sync': 'info',
  stalled: 'warn'
}

/** Changes above the rate limit are skipped. The report at the end of that window is logged, so the log is current. */
export function logState(log: Logger, nodeState: Pick<NodeState, 'get' | 'on'>): void {
  let loggedState: NodeStateName | undefined
  let loggedCodes = new Set<string>()
  let reportCount = 0
  let hasSkipped = false
  let windowTimer: NodeJS.Timeout | undefined
  let pollTimer: NodeJS.Timeout | undefined
  let behindTimer: NodeJS.Timeout | undefined

  const repeatBehindReason = (): void => {
    const { state, reason, blocksBehind } = nodeState.get()
    behindTimer = state === 'behind' ? setTimeout(repeatBehindReason, BEHIND_REPEAT_MS).unref() : undefined
    if (state === 'behind') log.warn({ blocksBehind }, `still behind: ${reason}`)
  }

  const endWindow = (): void => {
    windowTimer = undefined
    reportCount = 0
    if (hasSkipped) logChanges()
    hasSkipped = false
  }

  const logChanges = (): void => {
    const { state, reason, blocksBehind, warnings } = nodeState.get()
    const activeCodes = new Set<string>(warnings.map(({ code }) => code))
    clearTimeout(pollTimer)
    if (activeCodes.size > 0) pollTimer = setTimeout(logChanges, WARNING_POLL_MS).unref()
    if (state === loggedState && activeCodes.symmetricDifference(loggedCodes).size === 0) return
    windowTimer ??= setTimeout(endWindow, WINDOW_MS).unref()
    if (++reportCount > MAX_REPORTS_PER_WINDOW) {
      if (!hasSkipped) log.warn('the state is flapping, so its next line is delayed by up to a minute')
      hasSkipped = true
      return
    }
    if (state !== loggedState)
      log[LEVEL_BY_STATE[state]]({ state, previousState: loggedState, blocksBehind }, `state ${state}: ${reason}`)
    for (const { code, message } of warnings) if (!loggedCodes.has(code)) log.warn({ code }, message)
    for (const code of loggedCodes.difference(activeCodes)) log.info({ code }, 'warning cleared')
    if (state === 'behind') behindTimer ??= setTimeout(repeatBehindReason, BEHIND_REPEAT_MS).unref()
    loggedState = state
    loggedCodes = activeCodes
  }

  nodeState.on('change', logChanges)
  nodeState.on('warning', logChanges)
  logChanges()
}
