// One seed: four validators, one of which may equivocate, go through faults in random order. A follower then syncs.
import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { mkdtempDisposable } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { simulate } from 'chainmesh/testkit'
import { getProposer } from '../../examples/dist/bft/consensus.js'
import { PRECOMMIT, PROPOSAL } from '../../examples/dist/bft/messages.js'
import { createRng } from '../simulation/rng.js'
import { BftNetwork } from './network.js'

const MAX_RECOVERY_MS = 10_000

// A flush to a disk would take most of a seed's time.
const PARENT_DIRECTORY = existsSync('/dev/shm') ? '/dev/shm' : tmpdir()

const getHeight = ({ chain }) => chain.status().height
const getHosts = nodes => nodes.map(({ host }) => host)

/** Every running honest node must commit a block that no node had when the fault ended. */
async function requireProgress({ simulation, network, recoveryTimesMs }, faultName) {
  const [startedAt, { height }] = [simulation.clock.now(), network]
  const nodes = network.nodes.filter(({ host, isFaulty }) => host.running && !isFaulty)
  const hasProgressed = await network.runUntil(() => nodes.every(node => getHeight(node) > height), MAX_RECOVERY_MS)
  assert.ok(hasProgressed, `no block above height ${height} within ${MAX_RECOVERY_MS} ms after ${faultName}`)
  recoveryTimesMs.push(simulation.clock.now() - startedAt)
}

/** An equivocator's second node is on a random side. */
async function partitionInHalves(scenario) {
  const { simulation, rng, network, validators } = scenario
  const twins = network.nodes.slice(validators.length).filter(() => rng.nextBoolean(0.5))
  simulation.partition(getHosts([...rng.shuffleElements(validators).slice(0, 2), ...twins]))
  // With an equivocator one side may have a quorum, and its blocks make a long partition expensive.
  await network.run(rng.nextLogUniform(500, validators.some(({ isFaulty }) => isFaulty) ? 40_000 : 300_000))
  simulation.heal()
  await requireProgress(scenario, 'a partition')
}

/** In half of the cases another validator is down too, so that the rest cannot continue without the restarted one. */
async function restartValidator(scenario) {
  const { rng, network, validators } = scenario
  const [{ host }, otherNode] = rng.shuffleElements(validators.filter(({ isFaulty }) => !isFaulty))
  const isNeeded = rng.nextBoolean(0.5)
  if (isNeeded) otherNode.host.crash()
  await network.run(rng.nextInt(0, 1000))
  host.crash({ silently: rng.nextBoolean(0.5) })
  await network.run(rng.nextLogUniform(10, isNeeded ? 120_000 : 5000))
  await host.start()
  await requireProgress(scenario, 'a restart')
  if (!isNeeded) return
  await otherNode.host.start()
  await requireProgress(scenario, 'a second restart')
}

/**
 * One validator commits in round 0 and is partitioned at once. The others lack its precommit, and the next proposer
 * lacks the proposal, so only their locks keep them from committing another block.
 */
async function isolateFirstCommitter(scenario) {
  const { simulation, rng, network, validators } = scenario
  const height = network.height + 2
  const nextProposer = getProposer(height, 1, validators.length)
  const committer = rng.pickElement(validators.filter(({ index }) => index !== nextProposer))
  network.shouldDelay = (node, message) =>
    message.height === height &&
    message.round === 0 &&
    (message.type === PROPOSAL
      ? node.index === nextProposer
      : message.type === PRECOMMIT && message.validator === committer.index && node !== committer)
  // The partition precedes the import, during which the block may already be forwarded.
  const { blockRelay } = committer.host.services
  const publishBlocks = blockRelay.publish.bind(blockRelay)
  blockRelay.publish = async blocks => {
    if (getHeight(committer) === height - 1) simulation.partition([committer.host])
    return publishBlocks(blocks)
  }
  await network.runUntil(() => network.height >= height, 20_000)
  delete blockRelay.publish
  await network.run(2500)
  network.shouldDelay = () => false
  simulation.heal()
  await requireProgress(scenario, 'an isolation')
}

/** Throws, with the seed, if safety or liveness is violated. */
export async function runBftScenario(seed) {
  await using directory = await mkdtempDisposable(join(PARENT_DIRECTORY, 'bft-'))
  return await simulate(seed, async simulation => {
    const rng = createRng(simulation)
    const network = new BftNetwork(simulation, directory.path)
    const scenario = { simulation, rng, network, validators: [], recoveryTimesMs: [] }
    try {
      const faultyIndex = seed % 3 === 0 ? rng.nextInt(0, 3) : undefined
      for (const index of [0, 1, 2, 3])
        scenario.validators.push(await network.addNode(index, { isFaulty: index === faultyIndex }))
      if (faultyIndex !== undefined) await network.addNode(faultyIndex, { isFaulty: true })
      await requireProgress(scenario, 'the start')
      const faults = [partitionInHalves, restartValidator, ...(seed % 3 === 1 ? [isolateFirstCommitter] : [])]
      for (const applyFault of rng.shuffleElements(faults)) {
        await network.run(rng.nextInt(0, 1000))
        await applyFault(scenario)
      }
      const [{ height }, follower] = [network, await network.addNode(undefined)]
      assert.ok(
        await network.runUntil(() => getHeight(follower) >= height, MAX_RECOVERY_MS),
        'the follower did not sync'
      )
      return { maxRecoveryMs: Math.max(...scenario.recoveryTimesMs), equivocationCount: network.equivocationCount }
    } finally {
      await network.close()
    }
  })
}
