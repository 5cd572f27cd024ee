// Fetching one block by its hash, in virtual time.
import { equalBytes, invalid, sha256 } from '@chainmesh/core'
import { corruptBlock, MemoryChain, simulate } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'
import { addNode, extendBranch, getBannedPeers } from '../../../test/simulation/nodes.js'
import { FetchSchedule } from '../dist/fetch/fetch-schedule.js'

const testSimulation = (title, runScenario) =>
  test(title, async t => simulate(1, async simulation => runScenario(t, simulation)))

const blocks = extendBranch([], 3)
const [sideBlock] = extendBranch([], 1, { name: 'side', blockBytes: 300_000 })
const sideHash = sha256(sideBlock)

const createChain = get => Object.assign(new MemoryChain({ blocks }), { get })

/** Returns the block, or the error. */
async function fetchBlock(simulation, { host }, hash, options) {
  let result
  const setResult = value => (result = value)
  host.services.blockSync.fetchBlock(hash, options).then(setResult, setResult)
  await simulation.until(() => result !== undefined)
  return result
}

testSimulation(
  'a side block is fetched from a peer that connects later, and is not imported',
  async (t, simulation) => {
    const silentPeers = []
    while (silentPeers.length < 4)
      silentPeers.push(await addNode(simulation, { chain: createChain(async () => new Promise(() => {})) }))
    const oldPeer = await addNode(simulation, { blocks: [...blocks, sideBlock], hasCapabilities: false })
    const node = await addNode(simulation, { blocks, peers: [oldPeer, ...silentPeers] })
    const fetched = node.host.services.blockSync.fetchBlock(sideHash)
    await simulation.run(5000)
    await addNode(simulation, { blocks: [...blocks, sideBlock], peers: [node] })
    await simulation.run(5000)
    t.true(equalBytes(await fetched, sideBlock))
    t.is(node.chain.get(sideHash), undefined)
    t.deepEqual([...node.faults, ...oldPeer.faults], [])
  }
)

for (const [title, copy, rules, options, isBanned] of [
  ['another block', blocks[0], {}, {}, true],
  [
    'a copy that fails the precheck',
    corruptBlock(sideBlock),
    { precheckBlock: block => (equalBytes(block, sideBlock) ? undefined : invalid('BAD_BODY', 'mutated')) },
    {},
    true
  ],
  [
    'a copy that the caller rejects',
    corruptBlock(sideBlock),
    {},
    { accept: block => equalBytes(block, sideBlock) },
    false
  ]
]) {
  testSimulation(`after ${title} from the preferred peer, the next peer is asked`, async (t, simulation) => {
    let requestCount = 0
    const badPeer = await addNode(simulation, { chain: createChain(() => ++requestCount && copy) })
    const peer = await addNode(simulation, { blocks: [...blocks, sideBlock], latencyMs: 200 })
    const chain = Object.assign(new MemoryChain({ blocks }), rules)
    const node = await addNode(simulation, { chain, peers: [peer, badPeer] })
    await simulation.run(5000)
    t.true(equalBytes(await fetchBlock(simulation, node, sideHash, { ...options, peer: badPeer.id }), sideBlock))
    t.is(requestCount, 1)
    t.deepEqual(getBannedPeers(node), isBanned ? [badPeer.id] : [])
  })
}

testSimulation('a fetch ends with the local block, a timeout, the signal or a stop', async (t, simulation) => {
  const node = await addNode(simulation, { blocks, peers: [await addNode(simulation, { blocks })] })
  t.true(equalBytes(await fetchBlock(simulation, node, sha256(blocks[1])), blocks[1]))
  t.like(await fetchBlock(simulation, node, sideHash), { code: 'TIMEOUT' })
  t.like(await fetchBlock(simulation, node, 'ab'), { code: 'BAD_OPTION' })
  const controller = new AbortController()
  simulation.clock.after(1000, () => controller.abort('cancelled'))
  t.is(await fetchBlock(simulation, node, sideHash, controller), 'cancelled')
  simulation.clock.after(1000, () => void node.host.stop())
  t.like(await fetchBlock(simulation, node, sideHash), { code: 'STOPPED' })
  t.deepEqual(node.faults, [])
})

test('every peer is asked, and at most three at once, whichever peers stay silent', async t => {
  await fc.assert(
    fc.property(fc.array(fc.boolean(), { minLength: 1, maxLength: 12 }), isSilentByIndex => {
      const schedule = new FetchSchedule()
      const peers = Object.keys(isSilentByIndex)
      const [pendingPeers, askedPeers] = [new Set(), new Set()]
      for (let now = 0; now < 15_000; now = schedule.getNextStepAt(now)) {
        const { cancel, request } = schedule.getNextStep(peers, now)
        pendingPeers.delete(cancel)
        if (request === undefined) continue
        askedPeers.add(request)
        if (isSilentByIndex[request]) pendingPeers.add(request)
        else schedule.recordFailure(request, now)
        if (pendingPeers.size > 3) return false
      }
      return askedPeers.size === peers.length
    }),
    { seed: 1 }
  )
  t.pass()
})
