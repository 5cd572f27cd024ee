import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync } from 'node:fs'
import { connect } from 'node:net'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import { createCluster } from '@chainmesh/testkit/cluster'
import test from 'ava'

const DIALLER = new URL('fixtures/dialler.js', import.meta.url)
const createNodeInit = (...flags) => ({
  module: DIALLER,
  args: ({ dataDir, announce }) => [dataDir, announce, ...flags]
})

async function startCluster(t, ...names) {
  const cluster = await createCluster()
  t.teardown(async () => cluster.close())
  return [cluster, ...(await Promise.all(names.map(async name => cluster.start(name, createNodeInit()))))]
}

async function sendCommand(node, command) {
  const socket = connect(node.proxy.port, '127.0.0.1')
  socket.write(`${command}\n`)
  const [response] = await once(createInterface(socket), 'line')
  socket.destroy()
  return response
}

const dialAllPorts = async (from, to) => Promise.all(to.ports.map(async port => sendCommand(from, port)))
const [OPEN, REFUSED] = ['connected', 'ECONNREFUSED'].map(response => [response, response])

test('a partition closes and refuses connections between its sides, at every port and across restarts, until healed', async t => {
  const [cluster, a, b, c] = await startCluster(t, 'a', 'b', 'c')
  t.deepEqual([await dialAllPorts(a, b), await dialAllPorts(a, c)], [OPEN, OPEN])

  await cluster.partition([a, b])
  t.is(await sendCommand(a, 'count'), '2')
  t.deepEqual([await dialAllPorts(a, b), await dialAllPorts(a, c), await dialAllPorts(c, b)], [OPEN, REFUSED, REFUSED])

  await c.kill()
  await c.start()
  const lateNode = await cluster.start('late', createNodeInit())
  t.deepEqual(
    [
      await dialAllPorts(a, c),
      await dialAllPorts(c, a),
      await dialAllPorts(a, lateNode),
      await dialAllPorts(lateNode, c)
    ],
    [REFUSED, REFUSED, REFUSED, OPEN]
  )

  await cluster.heal()
  t.deepEqual([await dialAllPorts(a, c), await dialAllPorts(c, a)], [OPEN, OPEN])
})

test('a restarted node keeps its address and directory, and only an unrequested exit is a crash', async t => {
  const [cluster, node] = await startCluster(t, 'a')
  const { pid, address, ready } = node
  await node.restart()
  t.not(node.pid, pid)
  t.deepEqual([node.address, node.ready.args], [address, ready.args])
  t.false(cluster.crashed.aborted)

  process.kill(node.pid, 'SIGKILL')
  await once(cluster.crashed, 'abort')
  t.regex(cluster.crashed.reason.message, /^a \(pid \d+\) was killed by SIGKILL$/)
  t.is(node.pid, undefined)
})

test('invalid arguments are rejected with their cause', async t => {
  const [cluster, node] = await startCluster(t, 'a')
  await t.throwsAsync(cluster.start('b', createNodeInit('--broken')), {
    code: 'PROCESS_ENDED',
    message: /simulated startup failure/
  })
  await t.throwsAsync(cluster.add('a', createNodeInit()), { message: /already has a node/ })
  await t.throwsAsync(cluster.add('../a', createNodeInit()), { code: 'BAD_OPTION' })
  await t.throwsAsync(cluster.partition([node], [node]), { code: 'BAD_OPTION' })
  await t.throwsAsync(node.start(), { code: 'ALREADY_RUNNING' })
  await cluster.close()
  t.false(existsSync(cluster.path))
  await t.throwsAsync(node.start(), { code: 'STOPPED' })
})

test('no node or directory outlives a killed test, even if the node ignores SIGTERM', async t => {
  const script = `
    import { createCluster } from '@chainmesh/testkit/cluster'
    const cluster = await createCluster()
    const nodes = await Promise.all(['--plain', '--ignore-sigterm'].map(flag => cluster.start(flag, { module: new URL('${DIALLER}'), args: () => [flag] })))
    console.log(JSON.stringify({ path: cluster.path, ports: nodes.map(node => node.proxy.targetPort) }))
  `
  const parent = spawn(process.execPath, ['--input-type=module', '--eval', script], {
    stdio: ['ignore', 'pipe', 'inherit']
  })
  t.teardown(() => parent.kill('SIGKILL'))
  const { path, ports } = JSON.parse((await once(createInterface(parent.stdout), 'line'))[0])
  const sockets = ports.map(port =>
    connect(port, '127.0.0.1')
      .on('error', () => {})
      .resume()
  )
  await Promise.all(sockets.map(async socket => once(socket, 'connect')))
  t.true(existsSync(path))

  parent.kill('SIGKILL')
  await Promise.all(sockets.map(async socket => new Promise(resolve => socket.on('close', resolve))))
  while (existsSync(path)) await sleep(20)
})
