import { cpSync, readdirSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { RpcClient } from '@chainmesh/node/rpc-client'
import test from 'ava'
import { assertCommandError, Sandbox } from '../support/command.js'

const env = { CHAINMESH_PASSPHRASE: 'correct horse' }

function readTree(directory) {
  const paths = readdirSync(directory, { recursive: true })
    .sort()
    .map(name => join(directory, name))
  return paths.map(path => [
    path,
    statSync(path).mtimeMs,
    statSync(path).isFile() && readFileSync(path).toString('base64')
  ])
}

/** LMDB may hold stale copies of a record too, so every occurrence is changed. */
function flipBit(file, bytes) {
  const contents = readFileSync(file)
  for (let offset = contents.indexOf(bytes); offset !== -1; offset = contents.indexOf(bytes, offset + 1))
    contents[offset + bytes.length - 1] ^= 1
  writeFileSync(file, contents)
}

test('verify passes a stopped node, names each kind of damage, and changes nothing', async t => {
  const sandbox = new Sandbox(t)
  const runVerify = async (dataDir, ...args) => sandbox.run(['verify', '--data-dir', dataDir, ...args])
  await sandbox.runJson(['init', '--data-dir', 'node'], { env })
  assertCommandError(t, await runVerify('node'), /contains no chain database/)
  const node = await sandbox.startNode('node', '--propose')
  const { height } = await sandbox.runJson(['send', 'main', '5', '--wait', '--data-dir', 'node', '--rpc', node.rpc], {
    env
  })
  const block = Buffer.from((await new RpcClient(node.rpc).call('block_get', { height })).block, 'hex')
  assertCommandError(t, await runVerify('node'), /is in use: stop its node first/)
  await node.stop('SIGKILL')

  const treeBefore = readTree(sandbox.resolvePath('node'))
  const { stdout, stderr } = await runVerify('node', '--json')
  t.like(JSON.parse(stdout), { ok: true, transfers: 1, queued: 1 })
  t.regex(stderr, /^verifying blocks +(\d+)\/\1$/m)
  t.deepEqual(readTree(sandbox.resolvePath('node')), treeBefore)

  const [chainFile, queueFile] = ['chain/data.mdb', 'chain/queue/entries/data.mdb']
  const cases = [
    [
      chainFile,
      file => flipBit(file, block),
      height,
      new RegExp(`the first bad height is ${height}: .*does not match its hash`)
    ],
    [chainFile, file => truncateSync(file, 3 * 4096), null, /data\.mdb is damaged: the file is truncated/],
    [
      queueFile,
      file => flipBit(file, block.subarray(147)),
      null,
      /queue.* is damaged: a transfer does not match its id/
    ],
    [queueFile, rmSync, null, /entries.data\.mdb is damaged: the file is missing/]
  ]
  await Promise.all(
    cases.map(async ([file, corruptFile, badHeight, pattern], index) => {
      const copyDirectory = sandbox.resolvePath(`copy-${index}`)
      cpSync(sandbox.resolvePath('node'), copyDirectory, { recursive: true })
      corruptFile(join(copyDirectory, file))
      const result = await runVerify(copyDirectory, '--json')
      t.is(result.code, 1)
      t.like(JSON.parse(result.stdout), { ok: false, height: badHeight })
      t.regex(result.stderr, pattern)
      if (badHeight === null)
        assertCommandError(t, await sandbox.run(['node', '--data-dir', copyDirectory, '--rpc-port', '0']), pattern)
    })
  )
})
