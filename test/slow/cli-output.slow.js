import { chmodSync, existsSync } from 'node:fs'
import test from 'ava'
import { assertCommandError, Sandbox } from '../support/command.js'

const env = { CHAINMESH_PASSPHRASE: 'correct horse' }
const REDIRECT_TO_FULL_DISK = 'exec >/dev/full'
// Returns shell commands that redirect `descriptor` to a pipe whose read end is closed.
const redirectToClosedPipe = descriptor => `mkfifo pipe-$$; exec 3<>pipe-$$ ${descriptor}>pipe-$$ 3<&-`

const testOnLinux = process.platform === 'linux' ? test : test.skip

testOnLinux('a result that cannot be written is a failure, unless the error is EPIPE', async t => {
  const sandbox = new Sandbox(t)
  const listArgs = ['account', 'list', '--json']
  assertCommandError(t, await sandbox.run(listArgs, { shell: REDIRECT_TO_FULL_DISK }), /standard output: ENOSPC/)
  t.like(await sandbox.run(listArgs, { shell: redirectToClosedPipe(1) }), { code: 0, stderr: '' })
})

test('an init that fails leaves no account for the next one to fund', async t => {
  const sandbox = new Sandbox(t)
  await sandbox.runJson(['authority'])
  const keyFile = sandbox.resolvePath('.chainmesh', 'authority.json')
  chmodSync(keyFile, 0o644)
  assertCommandError(t, await sandbox.run(['init'], { env }), /chmod 600/)
  t.false(existsSync(sandbox.resolvePath('.chainmesh', 'accounts')))
})

testOnLinux('a command continues when the read end of its standard error is closed', async t => {
  t.like(await new Sandbox(t).runJson(['devnet', '--nodes', '1', '--txs', '1'], { shell: redirectToClosedPipe(2) }), {
    converged: true
  })
})
