// A line of nodes that retain every vote of an open height and send direct messages, under partitions and crashes.
import assert from 'node:assert/strict'
import { ACCEPTED, obsolete, refused } from '@chainmesh/core'
import { nodeManager } from '@chainmesh/node-manager'
import { relay } from '@chainmesh/relay'
import { MemoryChain } from '@chainmesh/testkit'
import { crashOrRestart, endFaults, healNetwork, partitionNetwork } from './events.js'
import { disableCapabilities, watchReports } from './nodes.js'

// Several times the interval at which a node with a peer redials a lost bootstrap address.
const CONVERGE_MS = 15 * 60_000

export const toText = bytes => Buffer.from(bytes).toString()

/**
 * Adds a node with a `votes` relay. `accepted` has the votes of its current run, and `direct` and `faults` those of all
 * runs. Its `validate` may be replaced. It retains an accepted vote under `getKey(text)`, if that is defined.
 */
export async function addVoter(simulation, { peers = [], getKey, hasCapabilities = true, ...init } = {}) {
  const node = { accepted: [], direct: [], faults: [], validate: () => ACCEPTED }
  const createRecorder = ({ nodeManager: manager, votes }) => {
    const accepted = (node.accepted = [])
    node.votes = votes
    watchReports(manager, report => 'reason' in report && node.faults.push(report))
    votes.on('direct', ({ item, source }) => node.direct.push({ text: toText(item), peer: source.peer }))
    votes.on('accepted', arrivals => {
      for (const { item } of arrivals) {
        const key = getKey?.(toText(item))
        accepted.push(toText(item))
        if (key !== undefined) void votes.retain(key, [item])
      }
    })
    return {}
  }
  const bootstrap = peers.map(({ host }) => host.address)
  const validate = (items, sources) => items.map((item, index) => node.validate(toText(item), sources[index]))
  node.host = await simulation.addHost({
    services: environment => ({
      nodeManager: nodeManager({ ...environment, chain: new MemoryChain(), bootstrap, minPeers: 0 }),
      votes: relay({ name: 'votes', validate, ...init }),
      recorder: createRecorder,
      ...(!hasCapabilities && { disableCapabilities })
    })
  })
  return Object.assign(node, { id: node.host.id })
}

const getHeight = text => Number(text.split(' ')[0])
const pickRunningNode = ({ rng, nodes }) => rng.pickElement(nodes.filter(({ host }) => host.running))

function publishVote(scenario) {
  const text = `${scenario.height} ${scenario.simulation.random()} `.padEnd(scenario.rng.nextLogUniform(30, 40_000))
  void pickRunningNode(scenario)?.votes.publish([Buffer.from(text)])
}

function releaseHeight(scenario) {
  for (const { votes } of scenario.nodes) votes.release(scenario.height)
  scenario.height++
}

function refuseVotes({ simulation, rng, nodes }) {
  rng.pickElement(nodes).refusesUntil = simulation.clock.now() + rng.nextLogUniform(100, 20_000)
}

function sendDirect(scenario) {
  const [sender, receiver] = [pickRunningNode(scenario), scenario.rng.pickElement(scenario.nodes)]
  if (sender === undefined) return
  const text = `Infinity ${sender.id} ${receiver.id}`
  sender.votes.send(receiver.id, Buffer.from(text)).then(
    outcome => outcome === 'accepted' && scenario.confirmedMessages.push({ receiver, text }),
    () => {}
  )
}

const EVENTS = [publishVote, publishVote, publishVote, sendDirect, sendDirect, refuseVotes, releaseHeight]
const FAULTS = [partitionNetwork, healNetwork, crashOrRestart]

export async function runRetentionScenario(simulation, rng) {
  const nodes = []
  const scenario = { simulation, rng, nodes, height: 0, confirmedMessages: [] }
  for (let remainingCount = rng.nextInt(3, 4); remainingCount > 0; remainingCount--) {
    const node = await addVoter(simulation, { peers: nodes.slice(-1), getKey: getHeight })
    node.validate = text => {
      if (getHeight(text) < scenario.height) return obsolete('OLD_HEIGHT', 'the height is released')
      return simulation.clock.now() < (node.refusesUntil ?? 0) ? refused('BUSY', 'the node is busy') : ACCEPTED
    }
    nodes.push(node)
  }
  for (let remainingCount = rng.nextInt(6, 14); remainingCount > 0; remainingCount--) {
    await simulation.run(rng.nextLogUniform(100, 30_000))
    await rng.pickElement([...EVENTS, ...FAULTS])(scenario)
  }
  await endFaults(scenario)
  await simulation.run(1)

  const listOpenVotes = ({ accepted }) => accepted.filter(text => getHeight(text) >= scenario.height)
  const expectedCount = new Set(nodes.flatMap(listOpenVotes)).size
  await simulation.until(() => nodes.every(node => listOpenVotes(node).length === expectedCount), CONVERGE_MS)
  for (const node of nodes) {
    assert.equal(node.votes.retained.count, expectedCount)
    assert.ok(!node.accepted.some(text => getHeight(text) === Infinity), 'a direct message was relayed')
    for (const { text, peer } of node.direct) assert.equal(text, `Infinity ${peer} ${node.id}`)
    assert.deepEqual(
      node.faults.filter(({ type }) => type !== 'timeout'),
      [],
      `${node.id} penalised an honest peer`
    )
  }
  for (const { receiver, text } of scenario.confirmedMessages)
    assert.ok(
      receiver.direct.some(message => message.text === text),
      'a confirmed direct message did not arrive'
    )
}
