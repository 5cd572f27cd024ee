import { spawnSync } from 'node:child_process'
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import test from 'ava'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { waitUntil, assertCommandError, Sandbox } from '../support/command.js'

/** Lists the processes with a path inside the sandbox among their arguments, which all of the devnet's have. */
function listProcesses(sandbox) {
  return spawnSync('ps', ['-A', '-ww', '-o', 'args='], { encoding: 'utf8' })
    .stdout.split('\n')
    .filter(line => line.includes(sandbox.directory))
}

test.serial('the devnet confirms 20,000 transfers on five nodes, and leaves no files or processes', async t => {
  const sandbox = new Sandbox(t)
  const { code, stdout, stderr } = await sandbox.run(['devnet', '--json'])
  t.is(code, 0, stderr)
  t.regex(stderr, /^confirming transfers +20000\/20000$/m)

  const { converged, txs, bootstrap, nodes } = JSON.parse(stdout)
  t.deepEqual({ converged, txs }, { converged: true, txs: 20_000 })
  t.regex(bootstrap, /^\/ip4\/127\.0\.0\.1\/tcp\/\d+\/p2p\/\w+$/)
  t.deepEqual(Object.keys(nodes[0]), [
    'pid',
    'peerId',
    'address',
    'dataDir',
    'rpc',
    'zmq',
    'height',
    'head',
    'stateHash'
  ])
  t.is(new Set(nodes.map(node => node.pid)).size, 5)
  t.is(new Set(nodes.map(({ height, head, stateHash }) => `${height} ${head} ${stateHash}`)).size, 1)
  t.deepEqual(listProcesses(sandbox), [])
  t.deepEqual(readdirSync(sandbox.directory), [])
})

test.serial(
  'a kept devnet survives its first proposer, accepts the commands that it suggests, and is removed after SIGKILL',
  async t => {
    const sandbox = new Sandbox(t)
    const devnet = await sandbox.startServer(['devnet', '--keep', '--nodes', '2', '--txs', '10'])
    const [, assignments] = await devnet.waitForOutput('stderr', /export (.*)\n/)
    const env = Object.fromEntries(assignments.split(' ').map(assignment => assignment.split('=')))
    const [firstNode, , lateJoiner] = devnet.nodes
    t.is(env.CHAINMESH_RPC, firstNode.rpc)

    process.kill(firstNode.pid, 'SIGKILL')
    await devnet.waitForOutput('stderr', /node-1 \(pid \d+\) was killed by SIGKILL/)
    const { address } = await sandbox.runJson(['account', 'new', 'alice'], { env })
    const watch = sandbox.start(['watch', '--zmq', lateJoiner.zmq])
    await watch.waitForOutput('stdout', /^block /m)
    const { id } = await sandbox.runJson(['send', 'alice', '25', '--wait', '--rpc', lateJoiner.rpc], { env })
    await watch.waitForOutput('stdout', new RegExp(`^tx +${id} +fee 1$`, 'm'))
    t.like(await new RpcClient(lateJoiner.rpc).call('account_get', { address }), { confirmed: { balance: '25' } })

    t.not(listProcesses(sandbox).length, 0)
    await devnet.stop('SIGKILL')
    await waitUntil(() => listProcesses(sandbox).length === 0)
    t.deepEqual(readdirSync(sandbox.directory), [])
  }
)

test.serial("the devnet fails with the node's name when a node is killed", async t => {
  const sandbox = new Sandbox(t)
  const devnet = sandbox.start(['devnet', '--json', '--nodes', '2', '--txs', '5000000', '--dir', 'net'])
  await devnet.waitForOutput('stderr', /^finding each other +2\/2$/m)
  const { pid } = JSON.parse(readFileSync(sandbox.resolvePath('net', 'node-2.log'), 'utf8').split('\n')[0])
  process.kill(pid, 'SIGKILL')

  const { code, stdout, stderr } = await devnet.ended
  t.is(code, 1)
  t.true(stderr.endsWith(`error: node-2 (pid ${pid}) was killed by SIGKILL\n`), stderr)
  t.like(JSON.parse(stdout), { converged: false })
  t.deepEqual(listProcesses(sandbox), [])
  t.true(existsSync(sandbox.resolvePath('net', 'node-1', 'genesis.json')))
  assertCommandError(t, await sandbox.run(['devnet', '--dir', 'net']), /is not empty/)
  assertCommandError(t, await sandbox.run(['devnet', '--dir', 'net/node-1.log']), /is not a directory/)
})

test.serial('an interrupted devnet cleans up and fails', async t => {
  const sandbox = new Sandbox(t)
  const devnet = sandbox.start(['devnet', '--nodes', '1', '--txs', '5000000'])
  await waitUntil(() => readdirSync(sandbox.directory).length > 0)
  const { code, stderr } = await devnet.stop('SIGINT')
  t.is(code, 1)
  t.regex(stderr, /error: the devnet was interrupted\n$/)
  t.deepEqual(listProcesses(sandbox), [])
  t.deepEqual(readdirSync(sandbox.directory), [])
})
