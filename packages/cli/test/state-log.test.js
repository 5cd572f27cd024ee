import { EventEmitter } from 'node:events'
import { mock } from 'node:test'
import test from 'ava'
import { logState } from '../dist/state-log.js'

function startLogging(t) {
  mock.timers.enable({ apis: ['setTimeout'] })
  t.teardown(() => mock.timers.reset())
  const report = { state: 'starting', reason: 'cause', warnings: [] }
  const nodeState = Object.assign(new EventEmitter(), { get: () => report })
  const lines = []
  const createLogMethod = level => (fields, message) => lines.push(`${level} ${message ?? fields}`)
  logState({ info: createLogMethod('info'), warn: createLogMethod('warn') }, nodeState)
  const updateReport = (fields, eventName) => nodeState.emit(eventName, Object.assign(report, fields))
  return { lines, report, updateReport }
}

test.serial('each change of state, and the start and end of each warning, is logged once', t => {
  const { lines, report, updateReport } = startLogging(t)
  const warnings = [{ code: 'CLOCK_BEHIND', message: 'slow clock' }]
  updateReport({ state: 'in-sync' }, 'change')
  updateReport({ warnings }, 'warning')
  updateReport({ state: 'behind' }, 'change')
  mock.timers.tick(10_000)
  report.warnings = []
  mock.timers.tick(10_000)
  updateReport({ warnings }, 'warning')
  t.deepEqual(lines, [
    'info state starting: cause',
    'info state in-sync: cause',
    'warn slow clock',
    'warn state behind: cause',
    'info warning cleared',
    'warn slow clock'
  ])
})

test.serial('a flapping state is rate-limited, and its final value is logged', t => {
  const { lines, updateReport } = startLogging(t)
  for (let index = 0; index < 1000; index++) updateReport({ state: index % 2 ? 'in-sync' : 'no-peers' }, 'change')
  updateReport({ state: 'stalled' }, 'change')
  t.is(lines.length, 13)
  t.regex(lines.at(-1), /flapping/)
  mock.timers.tick(60_000)
  t.deepEqual(lines.slice(13), ['warn state stalled: cause'])
})

test.serial('the current reason is repeated every minute while the node is behind, and not afterwards', t => {
  const { lines, report, updateReport } = startLogging(t)
  updateReport({ state: 'behind' }, 'change')
  mock.timers.tick(60_000)
  report.reason = 'pruned'
  mock.timers.tick(60_000)
  updateReport({ state: 'in-sync' }, 'change')
  mock.timers.tick(60_000)
  t.deepEqual(lines.slice(2), ['warn still behind: cause', 'warn still behind: pruned', 'info state in-sync: pruned'])
})
