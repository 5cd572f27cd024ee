import { spawn, spawnSync } from 'node:child_process'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'
import test from 'ava'
import { createLedgerNetwork } from '../packages/cli/test/ledger-network.js'

const FOLLOWER_SCRIPT = fileURLToPath(new URL('support/zmq-follower.py', import.meta.url))

// Debian's python3-zmq serves only Debian's Python, which may not be the first on the PATH.
const python = ['/usr/bin/python3', 'python3'].find(program => spawnSync(program, ['-c', 'import zmq']).status === 0)
if (python === undefined && process.env.CHAINMESH_REQUIRE_PYZMQ)
  throw new Error('CHAINMESH_REQUIRE_PYZMQ is set, but no Python has the zmq module')

function testWithPython(title, body) {
  if (python !== undefined) test(title, body)
  else test.skip(`${title} (python3-zmq is not installed)`, body)
}

/** Returns a function that returns the subscriber's latest `{ from, ids }`, or throws if the subscriber has exited. */
function startFollower(t, node) {
  const child = spawn(python, [FOLLOWER_SCRIPT, node.ready.zmq[0]])
  t.teardown(() => child.kill())
  let chain = { from: 0, ids: [] }
  let stderr = ''
  let failure
  createInterface({ input: child.stdout }).on('line', line => {
    chain = JSON.parse(line)
  })
  child.stderr.on('data', text => {
    stderr += text
  })
  child.on('close', () => {
    failure = new Error(`the subscriber of ${node.name} ended: ${stderr}`)
  })
  return () => {
    if (failure !== undefined) throw failure
    return chain
  }
}

testWithPython("a Python subscriber rebuilds a node's chain of ids with no gap, across a reorganisation", async t => {
  const network = await createLedgerNetwork(t, { authorities: 2 })
  const args = ['--zmq-pub', 'tcp://127.0.0.1:0']
  const firstNode = await network.start('left', { key: network.authorities[0], args })
  const secondNode = await network.start('right', { key: network.authorities[1], bootstrap: [firstNode], args })
  const nodes = [firstNode, secondNode]
  await network.waitForCommonHead(nodes)

  // Either branch may be reorganised, so both nodes have a subscriber.
  const followers = nodes.map(node => startFollower(t, node))
  const getChains = () => followers.map(getChain => getChain())
  await network.waitUntil(() => getChains().every(({ ids }) => ids.length > 3))

  await network.cluster.partition([firstNode], [secondNode])
  const partitionedChains = await network.waitUntil(() => {
    const [firstIds, secondIds] = getChains().map(({ ids }) => ids)
    const countBlocksSinceFork = (ids, otherIds) => ids.length - 1 - ids.findLastIndex(id => otherIds.includes(id))
    return (
      countBlocksSinceFork(firstIds, secondIds) >= 3 && countBlocksSinceFork(secondIds, firstIds) >= 3 && getChains()
    )
  })
  await network.cluster.heal()

  const { height } = await network.waitForCommonHead(
    nodes,
    Math.max(...partitionedChains.map(({ from, ids }) => from + ids.length))
  )
  const rebuiltChains = await network.waitUntil(
    () => getChains().every(({ from, ids }) => from + ids.length > height + 2) && getChains()
  )

  for (const [index, { from, ids }] of rebuiltChains.entries()) {
    t.true(from <= partitionedChains[index].from)
    const ancestry = [ids.at(-1)]
    while (ancestry.length < ids.length)
      ancestry.unshift((await network.call(nodes[index], 'block_get', { hash: ancestry[0] })).parent)
    t.deepEqual(ids, ancestry)
    t.like(await network.call(nodes[index], 'block_get', { hash: ids[0] }), { height: from })
  }
  const disconnectedCounts = rebuiltChains.map(
    ({ ids }, index) => partitionedChains[index].ids.filter(id => !ids.includes(id)).length
  )
  t.true(Math.max(...disconnectedCounts) >= 3, 'one subscriber has replaced the blocks of its partition')
})
