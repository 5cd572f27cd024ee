import { ACCEPTED, refused, sha256 } from '@chainmesh/core'
import { ChunkQuery, MAX_PENDING_CHUNKS } from '@chainmesh/relay/internal'
import { corruptBlock, MemoryChain } from '@chainmesh/testkit'
import test from 'ava'
import { addBadPeer, getBannedPeers, getPenalizedPeers } from '../../../test/simulation/nodes.js'
import {
  addChunkNode,
  addLine,
  addMockUploader,
  createBlock,
  hasBlock,
  inSimulation,
  KIB,
  MIB,
  RULE_SETS,
  spreadBlock
} from './chunk-fixtures.js'

const BLOCK = createBlock('main', MIB / 2)
const { signManifest: sign } = RULE_SETS.signed

for (const ruleSet of ['none', 'signed']) {
  for (const [chunks, expectedTypes] of Object.entries({ corrupt: ['invalid'], withhold: ['timeout'], deny: [] })) {
    test(
      `a peer that is first to claim chunks and will ${chunks} them delays a block with rules "${ruleSet}" by under a second`,
      inSimulation,
      async (t, simulation) => {
        const nodes = await addLine(simulation, 3, () => ({ rules: RULE_SETS[ruleSet] }))
        const { elapsedMs: baseMs } = await spreadBlock(simulation, nodes, createBlock('first', MIB / 2))
        const chain = nodes[0].chain
        const badPeer = await addBadPeer(simulation, { chain, script: { chunks }, peers: nodes, latencyMs: 1 })
        await simulation.run(1000)
        const block = createBlock('second', MIB / 2, { parent: chain.status().hash })
        const { elapsedMs } = await spreadBlock(simulation, nodes, block)
        await simulation.run(10_000)
        t.true(elapsedMs < baseMs + 1000, `${elapsedMs} ms against ${baseMs}`)
        t.deepEqual(
          nodes[2].faults.map(({ peer, type }) => [peer, type]),
          expectedTypes.map(type => [badPeer.id, type])
        )
        for (const node of nodes)
          t.deepEqual(
            getPenalizedPeers(node).filter(peer => peer !== badPeer.id),
            []
          )
      }
    )
  }
}

for (const [ruleSet, blockBytes] of [
  ['precheck', 4 * KIB],
  ['precheck', MIB / 2],
  ['signed', MIB / 2]
]) {
  test(
    `no peer is penalised for a block of ${blockBytes} bytes that passes "${ruleSet}" and fails execution`,
    inSimulation,
    async (t, simulation) => {
      const nodes = await addLine(simulation, 4, index => ({
        rules: RULE_SETS[ruleSet],
        acceptsAll: index === 0,
        importMs: 2000
      }))
      const block = createBlock('overspending', blockBytes, { isExecutable: false })
      void nodes[0].host.services.blockRelay.publish([block])
      await simulation.run(20_000)
      t.true(nodes[3].host.down.bytes > block.length)
      t.false(nodes.slice(1).some(node => hasBlock(node, block)))
      t.deepEqual(
        nodes.flatMap(({ faults }) => faults),
        []
      )
    }
  )

  test(
    `a block of ${blockBytes} bytes that has only passed "${ruleSet}" is not sent to a peer without that rule`,
    inSimulation,
    async (t, simulation) => {
      const nodes = await addLine(simulation, 3, index => ({
        rules: index < 2 ? RULE_SETS[ruleSet] : {},
        acceptsAll: index === 0,
        importMs: 500
      }))
      const bytesBefore = nodes[2].host.down.bytes
      void nodes[0].host.services.blockRelay.publish([createBlock('overspending', blockBytes, { isExecutable: false })])
      await simulation.run(5000)
      t.true(nodes[2].host.down.bytes - bytesBefore < KIB)
    }
  )
}

