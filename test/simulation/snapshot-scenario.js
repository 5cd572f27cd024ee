// A network in which some nodes prune, some join by snapshot, and some serve wrong chunks or false manifests.
import assert from 'node:assert/strict'
import { equalBytes, invalid, sha256 } from '@chainmesh/core'
import { MemoryChain } from '@chainmesh/testkit'
import { changeSpeed, crashOrRestart, endFaults, healNetwork, partitionNetwork } from './events.js'
import { addNode, extendBranch, getHeight } from './nodes.js'

// Several times the maximum dial back-off, and the time for which a false snapshot can pause a node.
const CONVERGE_MS = 15 * 60_000

const FINALITY_DEPTH = 5
const SNAPSHOT_INTERVAL = 20

const flipFirstByte = bytes => bytes && Buffer.concat([Uint8Array.of(bytes[0] ^ 1), bytes.subarray(1)])

function corruptReads(snapshots, methodName) {
  const read = snapshots[methodName].bind(snapshots)
  snapshots[methodName] = async (...args) => flipFirstByte(await read(...args))
}

/** Each turns a chain's `snapshots` into those of a malicious peer. */
export const SNAPSHOT_ATTACKS = {
  wrongChunks: snapshots => corruptReads(snapshots, 'readChunk'),
  wrongManifest: snapshots => corruptReads(snapshots, 'readManifest'),
  wrongAnchor: snapshots => corruptReads(snapshots, 'readAnchor'),
  async falseState(snapshots) {
    snapshots.state[1] ^= 1
    await snapshots.create()
  },
  async withheldChunks(snapshots) {
    await SNAPSHOT_ATTACKS.falseState(snapshots)
    snapshots.readChunk = async () => undefined
  }
}

/** Returns the state that a replay of `blocks` gives. */
export const replayState = (blocks, stateBytes) =>
  new MemoryChain({ blocks, snapshots: { stateBytes } }).snapshots.state

/** The rules of a chain whose headers have a state root: only the complete state shows that a manifest is false. */
export function createStateRootRules(blocks) {
  return {
    verifySnapshot: ({ height, hash }) =>
      equalBytes(sha256(blocks[height - 1] ?? new Uint8Array()), hash)
        ? undefined
        : invalid('BAD_BLOCK', 'unknown block'),
    verifyState: ({ height }, state) =>
      equalBytes(state, replayState(blocks.slice(0, height), state.length))
        ? undefined
        : invalid('BAD_ROOT', 'wrong state root')
  }
}

async function createNetwork(simulation, rng) {
  const stateBytes = rng.nextLogUniform(10_000, 800_000)
  const blocks = extendBranch([], rng.nextInt(45, 90))
  const hasHeaders = rng.nextBoolean(0.3)
  const createChain = (init, snapshots) =>
    new MemoryChain({
      finalityDepth: FINALITY_DEPTH,
      hasHeaders,
      ...init,
      snapshots: { stateBytes, interval: SNAPSHOT_INTERVAL, ...snapshots }
    })
  const addRandomNode = async init =>
    addNode(simulation, {
      latencyMs: rng.nextLogUniform(2, 150),
      bytesPerSecond: rng.nextLogUniform(100_000, 10e6),
      without: ['mempoolSync', 'txRelay'],
      ...init
    })
  const selectRetention = () => rng.pickElement([Infinity, rng.nextInt(1, 30), rng.nextInt(1, 30)])

  const servers = []
  for (let count = rng.nextInt(1, 2); count > 0; count--) {
    const chain = createChain({ blocks, retainBlocks: selectRetention() })
    servers.push(await addRandomNode({ chain, peers: [...servers] }))
  }
  const maliciousPeers = []
  for (let count = rng.nextInt(0, 2); count > 0; count--) {
    const chain = createChain({ blocks, retainBlocks: selectRetention() })
    await rng.pickElement(Object.values(SNAPSHOT_ATTACKS))(chain.snapshots)
    maliciousPeers.push(await addRandomNode({ chain }))
  }
  const [snapshot] = servers[0].chain.snapshots.list()
  const joiners = []
  for (let count = rng.nextInt(1, 2); count > 0; count--) {
    const isPinned = rng.nextBoolean(0.5)
    const chain = createChain({ retainBlocks: selectRetention() }, isPinned ? {} : createStateRootRules(blocks))
    const snapshotSync = { id: isPinned ? snapshot.id : undefined, maxBufferBytes: rng.nextLogUniform(100_000, 2e6) }
    const peers = [...maliciousPeers, ...servers, ...joiners]
    joiners.push(Object.assign(await addRandomNode({ chain, snapshotSync, peers }), { isPinned }))
  }
  return { blocks, stateBytes, snapshot, joiners, nodes: [...servers, ...joiners] }
}

export async function runSnapshotScenario(simulation, rng) {
  const { blocks, stateBytes, snapshot, joiners, nodes } = await createNetwork(simulation, rng)
  const scenario = { simulation, rng, nodes }
  simulation.always(() => {
    for (const node of joiners) {
      if (!node.isPinned || !node.host.running || getHeight(node) >= snapshot.height) continue
      assert.equal(getHeight(node), 0, `${node.id} imported a block below its pinned snapshot`)
      assert.ok(node.host.services.blockSync.syncing, `${node.id} is not syncing before its pinned snapshot`)
    }
  })
  for (let count = rng.nextInt(0, 4); count > 0; count--) {
    await simulation.run(rng.nextLogUniform(50, 3000))
    await rng.pickElement([crashOrRestart, crashOrRestart, partitionNetwork, healNetwork, changeSpeed])(scenario)
  }
  await endFaults(scenario)
  const waitForHeight = async height =>
    simulation.until(() => nodes.every(node => getHeight(node) >= height), CONVERGE_MS)
  await waitForHeight(blocks.length)
  // No more than is not final, so that no node prunes a block that another still needs.
  const allBlocks = extendBranch(blocks, FINALITY_DEPTH)
  await rng.pickElement(nodes).chain.import(allBlocks.slice(blocks.length))
  await waitForHeight(allBlocks.length)

  const expectedState = replayState(allBlocks, stateBytes)
  const honestIds = new Set(nodes.map(({ id }) => id))
  for (const { id, chain, faults } of nodes) {
    assert.ok(equalBytes(chain.snapshots.state, expectedState), `the state of ${id} differs from a replay`)
    // A partition or a crash causes timeouts.
    const fault = faults.find(({ peer, type }) => honestIds.has(peer) && type !== 'timeout')
    assert.equal(fault, undefined, `${id} penalised an honest peer: ${fault?.reason}`)
  }
}
