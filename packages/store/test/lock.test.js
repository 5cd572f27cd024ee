import { execFile } from 'node:child_process'
import { cpSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import test from 'ava'
import { open } from 'lmdb'
import { tryLock } from '../dist/lock.js'
import { createTempDirectory, openTempChain } from './fixtures/chains.js'

const SCRIPT = fileURLToPath(new URL('fixtures/open-chain.js', import.meta.url))

async function openInChildProcess(directory) {
  const { stdout } = await promisify(execFile)(process.execPath, [SCRIPT, directory])
  return stdout.trim()
}

test('a chain stays locked after its own process copies its files, and the copy is not locked', async t => {
  const [directory, copyDirectory] = [createTempDirectory(t), createTempDirectory(t)]
  const chain = await openTempChain(t, { directory })
  cpSync(directory, copyDirectory, { recursive: true })
  t.deepEqual(await Promise.all([directory, copyDirectory].map(openInChildProcess)), ['DIRECTORY_LOCKED', 'opened'])
  await chain.close()
  t.is(await openInChildProcess(directory), 'opened')
})

test('a chain that another program has open with LMDB alone is locked', async t => {
  const directory = createTempDirectory(t)
  await (await openTempChain(t, { directory })).close()
  const root = open({ path: directory, noSubdir: false })
  t.is(await openInChildProcess(directory), 'DIRECTORY_LOCKED')
  await root.close()
})

test("tryLock is exclusive, and a failed attempt or a repeated unlock does not release another holder's lock", async t => {
  const directory = createTempDirectory(t)
  const unlockFirst = await tryLock(directory)
  t.deepEqual([await tryLock(directory), await tryLock(directory)], [undefined, undefined])
  await unlockFirst()
  const unlockSecond = await tryLock(directory)
  await unlockFirst()
  t.is(await tryLock(directory), undefined)
  await unlockSecond()
})
