import { EventEmitter } from 'node:events'
import { mock } from 'node:test'
import test from 'ava'
import { logSnapshotSync } from '../dist/snapshot-log.js'

function advanceSeconds(secondCount) {
  for (let second = 0; second < secondCount; second++) mock.timers.tick(1000)
}

test('a wait for a snapshot is logged every minute, and a flapping reason does not flood the log', t => {
  mock.timers.enable({ apis: ['setInterval'] })
  t.teardown(() => mock.timers.reset())
  const snapshotSync = new EventEmitter()
  const warnings = []
  const log = { isLevelEnabled: () => true, info() {}, warn: (_fields, message) => warnings.push(message) }
  logSnapshotSync(log, snapshotSync, undefined)
  const setReason = reason => {
    snapshotSync.progress = { phase: 'searching', bytes: 0, totalBytes: 0, reason }
    snapshotSync.emit('progress', snapshotSync.progress)
  }

  setReason('no peer has it')
  advanceSeconds(150)
  t.deepEqual(warnings.splice(0), Array(3).fill('still waiting for the snapshot: no peer has it'))
  for (let peerCount = 0; peerCount < 600; peerCount++) {
    setReason(`none of ${peerCount} peers has it`)
    mock.timers.tick(100)
  }
  t.is(warnings.splice(0).length, 10)
  snapshotSync.progress = undefined
  advanceSeconds(150)
  t.deepEqual(warnings, [])
})
