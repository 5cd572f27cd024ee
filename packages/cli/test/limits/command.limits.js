/** The command's timeouts and log interval, each checked 1 ms before and at its expiry, and its argument ranges. */
import { execFile } from 'node:child_process'
import { EventEmitter } from 'node:events'
import { mock } from 'node:test'
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { promisify } from 'node:util'
import { Accounts } from '../../dist/accounts.js'
import { DataDirectory } from '../../dist/data-directory.js'
import { runStep } from '../../dist/devnet/step.js'
import { logSync } from '../../dist/log.js'
import { createProgram } from '../../dist/program.js'
import { createTempDirectory } from '../../../store/test/fixtures/chains.js'
import { testRejectionAbove, testUpperBound } from '../../../../test/support/limits.js'

const SHUTDOWN_MODULE_URL = new URL('../../dist/shutdown.js', import.meta.url)

testRejectionAbove(
  'ms for the command to shut down',
  19_999,
  { code: 1, message: /error: still not shut down after 20 s/ },
  async elapsedMs =>
    promisify(execFile)(process.execPath, [
      '--input-type=module',
      '--eval',
      `
  import { mock } from 'node:test'
  import { waitForAbort, createShutdownSignal } from '${SHUTDOWN_MODULE_URL}'
  const keepAliveTimer = setInterval(() => {}, 1000)
  const signal = createShutdownSignal()
  mock.timers.enable({ apis: ['setTimeout'] })
  process.kill(process.pid, 'SIGTERM')
  await waitForAbort(signal)
  mock.timers.tick(${elapsedMs})
  clearInterval(keepAliveTimer)
`
    ])
)

testUpperBound('ms for which a second sync progress line is suppressed', 1999, elapsedMs => {
  const [blockSync, logLines] = [new EventEmitter(), []]
  logSync({ info: line => logLines.push(line) }, blockSync)
  for (const nowMs of [0, elapsedMs]) {
    mock.method(performance, 'now', () => nowMs)
    blockSync.emit('progress', { height: 1, target: 2, blocksPerSecond: 1 })
    mock.restoreAll()
  }
  return logLines.length === 1
})

testRejectionAbove(
  'ms for which a devnet step may make no progress',
  89_999,
  { message: /stalled at 0 of 1 for 90 s/ },
  async elapsedMs => {
    mock.timers.enable({ apis: ['setTimeout'] })
    await runStep('waiting', 1, new AbortController().signal, async () => {
      mock.timers.tick(elapsedMs)
      await yieldToEventLoop()
    }).finally(() => mock.timers.reset())
  }
)

for (const [commandName, flag, min, max] of [
  ['devnet', '--nodes', 1, 64],
  ['devnet', '--txs', 0, 5_000_000],
  ['node', '--rpc-port', 0, 65_535]
]) {
  const parseFlagValue = value =>
    createProgram()
      .commands.find(command => command.name() === commandName)
      .exitOverride()
      .configureOutput({ outputError: () => {} })
      .parseOptions([`${flag}=${value}`])
  const expectedError = { message: new RegExp(`from ${min} to ${max},`) }
  testRejectionAbove(`${commandName} ${flag}`, min, expectedError, parseFlagValue, -1)
  testRejectionAbove(`${commandName} ${flag}`, max, expectedError, parseFlagValue)
}

testRejectionAbove("characters in an account's name", 40, { code: 'BAD_NAME' }, async (length, t) =>
  new Accounts(new DataDirectory(createTempDirectory(t), 'node')).chooseName('a'.repeat(length))
)