for (const [description, rules, block] of [
  ['fails execution', {}, createBlock('overspending', MIB / 2, { isExecutable: false })],
  ['fails its precheck', RULE_SETS.precheck, corruptBlock(BLOCK)]
]) {
  test(
    `every announcer of an unsigned block that ${description} is banned, and it is not forwarded`,
    inSimulation,
    async (t, simulation) => {
      const nodes = await addLine(simulation, 2, () => ({ rules }))
      // If most peers sent the block, the node would suspect its own rules.
      for (let count = 0; count < 2; count++) await addChunkNode(simulation, { peers: [nodes[0]] })
      const mocks = [await addMockUploader(simulation, nodes[0]), await addMockUploader(simulation, nodes[0])]
      for (const mock of mocks) await mock.offerBlock(block, { hash: nodes[0].chain.link(block).hash })
      await simulation.run(5000)
      t.deepEqual(getBannedPeers(nodes[0]).sort(), mocks.map(({ host }) => host.id).sort())
      t.true(nodes[1].host.down.bytes < block.length / 10)
    }
  )
}

for (const [description, rules, toleratedCount] of [
  ['has no precheck', {}, 0],
  ['cannot decide the precheck', { precheckBlock: () => refused('LOW_WORK', 'the target is too easy') }, 2]
]) {
  test(
    `a node that ${description} tolerates ${toleratedCount} invalid blocks from a peer that claims to precheck`,
    inSimulation,
    async (t, simulation) => {
      const node = await addChunkNode(simulation, { rules })
      const sender = await addChunkNode(simulation, { rules: RULE_SETS.precheck, acceptsAll: true, peers: [node] })
      const invalidBlocks = Array.from({ length: toleratedCount + 1 }, (_, index) =>
        createBlock(`${index}`, 4 * KIB, { isExecutable: false })
      )
      sender.chain.import = async blocks => blocks.map(() => ACCEPTED)
      for (const block of invalidBlocks) {
        t.deepEqual(getBannedPeers(node), [])
        await simulation.settle(sender.host.services.blockRelay.publish([block]))
        await simulation.run(1000)
      }
      t.deepEqual(getBannedPeers(node), [sender.host.id])
    }
  )
}

test(
  'only two prechecked blocks on one parent, and none on an old one, are forwarded before execution',
  inSimulation,
  async (t, simulation) => {
    let precheckCount = 0
    const countingRules = { precheckBlock: () => void precheckCount++ }
    const nodes = await addLine(simulation, 2, index => ({ rules: index === 0 ? RULE_SETS.precheck : countingRules }))
    const publish = async blocks => {
      for (const block of blocks) await simulation.settle(nodes[0].host.services.blockRelay.publish([block]))
      await simulation.run(1000)
    }
    await publish(['a', 'b', 'c', 'd'].map(name => createBlock(name, 4 * KIB, { isExecutable: false })))
    t.is(precheckCount, 2)
    const first = createBlock('first', 4 * KIB)
    await publish([first, createBlock('second', 4 * KIB, { parent: sha256(first) })])
    await publish([createBlock('stale', 4 * KIB, { parent: sha256(first) })])
    t.is(precheckCount, 4)
  }
)

test(
  'a forged signature gets its sender banned and no chunk requested, and does not block the true one',
  inSimulation,
  async (t, simulation) => {
    const node = await addChunkNode(simulation, { rules: RULE_SETS.signed })
    const [forger, producer] = [await addMockUploader(simulation, node), await addMockUploader(simulation, node)]
    await forger.offerBlock(BLOCK, { sign: () => new Uint8Array(32) })
    await producer.offerBlock(BLOCK, { sign })
    await simulation.until(() => hasBlock(node, BLOCK), 2000)
    t.is(forger.requestedCount, 0)
    t.deepEqual(getBannedPeers(node), [forger.host.id])
  }
)

for (const [description, options] of Object.entries({
  'names another hash': { hash: sha256(Buffer.from('other')) },
  'lists chunks that are no envelope': { envelope: Buffer.alloc(100 * KIB, 0xff) }
})) {
  test(
    `a manifest that ${description} penalises its announcer only if it is unsigned`,
    inSimulation,
    async (t, simulation) => {
      for (const isSigned of [true, false]) {
        const nodes = await addLine(simulation, 2, () => ({ rules: RULE_SETS.signed }))
        const mock = await addMockUploader(simulation, nodes[0])
        await mock.offerBlock(BLOCK, { ...options, sign: isSigned ? sign : undefined })
        await simulation.run(5000)
        t.deepEqual(nodes.map(getBannedPeers), [isSigned ? [] : [mock.host.id], []])
        t.false(nodes.some(node => hasBlock(node, BLOCK)))
      }
    }
  )
}

test(
  'the signed manifest of a stored block is not downloaded again after a restart',
  inSimulation,
  async (t, simulation) => {
    const node = await addChunkNode(simulation, {
      chain: Object.assign(new MemoryChain({ blocks: [BLOCK] }), RULE_SETS.signed)
    })
    const mock = await addMockUploader(simulation, node)
    await mock.offerBlock(BLOCK, { sign })
    await simulation.run(1000)
    t.deepEqual(
      mock.queries.map(({ indexes, isFinished }) => [indexes, isFinished]),
      [[[], true]]
    )
  }
)

test(
  'a producer that signs many manifests and withholds their last chunks does not stall an honest block',
  inSimulation,
  async (t, simulation) => {
    const maxBlockBytes = 600 * KIB
    const nodes = await addLine(simulation, 3, () => ({ rules: RULE_SETS.signed, maxBlockBytes }))
    const { elapsedMs: baseMs } = await spreadBlock(simulation, nodes, BLOCK)
    const producer = await addMockUploader(simulation, nodes[1])
    const offerIncompleteBlocks = async name => {
      for (let index = 0; index < 24; index++)
        await producer.offerBlock(createBlock(`${name} ${index}`, MIB / 2), {
          sign,
          isServed: chunkIndex => chunkIndex < 32
        })
    }
    const spreadNextBlock = async name =>
      (await spreadBlock(simulation, nodes, createBlock(name, MIB / 2, { parent: nodes[0].chain.status().hash })))
        .elapsedMs

    await offerIncompleteBlocks('before')
    await simulation.run(20_000)
    t.is(producer.requestedCount, 24 * 32)
    t.true((await spreadNextBlock('after the flood')) < baseMs + 100)
    await offerIncompleteBlocks('during')
    await simulation.run(3000)
    const elapsedMs = await spreadNextBlock('during the flood')
    t.true(elapsedMs < 1.75 * baseMs, `${elapsedMs} ms against ${baseMs}`)
    t.deepEqual(
      nodes.flatMap(({ faults }) => faults),
      []
    )
  }
)

test(
  'a local pause does not count as a timeout of the peers that serve chunks',
  inSimulation,
  async (t, simulation) => {
    const nodes = await addLine(simulation, 2, () => ({}))
    simulation.clock.after(200, () => nodes[1].host.pause(20_000))
    await spreadBlock(simulation, nodes, BLOCK)
    t.deepEqual(nodes[1].faults, [])
  }
)

for (const [description, upload] of Object.entries({
  'a chunk that was not requested': { chunk: Uint8Array.of(1) },
  'a manifest that does not match its id': {
    announcement: { manifestId: new Uint8Array(32), manifest: Uint8Array.of(1) }
  },
  'an oversized signature': { announcement: { manifestId: new Uint8Array(32), signature: new Uint8Array(4097) } }
})) {
  test(`${description} is a protocol violation`, inSimulation, async (t, simulation) => {
    const node = await addChunkNode(simulation)
    const mock = await addMockUploader(simulation, node)
    mock.sendUpload(upload)
    await simulation.run(1000)
    t.deepEqual(getPenalizedPeers(node, 'error'), [mock.host.id])
  })
}

test(
  'a peer gets at most three copies of a block, and is penalised for too many pending requests',
  inSimulation,
  async (t, simulation) => {
    const node = await addChunkNode(simulation)
    const mock = await addMockUploader(simulation, node)
    await simulation.settle(node.host.services.blockRelay.publish([BLOCK]))
    await simulation.run(1000)
    const query = ChunkQuery.encode({ manifestId: mock.uploads[0].manifestId, indexes: Array(1024).fill(0) })
    await simulation.settle(mock.queryChannel.write(query))
    await simulation.run(5000)
    t.is(mock.uploads.filter(upload => upload.length > 0).length, 3 * 33)

    await simulation.settle(
      node.host.services.blockRelay.publish([createBlock('next', MIB, { parent: sha256(BLOCK) })])
    )
    await simulation.run(1000)
    const nextQuery = ChunkQuery.encode({ manifestId: mock.uploads.at(-1).manifestId, indexes: Array(1024).fill(0) })
    for (let count = 0; count <= MAX_PENDING_CHUNKS + 1024; count += 1024)
      mock.queryChannel.write(nextQuery).catch(() => {})
    await simulation.run(1000)
    t.deepEqual(getPenalizedPeers(node, 'error'), [mock.host.id])
  }
)
